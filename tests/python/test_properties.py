"""Random intersections of every rule, shape, stride and type, against float64.

LOWTRI_TEST_PROBLEMS sets how many problems each test draws, for a longer search.
"""

import os

import numpy as np
import pytest
from problems import FLOATS, bounds, check_each, junk, pack, paginate, pick, scatter
from reference import assert_close, assert_same_bits, bound_for, exact

import lowtri

pytestmark = pytest.mark.usefixtures("isa")
COUNT = int(os.environ.get("LOWTRI_TEST_PROBLEMS", "120"))


def assert_solves(problem, out, lse):
    bound = bound_for(problem.q, out, precision=problem.rules.get("precision"))
    assert_close(out, problem.expected, bound, lse)


def test_plain_batches():
    def check(problem, _rng):
        out, lse = problem.attend()
        assert out.dtype == problem.q.dtype
        assert_solves(problem, out, lse)

    check_each(check, 0, 2 * COUNT)


def test_any_output_type_and_strides():
    def check(problem, rng):
        out = scatter(rng, junk(problem.expected.out.shape, pick(rng, *FLOATS)))
        result, lse = problem.attend(out=out)
        assert result is out
        assert_solves(problem, out, lse)
        written = np.count_nonzero(~np.isnan(exact(out.base.view(out.dtype))))
        assert written == out.size, "the gaps in `out` were written"

    check_each(check, 1000, COUNT)


def test_weights_and_pair_counts():
    def check(problem, _rng):
        expected = problem.expected
        weights = lowtri.weights(problem.q, problem.k, **problem.rules)
        assert not weights[~expected.allowed].any(), "a hidden key has weight"
        bound = bound_for(problem.q, precision=problem.rules.get("precision"))
        error = (weights - expected.weights) / np.maximum(1, abs(expected.top) / 16)
        assert np.linalg.norm(error) <= bound * np.linalg.norm(expected.weights)
        if "sinks" not in problem.rules:
            assert abs(weights.sum(-1, dtype=float) - expected.allowed.any(-1)).max() <= 2e-6

        counts = lowtri.count(problem.q, problem.k, problem.v, **problem.rules)
        assert counts.allowed_pairs == expected.allowed.sum()
        assert counts.forbidden_pairs == (~expected.allowed).sum()
        assert counts.allowed_pairs <= counts.computed_pairs

    check_each(check, 2000, COUNT // 2)


def test_the_kernels_weights_sum_to_one_or_the_row_is_zero():
    def check(problem, _rng):
        rules = problem.rules | {"sinks": None, "v_descale": None}
        ones = np.ones((*problem.k.shape[:3], 3), np.float32)
        sums = exact(lowtri.attention(problem.q, problem.k, ones, **rules))
        sees = problem.expected.allowed.any(-1, keepdims=True)
        bound = bound_for(problem.q, precision=rules.get("precision"))
        assert np.linalg.norm(sums - sees) <= bound * np.sqrt(3 * sees.sum())
        assert not (sums * ~sees).any()

    check_each(check, 2000, COUNT // 2)


def test_junk_in_a_key_reaches_only_the_rows_that_see_it():
    def check(problem, rng):
        spoiled = rng.random(problem.k.shape[:3]) < 2 / problem.k.shape[2]
        group = problem.q.shape[1] // problem.k.shape[1]
        seen = problem.expected.allowed.any(2)
        spoiled |= ~seen.reshape(len(seen), -1, group, seen.shape[2]).any(2)
        touched = (problem.expected.allowed & spoiled.repeat(group, 1)[:, :, None]).any(-1)

        k, v = problem.k.copy(), problem.v.copy()
        targets = pick(rng, [k], [v], [k, v])
        for array in targets:
            array[spoiled] = junk((1,), array.dtype)
        out = exact(lowtri.attention(problem.q, k, v, **problem.rules))
        assert np.array_equal(out[~touched], exact(problem.attend()[0])[~touched])
        if targets[0] is k:
            assert np.isnan(out[touched]).all(), "a visible NaN was lost"

    check_each(check, 3000, COUNT)


def test_pages():
    def check(problem, rng):
        page_size = pick(rng, 1, 3, 16, 16, 100, 256)
        pools, table = paginate(rng, (problem.k, problem.v), problem.rules["cache_lens"], page_size)
        rules = dict(problem.rules)
        spare = table.shape[1] * page_size - problem.k.shape[2]
        for name in rules.keys() & {"visible", "blocked", "bias", "block_mask", "key_positions"}:
            if name == "block_mask" or rules[name].shape[-1] == problem.k.shape[2]:
                columns = np.arange(rules[name].shape[-1] + spare)
                rules[name] = rules[name].take(columns, -1, mode="clip")
        k, v = (pick(rng, pool, scatter(rng, pool)) for pool in pools)
        out, lse = lowtri.attention(problem.q, k, v, page_table=table, return_lse=True, **rules)
        assert_solves(problem, out, lse)

    check_each(check, 0, COUNT, ragged=True)


def test_packed_batches():
    def check(problem, rng):
        q, k, v, rules = problem.q, problem.k, problem.v, dict(problem.rules)
        live, filled = rules["q_lens"], rules["cache_lens"]
        packed_q, packed_k = pick(rng, (True, True), (True, False), (False, True))
        if packed_q:
            q, rules["cu_seqlens_q"] = pack(q, live), bounds(rules.pop("q_lens"))
        if packed_k:
            k, v, rules["cu_seqlens_k"] = pack(k, filled), pack(v, filled), bounds(filled)
            if packed_q:
                del rules["cache_lens"]
        if "q_positions" in rules and packed_q:
            rules["q_positions"] = pack(rules["q_positions"], live, 1)
        if "key_positions" in rules and packed_k:
            rules["key_positions"] = pack(rules["key_positions"], filled, 1)

        out, lse = lowtri.attention(q, k, v, return_lse=True, **rules)
        if packed_q:
            rows = np.arange(problem.q.shape[2]) < live[:, None]
            padded = np.zeros(problem.expected.out.shape, out.dtype), problem.expected.lse.copy()
            for whole, part in zip(padded, (out, lse), strict=True):
                whole.swapaxes(1, 2)[rows] = part[0].swapaxes(0, 1)
            out, lse = padded
        assert_solves(problem, out, lse)

    check_each(check, 0, COUNT, ragged=True)


def test_same_bits_on_any_threads_alone_and_in_a_batch():
    def check(problem, rng):
        together = problem.attend(threads=1)
        for threads in (2, 3, 7):
            for one, other in zip(together, problem.attend(threads=threads), strict=True):
                assert_same_bits(one, other)
        for index, live in enumerate(problem.rules["q_lens"]):
            alone = problem.sequence(index).attend(threads=pick(rng, 1, 2, 3, 7))
            for one, other in zip(together, alone, strict=True):
                assert_same_bits(one[[index], :, :live], other)

    check_each(check, 0, COUNT, ragged=True)
