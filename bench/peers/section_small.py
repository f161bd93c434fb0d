"""What a call costs besides its arithmetic: working memory, and the time of a tiny call."""

import data
import native
import numpy as np
import output
from calls import Call
from native import Shape
from settings import Settings

import lowtri

TINY_CALL = Shape(12, 12, 64, 1, 64)


def _working_bytes(tokens: int, kind: str) -> float:
    """The tensors are never touched, so they take no memory."""
    q, out = np.empty((2, 1, 32, tokens, 128), np.float32)
    cache = np.empty((1, 8, tokens, 128 // native.FORMATS[kind].unit_elements), data.DTYPES[kind])
    return native.working_bytes(data.describe(q, cache, cache, out=data.tensor(out), causal=True))


def memory(settings: Settings) -> None:
    threads = lowtri.info()["threads"]
    output.heading(
        "Working memory of a prefill at width 128, in KiB a thread",
        *("Cache", "4096 tokens", "40960 tokens"),
    )
    for kind in settings.types or native.SUITE_TYPES:
        sizes = [_working_bytes(tokens, kind) / threads for tokens in (4096, 40960)]
        output.row(kind, *(f"{size / 1024:.1f}" for size in sizes))


def tiny_call(_settings: Settings) -> None:
    output.heading("A cache-hot decode call, timed in C", "Call", "Microseconds")
    call = Call(TINY_CALL, "f16")
    seconds = native.hot_seconds(call.descriptor())
    output.row("12 heads, width 64, 64 f16 keys", f"{seconds * 1e6:.2f}")
