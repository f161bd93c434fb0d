"""The statistics of lowtri.compare."""

import math

import numpy as np
import pytest

from lowtri.compare._contest import difference, median_ratio


@pytest.mark.parametrize(("count", "outside"), [(8, 0), (11, 0), (12, 1), (20, 3), (64, 21)])
def test_the_interval_is_the_sign_tests(count, outside):
    assert median_ratio(range(count))[1:] == (outside, count - 1 - outside)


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
