"""Times a whole transformers prefill with lowtri and with sdpa, interleaved, on one model."""

import argparse
import statistics
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import lowtri.torch

# How far the two sets of logits may lie apart, in relative L2, before timing is pointless.
AGREEMENT = {"float32": 1e-3, "bfloat16": 0.2}


def prefill(model: Any, implementation: str, prompt: torch.Tensor) -> tuple[float, torch.Tensor]:
    """Seconds for the first step of generate(), and its logits."""
    model.set_attn_implementation(implementation)
    start = time.perf_counter()
    logits = model(prompt, logits_to_keep=1).logits
    return time.perf_counter() - start, logits.float()


def compare(model: Any, tokens: int, rounds: int, agreement: float) -> str:
    prompt = torch.randint(model.config.vocab_size, (1, tokens))
    theirs, ours = (prefill(model, name, prompt)[1] for name in ("sdpa", "lowtri"))
    error = float((ours - theirs).norm() / theirs.norm())
    if not error <= agreement:
        raise SystemExit(f"at {tokens} tokens, the logits differ from sdpa's by {error:.2g}")

    times: dict[str, list[float]] = {"sdpa": [], "lowtri": []}
    for turn in range(rounds):
        for name in sorted(times, reverse=turn % 2 == 1):
            times[name].append(prefill(model, name, prompt)[0])
    ratios = [a / b for a, b in zip(times["sdpa"], times["lowtri"], strict=True)]
    medians = "".join(f"{statistics.median(each) * 1e3:11.1f}" for each in times.values())
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return f"{tokens:6}{medians}{statistics.median(ratios):8.2f}x  {spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, nargs="+", default=[128, 4096])
    parser.add_argument("--dtype", choices=AGREEMENT, default="float32")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, help="default: 5, and more for short prompts")
    options = parser.parse_args()
    if min(*options.tokens, options.threads, 1 if options.rounds is None else options.rounds) < 1:
        parser.error("--tokens, --threads and --rounds must be positive")

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=getattr(torch, options.dtype))
    info = lowtri.info()
    print(f"{options.model} in {options.dtype}, PyTorch {torch.__version__}")
    print(f"{info['cpu']}, {info['isa']}, {options.threads} threads")
    print("tokens    sdpa ms  lowtri ms  speedup  range of pairs")
    with torch.inference_mode():
        for tokens in options.tokens:
            rounds = options.rounds or min(max(5, 4096 // tokens), 40)
            print(compare(model, tokens, rounds, AGREEMENT[options.dtype]), flush=True)


if __name__ == "__main__":
    main()
