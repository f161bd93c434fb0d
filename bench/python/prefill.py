"""Times a whole transformers prefill with lowtri and with sdpa, in turns, on one model."""

import argparse
import functools
from typing import Any

import torch
import turns
import workloads
from transformers import AutoModelForCausalLM

# How far the two sets of logits may lie apart, in relative L2, before timing is pointless.
AGREEMENT = {"float32": 1e-3, "bfloat16": 0.2}
SECONDS = 15


def first_logits(model: Any, prompt: torch.Tensor) -> torch.Tensor:
    """The first step of generate()."""
    return model(prompt, logits_to_keep=1).logits


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run python-bench prefill", description=__doc__)
    parser.add_argument("--model", default=workloads.SMOLLM)
    parser.add_argument("--tokens", type=int, nargs="+", default=[128, 4096])
    parser.add_argument("--dtype", choices=AGREEMENT, default="float32")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--rounds", type=int, help=f"default: {turns.MIN_ROUNDS}, and more for short prompts"
    )
    options = parser.parse_args()
    if min(*options.tokens, options.threads, 1 if options.rounds is None else options.rounds) < 1:
        parser.error("--tokens, --threads and --rounds must be positive")

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=getattr(torch, options.dtype))
    turns.heading(f"{options.model} in {options.dtype}")
    with torch.inference_mode():
        for tokens in options.tokens:
            prompt = torch.randint(model.config.vocab_size, (1, tokens))
            run = functools.partial(first_logits, model, prompt)
            row = workloads.by_implementation(
                f"{tokens} tokens", model, run, AGREEMENT[options.dtype]
            )
            turns.measure(row, 0 if options.rounds else SECONDS, options.rounds or turns.MIN_ROUNDS)


if __name__ == "__main__":
    main()
