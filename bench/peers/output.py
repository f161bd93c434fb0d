"""Markdown on stdout, a row at a time."""

from native import Interval


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ratio_cells(ratio: Interval) -> tuple[str, str]:
    return f"{ratio.median:.3f}x", f"{ratio.low:.3f} to {ratio.high:.3f}"
