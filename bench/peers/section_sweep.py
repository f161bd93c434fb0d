"""The share of the limit along one axis at a time, in search of cliffs."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple

import native
from calls import Call, Layout
from native import Shape
from settings import Settings

import lowtri
from lowtri.compare._table import Table, machine
from lowtri.compare._timing import Sampler, interleave

CLIFF = 0.75
CHART_JS = Path("/usr/share/javascript/chart.js/chart.min.js")
QUERIES = (*range(1, 10), 12, 15, 16, 17, 24, 32, 33, 48, 64, 65, 96, 128, 192, 256)
WIDTHS = (40, 48, 64, 72, 80, 96, 112, 128, 160, 192, 256)
AXES = ("queries", "widths", "groups", "strides")


class Series(NamedTuple):
    axis: str
    label: str
    shapes: dict[int, Shape]
    layouts: tuple[Layout, ...] = ("head-major",)


def _all_series() -> Iterator[Series]:
    yield Series("queries", "group of 4", {n: Shape(16, 4, 128, n, 4096) for n in QUERIES})
    yield Series("queries", "group of 1", {n: Shape(8, 8, 128, n, 2048) for n in QUERIES})
    for label, queries, keys in (("decode", 1, 4096), ("prefill", 256, 1024)):
        yield Series("widths", label, {n: Shape(16, 4, n, queries, keys) for n in WIDTHS})
        groups = {n: Shape(4 * n, 4, 128, queries, keys) for n in range(1, 17)}
        yield Series("groups", label, groups)
        # By the elements from one token to the next, when tokens come first.
        strides = {128 * n: Shape(32, n, 128, queries, keys) for n in (2, 4, 8, 16, 32)}
        yield Series("strides", label, strides, ("head-major", "token-major"))


def _measure(series: Series, kind: str, effort: float) -> dict[Layout, dict[int, float]]:
    """All points of a series take turns, and read their caches from memory."""
    calls = {
        (layout, point): Call(shape, kind, layout=layout, rotates=True)
        for point, shape in series.shapes.items()
        for layout in series.layouts
        if shape.width % native.FORMATS[kind].unit_elements == 0
    }
    samplers: dict[object, Sampler] = {key: call.sample for key, call in calls.items()}
    samplers.update(next(iter(calls.values())).probes())
    samples = interleave(samplers, 0, max(1, round(7 * effort)))
    lines: dict[Layout, dict[int, float]] = {layout: {} for layout in series.layouts}
    for (layout, point), call in calls.items():
        lines[layout][point], _ = call.share(statistics.median(samples[layout, point]), samples)
    return lines


def cliffs(line: dict[int, float], twin: dict[int, float]) -> Iterator[tuple[int, float]]:
    """Points 25% below the mean of those beside them, or below their head-major twin."""
    points = list(line)
    for index, point in enumerate(points):
        beside = [line[other] for other in points[max(index - 1, 0) : index + 2] if other != point]
        expected = max(statistics.mean(beside), twin[point])
        if line[point] < CLIFF * expected:
            yield point, expected


def _write_chart(path: Path, charts: dict[str, dict[str, dict[int, float]]]) -> None:
    facts = {"machine": f"{machine()}, {lowtri.info()['threads']} threads", "axes": charts}
    page = Template(Path(__file__).with_name("sweep.html").read_text())
    script = json.dumps(facts).replace("<", "\\u003c")
    path.write_text(page.substitute(chart_js=CHART_JS.read_text(), sweep=script))


def run(settings: Settings) -> None:
    chosen = [series for series in _all_series() if settings.wants(series.axis)]
    if not chosen:
        return
    table = Table("Sweep: share of the limit", "Axis", "Line", "Point: percent", "Cliffs")
    charts: dict[str, dict[str, dict[int, float]]] = {}
    for kind in settings.types or ["f16"]:
        for series in chosen:
            lines = _measure(series, kind, settings.effort)
            for layout, line in lines.items():
                label = f"{kind} {series.label}" + (f", {layout}" if len(lines) > 1 else "")
                charts.setdefault(series.axis, {})[label] = line
                found = [
                    f"{point} ({line[point]:.0%} beside {expected:.0%})"
                    for point, expected in cliffs(line, lines["head-major"])
                ]
                points = " ".join(f"{point}:{share * 100:.0f}" for point, share in line.items())
                table.row(series.axis, label, points, ", ".join(found) or "none")
    _write_chart(settings.chart, charts)
    print(f"\nThe chart is in {settings.chart}")
