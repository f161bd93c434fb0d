"""Results as Markdown, a row at a time."""

import lowtri
from lowtri.compare._contest import Work, difference, time_in_turns
from lowtri.compare._timing import CONFIDENCE, MIN_ROUNDS, median_of_turn

LEGEND = f"""
Speedups have a {CONFIDENCE:.0%} interval, unless marked; one that holds 1 shows no gain.
The ceiling is the speedup if attention were free.
Attention is its share of the time, without lowtri and with it."""


def machine() -> str:
    return (
        "lowtri {version} on {cpu}: {isa}, {precision} precision, profile {profile[status]}"
    ).format(**lowtri.info())


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.{1 if seconds >= 0.01 else 4}f}"


class Table:
    """Cells are padded to the width of their column's name, so that a terminal lines them up."""

    def __init__(self, title: str, *columns: str) -> None:
        self._widths = [len(column) for column in columns]
        print(f"\n## {title}\n")
        self.row(*columns)
        self.row(*("-" * width for width in self._widths))

    def row(self, *cells: object) -> None:
        padded = (str(cell).ljust(width) for cell, width in zip(cells, self._widths, strict=True))
        print(f"| {' | '.join(padded)} |", flush=True)


class Results:
    """Checks and times each piece of work."""

    def __init__(self, setting: str, label_width: int = 20) -> None:
        self.agrees = True
        times = "Stock ms", "lowtri ms", "Speedup".ljust(21)
        rest = "Ceiling", "Attention ", "Difference", "Note"
        self._table = Table(setting, "Work".ljust(label_width), *times, *rest)

    def add(self, work: Work, seconds: float, rounds: int = MIN_ROUNDS) -> None:
        expected = work.stock.once().outputs
        distance = difference(expected, work.ours.once().outputs)
        share = median_of_turn(work.attention_share, seconds / 5) if work.attention_share else None
        stock_seconds, our_seconds, ratio = time_in_turns(work.stock, work.ours, seconds, rounds)
        ceiling = attention = "-"
        if share is not None:
            # All else takes the same time on both sides.
            rest = max(1 - share, 1e-3) / ratio.median
            ceiling, attention = f"{1 / rest:.2f}x", f"{max(1 - rest, 0):.0%} to {share:.0%}"
        agrees = distance <= work.tolerance
        self.agrees &= agrees
        times = milliseconds(stock_seconds), milliseconds(our_seconds), ratio
        outputs = f"{distance:.1e}" if expected else "-", work.note() if agrees else "too large"
        self._table.row(work.label, *times, ceiling, attention, *outputs)
