"""The timer, the statistics and the table of lowtri.compare."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from lowtri.compare import _timing
from lowtri.compare._contest import Side, Timed, Work, difference
from lowtri.compare._table import Results
from lowtri.compare._timing import interleave, median_of_turn, paired_ratio


@pytest.mark.parametrize(
    ("count", "outside"), [(8, 0), (11, 0), (12, 1), (20, 3), (64, 21), (1000, 458)]
)
def test_the_interval_is_the_sign_tests(count, outside):
    assert paired_ratio(range(count), [1] * count)[1:3] == (outside, count - 1 - outside)


@pytest.mark.parametrize(
    ("found", "distance"),
    [
        ([3, 4, -math.inf], 0),
        ([3, 5, -math.inf], 0.2),
        ([3, 4, 0], math.inf),
        ([math.nan, 4, -math.inf], math.inf),
    ],
)
def test_outputs_agree_only_where_they_are_close(found, distance):
    same = np.zeros(2)
    assert difference([same, np.array([3, 4, -math.inf])], [same, np.array(found)]) == distance


def test_too_few_rounds_show_their_confidence():
    assert str(paired_ratio([1, 4, 12], [1, 2, 3])) == "2.000x [1.000, 4.000] 75%"
    assert str(paired_ratio([2] * 8, [1] * 8)) == "2.000x [2.000, 2.000]"


def test_the_ceiling_is_the_stock_time_over_what_is_not_attention(capsys):
    stock, ours = Side(lambda: Timed([], 1, 2.2, steps=4)), Side(lambda: Timed([], 0, 0.2))
    Results("").add(Work("step", stock, ours, 0, attention_share=lambda: 0.25), seconds=0)
    row = " ".join(capsys.readouterr().out.splitlines()[-1].split())
    assert row == "| step | 300.0 | 200.0 | 1.500x [1.500, 1.500] | 2.00x | 50% to 25% | - | |"


def test_every_side_gets_one_sample_a_round_after_the_threads_sleep(monkeypatch):
    events = []
    monkeypatch.setattr(_timing, "wait_until_asleep", lambda: events.append("wait"))
    samplers = {"a": lambda: events.append("a") or 2, "b": lambda: events.append("b") or 1}
    samples = interleave(samplers, 1000, 8, lambda so_far: len(so_far["a"]) == 11)
    assert samples == {"a": [2] * 11, "b": [1] * 11}
    assert events[::2] == ["wait"] * 22
    assert set(events[1::4]) == {"a", "b"}  # either may go first


@pytest.mark.parametrize(
    ("calls", "median"), [([0.002, 0.002, 0.011, 0.007], 0.009), ([0.019, 0.03], 0.03), ([1], 1)]
)
def test_a_turn_leaves_out_short_calls_that_only_warm_up(monkeypatch, calls, median):
    made = []
    monkeypatch.setattr(_timing, "time", SimpleNamespace(perf_counter=lambda: sum(made)))
    assert median_of_turn(lambda: made.append(calls[len(made)]) or made[-1]) == pytest.approx(
        median
    )
    assert made == calls
