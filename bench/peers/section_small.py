"""What a call costs besides its arithmetic: working memory, and the time of a tiny call."""

import native
import output
from native import Shape
from settings import Settings

import lowtri

TINY_CALL = Shape(12, 12, 64, 1, 64)


def memory(settings: Settings) -> None:
    threads = lowtri.info()["threads"]
    output.heading(
        "Working memory of a prefill at width 128, in KiB a thread",
        *("Cache", "4096 tokens", "40960 tokens"),
    )
    for kind in settings.types or native.TYPES:
        shapes = [Shape(32, 8, 128, tokens, tokens) for tokens in (4096, 40960)]
        sizes = [native.working_bytes(shape, kind, threads) / threads for shape in shapes]
        output.row(kind, *(f"{size / 1024:.1f}" for size in sizes))


def tiny_call(_settings: Settings) -> None:
    output.heading("A cache-hot decode call, timed in C", "Call", "Microseconds")
    seconds = native.hot_seconds(TINY_CALL, "f16")
    output.row("12 heads, width 64, 64 f16 keys", f"{seconds * 1e6:.2f}")
