"""Positions below zero."""

import numpy as np
import pytest

import lowtri


def mean_of_seen_keys(heads, q_positions, key_positions, **rules):
    """With equal scores and V[j] = j + 1, a row is the mean of j + 1 over the keys that it sees."""
    q = np.zeros((1, heads, len(q_positions), 16), np.float32)
    k = np.zeros((1, 1, len(key_positions), 16), np.float32)
    v = k + np.arange(1, len(key_positions) + 1, dtype=np.float32)[:, None]
    out = lowtri.attention(q, k, v, q_positions=q_positions, key_positions=key_positions, **rules)
    return out[0, -1, :, 0].tolist()


@pytest.mark.parametrize("heads", [1, 64])
def test_causal_holds_below_zero(isa, heads):
    positions = [-4, -3, -2, -1]
    rows = mean_of_seen_keys(heads, positions, positions, causal=True)
    assert rows == pytest.approx([1, 1.5, 2, 2.5])


@pytest.mark.parametrize("heads", [1, 64])
@pytest.mark.parametrize(("global_keys", "mean"), [(0, 2.5), (1, 2)])
def test_unused_ring_slots_can_be_parked_below_zero(isa, heads, global_keys, mean):
    rules = {"causal": True, "window": (5, 0), "global_keys": global_keys}
    rows = mean_of_seen_keys(heads, [9], [0, 8, 9, -(10**6), -(10**6)], **rules)
    assert rows == pytest.approx([mean])
