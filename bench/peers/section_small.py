"""What a call costs besides its arithmetic: working memory, and the time of a tiny call."""

import data
import native
import numpy as np
from calls import Call
from native import Shape, ffi, shim
from settings import Settings

import lowtri
from lowtri.compare._table import Table

TINY_CALL = Shape(12, 12, 64, 1, 64)


def _working_bytes(tokens: int, kind: str) -> float:
    """The tensors are never touched, so they take no memory."""
    q, out = np.empty((2, 1, 32, tokens, 128), np.float32)
    cache = np.empty((1, 8, tokens, 128 // native.FORMATS[kind].unit_elements), data.DTYPES[kind])
    call, size = data.describe(q, cache, cache, out=out, causal=True), ffi.new("size_t *")
    native.must(shim.lowtri_shim_working_bytes, native.context(), call, size)
    return float(size[0])


def memory(settings: Settings) -> None:
    threads = lowtri.info()["threads"]
    table = Table(
        "Working memory of a prefill at width 128, in KiB a thread",
        *("Cache", "4096 tokens", "40960 tokens"),
    )
    for kind in settings.types or native.SUITE_TYPES:
        sizes = [_working_bytes(tokens, kind) / threads for tokens in (4096, 40960)]
        table.row(kind, *(f"{size / 1024:.1f}" for size in sizes))


def tiny_call(_settings: Settings) -> None:
    table = Table("A cache-hot decode call, timed in C", "Call", "Microseconds")
    call, seconds = Call(TINY_CALL, "f16"), ffi.new("double *")
    native.must(shim.lowtri_shim_hot_seconds, native.context(), call.descriptor(), seconds)
    table.row("12 heads, width 64, 64 f16 keys", f"{seconds[0] * 1e6:.2f}")
