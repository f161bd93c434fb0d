"""The table of results, a row at a time."""

import lowtri
from lowtri.compare._contest import (
    CONFIDENCE,
    MIN_ROUNDS,
    Work,
    difference,
    median_within,
    time_in_turns,
)

LEGEND = f"""
Speedups have a {CONFIDENCE:.0%} interval, unless marked; one that holds 1 shows no gain.
The ceiling is the speedup if attention were free.
Attention is its share of the time, without lowtri and with it."""
_COLUMNS = "{:<{width}} {:>9} {:>9}  {:<28} {:>7} {:>11} {:>10}  {}"


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.{1 if seconds >= 0.01 else 4}f}"


class Table:
    def __init__(self, setting: str, label_width: int = 24) -> None:
        self.width, self.agrees = label_width, True
        info = lowtri.info()
        print(f"{info['cpu']}, {info['isa']}, {info['precision']} precision\n{setting}\n")
        titles = "stock ms", "lowtri ms", "speedup", "ceiling", "attention", "difference"
        self._print("", *titles, "")

    def _print(self, *cells: str) -> None:
        print(_COLUMNS.format(*cells, width=self.width).rstrip(), flush=True)

    def add(self, work: Work, seconds: float, rounds: int = MIN_ROUNDS) -> None:
        expected = work.stock.once().outputs
        distance = difference(expected, work.ours.once().outputs)
        share = median_within(seconds / 5, work.attention_share) if work.attention_share else None
        stock_seconds, our_seconds, ratio = time_in_turns(work.stock, work.ours, seconds, rounds)
        ceiling = attention = "-"
        if share is not None:
            # All else takes the same time on both sides.
            rest = max(1 - share, 1e-3) / ratio.median
            ceiling, attention = f"{1 / rest:.2f}x", f"{max(1 - rest, 0):.0%} to {share:.0%}"
        agrees = distance <= work.tolerance
        self.agrees &= agrees
        times = _milliseconds(stock_seconds), _milliseconds(our_seconds), str(ratio)
        outputs = f"{distance:.1e}" if expected else "-", work.note() if agrees else "too large"
        self._print(work.label, *times, ceiling, attention, *outputs)
