"""What the page of figures holds, in order, and which of its rows the chart shows."""

from typing import NamedTuple


class Part(NamedTuple):
    title: str
    command: str  # the arguments of ./run
    brief: str  # more arguments, which shorten it for CI
    about: str
    bars: tuple[tuple[str, str], ...] = ()  # each label, and a pattern that finds its row


PARTS = {
    "llama.cpp": Part(
        "llama.cpp",
        "peers --sections llama.cpp --rows llama-128,llama-4096",
        "--rows llama-128 --effort 0.1",
        "llama.cpp reads a prompt of 128 or 4096 tokens, and generates after it. lowtri is built\n"
        "in by the CMake flag. The baseline is the faster of `-fa on` and `-fa off` without it.",
        (
            ("llama.cpp: a prompt of 4096 tokens", "llama-4096 .* prompt"),
            ("llama.cpp: generation after it", "llama-4096 .* generation"),
        ),
    ),
    "transformers": Part(
        "transformers",
        "python-bench models --effort 0.4 --rows smollm-64 smollm-4096 smollm-4096-bf16"
        " smollm-samples-512 smollm-prompt-half minilm-query minilm-batch whisper",
        "--rows minilm-query --effort 0.01",
        'Whole models with `attn_implementation="lowtri"`, in f32 unless a row says otherwise.',
        (
            ("transformers: generation after 4096, f32", "float32, a token after 4096, generate"),
            ("transformers: generation after 4096, bf16", "bfloat16, a token after 4096, generate"),
            ("transformers: 4 samples after 512", "4 samples of 32 tokens after 512"),
            ("transformers: a prompt of 2048, half precision", "a prompt of 2048, half"),
        ),
    ),
    "onnx": Part(
        "ONNX Runtime",
        "python-bench onnx --effort 0.6 --rows minilm-batch minilm-query int8-batch genai",
        "--rows minilm-query --effort 0.01",
        "Whole models with lowtri's execution provider. A model in int8 or int4 rounds its\n"
        "activations in each layer, which magnifies any difference in the last bit.",
        (
            ("ONNX Runtime: MiniLM on 6 texts", "MiniLM, 6 texts"),
            ("onnxruntime-genai: generation after 2048", "under genai .* token after 2048"),
        ),
    ),
    "training": Part(
        "Training",
        "python-bench training --sections pytorch lora --effort 0.4 --steps 8 --tokens 1024",
        "--sections lora --steps 2 --tokens 16",
        "First attention alone, on two [rows of the suite](peers.md#rows), where the difference\n"
        "is that of dK. Then whole steps of fine-tuning SmolLM2-135M-Instruct.",
        (("Training: a LoRA step at 1024 tokens", "sdpa over lowtri"),),
    ),
    "peers": Part(
        "Against five peers",
        "peers --rows minilm-32,t5-bias,8b-2k,verify,dec-8b,dec-mha --types f32,f16",
        "--rows gpt2-256 --types f32 --effort 0.1",
        "One attention call, on [rows of the suite](peers.md#rows). Beside each peer's ratio\n"
        "stands the fastest [way to call it](peers.md#the-peers-forms).",
    ),
    "masks": Part(
        "Masks and caches",
        "peers --sections causal,masks,caches,memory --rows 8b-2k,4k,dec-8b,long --effort 0.5",
        "--rows 4k --effort 0.01",
        "lowtri against itself: a variant's speed over its baseline's. *Per visible pair* divides\n"
        "each time by the pairs of a query and a key that the call sees, so 1 is the ideal.",
    ),
    "visible": Part(
        "Masks as hosts write them",
        "peers --sections visible --effort 2",
        "--effort 0.01",
        "A mask as a host passes it, beside the same call rewritten for lowtri. The ideal is 1,\n"
        "so *no gain shown* here means that no cost is shown either.",
    ),
    "precision": Part(
        "Precision",
        "peers --sections half,fast,real --rows minilm-128,1b-1k,8b-2k,verify,dec-8b --effort 0.5",
        "--rows verify --effort 0.01",
        "`half` and `fast` beside the default precision. Then the error and the speed on the\n"
        "Q, K and V of a real model. Errors are in relative L2.",
    ),
    "many-cores": Part(
        "Many cores, modelled",
        "tune-bench scaling-model",
        "",
        "All but the column `measured` is modelled. Each task of a plan for 64 workers is timed\n"
        "on one thread, and those times are scheduled as if memory and barriers were free.",
    ),
    "arm": Part(
        "Arm, modelled",
        "arm-model",
        "",
        "These figures are modelled, not measured. llvm-mca gives the products that each inner\n"
        "loop makes in a cycle, and the share of the multiply pipes that it keeps busy.",
    ),
}
