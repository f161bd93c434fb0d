"""Times whole PyTorch models with the README's one line, and decode steps, against sdpa."""

import warnings
from functools import partial

import rows
import torch
import transformers
import workloads
from rows import Row

TEXTS = torch.linspace(12, 400, 16).int().tolist()
WAYS = "generate", "pipeline"
ROWS = {
    "decode-1": Row(partial(workloads.decode, 9, 3, 1), 2),
    "decode-128": Row(partial(workloads.decode, 9, 3, 128), 2),
    "decode-512": Row(partial(workloads.decode, 12, 12, 512), 2),
    "minilm-query": Row(partial(workloads.minilm, [12]), 6),
    "minilm-batch": Row(partial(workloads.minilm, TEXTS), 10),
    "smollm-64": Row(partial(workloads.token, 64, "float32", "generate"), 20),
    "smollm-4096": Row(partial(workloads.token, 4096, "float32", *WAYS), 6, rounds=16),
    "smollm-4096-bf16": Row(partial(workloads.token, 4096, "bfloat16", *WAYS), 6, rounds=16),
    "smollm-samples": Row(partial(workloads.samples, 2048), 0, rounds=3),
    "smollm-samples-512": Row(partial(workloads.samples, 512), 0),
    "smollm-prompt": Row(partial(workloads.prompt, 2048), 0),
    "smollm-prompt-half": Row(partial(workloads.prompt, 2048, "half"), 0),
    "whisper": Row(workloads.whisper, 20),
    "vit": Row(workloads.vit, 15),
    "unet": Row(workloads.unet, 20),
    "encoder": Row(workloads.encoder, 12),
}
QUALITY = "perplexity"


def main() -> None:
    options = rows.parse("models", __doc__, [*ROWS, QUALITY], torch.get_num_threads())
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")
    warnings.filterwarnings("ignore", "`past_key_values` is deprecated")

    timed = {name: ROWS[name] for name in options.rows if name in ROWS}
    versions = f"PyTorch {torch.__version__} and transformers {transformers.__version__}"
    setting = f"Against sdpa in {versions}, on {options.threads} threads"
    rows.measure(setting, timed, options.effort, options.rounds)
    if QUALITY in options.rows:
        workloads.cache_quality()


if __name__ == "__main__":
    main()
