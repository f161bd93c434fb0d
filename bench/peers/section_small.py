"""What a call costs besides its arithmetic: working memory, and the time of a tiny call."""

import native
import output
from native import Shape
from settings import Settings

import lowtri

MEMORY_AIM = 2 << 20
TINY_CALL = Shape(12, 12, 64, 1, 64)
TINY_CALL_AIM = 10e-6


def memory(settings: Settings) -> None:
    threads = lowtri.info()["threads"]
    output.heading(
        "Working memory of a prefill at width 128, in KiB a thread",
        *("Cache", "4096 tokens", "40960 tokens", "Aim"),
    )
    for kind in settings.types or native.TYPES:
        shapes = [Shape(32, 8, 128, tokens, tokens) for tokens in (4096, 40960)]
        sizes = [native.working_bytes(shape, kind, threads) / threads for shape in shapes]
        met = sizes[0] == sizes[1] <= MEMORY_AIM
        cells = [output.marked(f"{size / 1024:.1f}", met) for size in sizes]
        output.row(kind, *cells, f"equal, and at most {MEMORY_AIM >> 10}")


def tiny_call(_settings: Settings) -> None:
    output.heading("A cache-hot decode call, timed in C", "Call", "Microseconds", "Aim")
    seconds = native.hot_seconds(TINY_CALL, "f16")
    figure = output.marked(f"{seconds * 1e6:.2f}", seconds < TINY_CALL_AIM)
    output.row("12 heads, width 64, 64 f16 keys", figure, f"under {TINY_CALL_AIM * 1e6:.0f}")
