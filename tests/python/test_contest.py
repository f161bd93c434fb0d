"""The statistics and the table of lowtri.compare."""

import math

import numpy as np
import pytest

from lowtri.compare._contest import Side, Timed, Work, difference, median_ratio
from lowtri.compare._table import Table


@pytest.mark.parametrize(
    ("count", "outside"), [(8, 0), (11, 0), (12, 1), (20, 3), (64, 21), (1000, 458)]
)
def test_the_interval_is_the_sign_tests(count, outside):
    assert median_ratio(range(count))[1:3] == (outside, count - 1 - outside)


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
    assert str(median_ratio([1, 2, 4])) == "2.000x [1.000, 4.000] 75%"
    assert str(median_ratio([2] * 8)) == "2.000x [2.000, 2.000]"


def test_the_ceiling_is_the_stock_time_over_what_is_not_attention(capsys):
    stock, ours = Side(lambda: Timed([], 1, 2.2, steps=4)), Side(lambda: Timed([], 0, 0.2))
    Table("").add(Work("step", stock, ours, 0, attention_share=lambda: 0.25), seconds=0)
    row = " ".join(capsys.readouterr().out.splitlines()[-1].split())
    assert row == "step 300.0 200.0 1.500x [1.500, 1.500] 2.00x 50% to 25% -"
