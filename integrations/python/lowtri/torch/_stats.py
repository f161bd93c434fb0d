"""How many calls lowtri served, and why the others went back to PyTorch."""

import warnings
from collections import Counter
from typing import TypedDict

from lowtri import _native
from lowtri import _torch_internals as internals

_EXPLANATIONS = {
    "second derivative": "create_graph is set, which takes memory for a square of weights",
    "transform": "it runs under torch.func or forward-mode differentiation",
    "device": "a tensor is not on the CPU",
    "dtype": "q, k and v are not all float32, all float16 or all bfloat16",
    "layout": "an input is not a dense tensor",
    "shape": "a head is wider than 1024, the heads do not form groups, or an input is empty",
    "mask": "its mask is a CausalBias, has another type or shape, or comes with is_causal",
    "need_weights": "nn.MultiheadAttention was asked for its weights; pass need_weights=False",
    "sdpa_kernel": "sdpa_kernel() has switched the fused kernel off",
    "unfused": "it is compiled or traced, and PyTorch has no fused kernel for it, as with dropout",
    "onnx": "torch.onnx.export is recording it, and translates only PyTorch's operations",
    "arguments": "lowtri refused one of its arguments",
}


class HandBackWarning(UserWarning):
    """PyTorch computed a call that lowtri was offered. Given once for each reason."""


class Stats(TypedDict):
    served: int
    handed_back: dict[str, int]


class _Tally:
    def __init__(self) -> None:
        self.served = 0
        self.handed_back: Counter[str] = Counter()


tally = _Tally()


def hand_back(reason: str, explanation: str | None = None) -> None:
    """Counts a call that goes to PyTorch. A reason that is not listed above explains itself."""
    tally.handed_back[reason] += 1
    if tally.handed_back[reason] == 1:
        why = explanation or _EXPLANATIONS.get(reason, reason)
        message = f"lowtri handed an attention call back to PyTorch ({reason}): {why}"
        warnings.warn(message, HandBackWarning, stacklevel=3)


# A traced count would recompile on every call.
internals.run_only_while_compiling(hand_back)


def stats(*, reset: bool = False) -> Stats:
    """The calls that lowtri.torch has served in this process, and those handed back, by reason.

    A backward pass counts as a call. Compiled code counts a served call each time that it runs,
    and a hand-back once, as it compiles. The reason "small" needs no cure, and gives no warning.

    Args:
        reset: Count from zero after this, and warn of each reason once more.
    """
    served, small = _native.kernel_counts(bool(reset))
    handed_back = tally.handed_back + Counter(small=small)
    counts = Stats(served=tally.served + served, handed_back=dict(handed_back))
    if reset:
        tally.served = 0
        tally.handed_back.clear()
    return counts
