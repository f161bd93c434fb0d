"""The chart of what whole programs gain."""

import re
from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from page import NO_GAIN, RATIO, Ratio, Result
from parts import PARTS

GAIN, OTHER = "#4c9be8", "#b6bcc4"


def bars(results: Mapping[str, Result]) -> dict[str, Ratio | None]:
    found: dict[str, Ratio | None] = {}
    for name, part in PARTS.items():
        for label, pattern in part.bars:
            found[label] = None
            if name in results:
                if not (row := re.search(f"{pattern}.*?{RATIO.pattern}", results[name].output)):
                    raise ValueError(f"the part {name} has no row for {label!r}")
                found[label] = Ratio.of(row)
    return found


def draw(cpu: str, results: Mapping[str, Result], path: Path) -> None:
    """On a white ground of its own, so that it reads on a dark page too."""
    ratios = bars(results)
    # With a fixed salt and no date, the same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "lowtri", "text.parse_math": False}):
        figure = Figure((9, 4.6), layout="constrained")
        axes = figure.subplots()
        for place, ratio in enumerate(ratios.values()):
            if ratio is None:
                axes.text(1.04, place, "not measured", va="center")
                continue
            differs = ratio.differs_from_one()
            interval = [[ratio.median - ratio.low], [ratio.high - ratio.median]]
            colour = GAIN if differs and ratio.median > 1 else OTHER
            axes.barh(place, ratio.median, 0.62, xerr=interval, color=colour, capsize=3)
            label = f"{ratio.median:.2f}x" if differs else NO_GAIN
            axes.text(max(ratio.high, 1) + 0.04, place, label, va="center")
        highest = max((ratio.high for ratio in ratios.values() if ratio), default=1)
        axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
        axes.set(xlim=(0, max(1.12 * highest, 2)), ylim=(len(ratios) - 0.5, -0.5))
        axes.set_yticks(range(len(ratios)), list(ratios))
        axes.tick_params(left=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel("Speed over the same program without lowtri, with 99% intervals")
        figure.suptitle(f"What whole programs gain on {cpu}", fontweight="bold")
        figure.supxlabel("All but MiniLM are SmolLM2-135M-Instruct.", x=0.01, ha="left", size=9)
        figure.savefig(path, metadata={"Date": None})
