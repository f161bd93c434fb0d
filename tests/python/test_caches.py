"""Cache types, appending, paging, merging, and offsets past 32 bits."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from problems import (
    FLOATS,
    REGIMES,
    STORED,
    STORED_NAMES,
    bounds,
    junk,
    normal,
    pack,
    paginate,
    qkv,
    scatter,
)
from reference import assert_close, assert_same_bits, bound_for, exact

import lowtri

pytestmark = pytest.mark.usefixtures("isa")
every_type = pytest.mark.parametrize("dtype", STORED, ids=STORED_NAMES)


def from_bytes(values, dtype):
    return np.array(values, np.uint8).view(dtype)


def test_stored_bytes_mean_what_the_formats_say():
    half = [0x00, 0x38]  # 0.5 in float16
    assert_array_equal(exact(from_bytes([0xC0, 0xBF], lowtri.bfloat16)), [-1.5])
    fp8 = from_bytes([0x01, 0x08, 0x38, 0xBC, 0x7E, 0x7F], lowtri.float8_e4m3fn)
    assert_array_equal(exact(fp8), [2**-9, 2**-6, 1, -1.5, 448, np.nan])
    q8 = from_bytes([*half, 255, *range(1, 32)], lowtri.q8_0)
    assert_array_equal(exact(q8), np.array([-1, *range(1, 32)]) / 2)
    q4 = from_bytes([*half, *(0xF0 | low for low in range(16))], lowtri.q4_0)
    assert_array_equal(exact(q4), np.array([*range(-8, 8), *[7] * 16]) / 2)


@pytest.mark.parametrize("heads", [1, 24])
def test_the_kernels_read_every_fp8_and_finite_f16_value(heads):
    fp8 = np.arange(256, dtype=np.uint8).view(lowtri.float8_e4m3fn)
    f16 = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for values in (fp8, f16[np.isfinite(f16)]):
        v = values.reshape(-1, 1, 1, 256)
        q = np.zeros((len(v), heads, 1, 8), np.float32)
        out = lowtri.attention(q, q[:, :1], v)
        assert_array_equal(out, np.broadcast_to(exact(v), out.shape))


@pytest.mark.parametrize(
    ("dtype", "codes"),
    [
        (lowtri.float8_e4m3fn, np.arange(0x7F, dtype=np.uint8)),
        (np.dtype(np.float16), np.arange(0x7C00, dtype=np.uint16)),
        (lowtri.bfloat16, np.arange(0x0080, 0x7F00, dtype=np.uint16)),
    ],
    ids=["fp8", "f16", "bf16"],
)
def test_conversion_rounds_to_nearest_even(dtype, codes):
    values = exact(codes.view(dtype))
    ties = ((values[:-1] + values[1:]) / 2).astype(np.float32)
    for inputs, expected in (
        (values, codes),
        (np.nextafter(ties, np.float32(0)), codes[:-1]),
        (np.nextafter(ties, np.float32(np.inf)), codes[1:]),
        (ties, codes[1:] // 2 * 2),
    ):
        assert_array_equal(lowtri.convert(inputs, dtype).view(codes.dtype), expected)
        assert_array_equal(exact(lowtri.convert(-inputs, dtype)), -exact(expected.view(dtype)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("dtype", "size"), [(lowtri.float8_e4m3fn, 1e3), (lowtri.q4_0, 1e6)])
def test_appending_warns_of_saturation_until_a_descale_cures_it(dtype, size, packed):
    k = np.ones((1, 1, 32) if packed else (1, 1, 1, 32), np.float32)
    caches = [lowtri.convert(np.zeros((1, 1, 4, 32)), dtype) for _ in "kv"]
    where = {"cache_lens": 1, "cu_seqlens": [0, 1] if packed else None}
    with pytest.warns(RuntimeWarning, match="saturated.*v_descale"):
        lowtri.cache_append(*caches, k, k * size, **where)
    assert_array_equal(exact(caches[1])[0, 0, 0], exact(lowtri.convert(k * size, dtype)).ravel())
    lowtri.cache_append(*caches, k, k * size, v_descale=size / 448, **where)
    assert_array_equal(exact(caches[1])[0, 0, 0], 448)


def test_fp8_saturates():
    stored = lowtri.convert([449, 1e9, -1e9, np.inf], lowtri.float8_e4m3fn)
    assert_array_equal(exact(stored), [448, 448, -448, 448])


@every_type
def test_conversion_keeps_zero_and_nan(dtype):
    values = np.zeros((2, 32), np.float32)
    values[1, 5] = np.nan
    stored = exact(lowtri.convert(values, dtype))
    assert not stored[0].any()
    assert np.isnan(stored[1, 5])


@pytest.mark.parametrize(("dtype", "error"), [(lowtri.q8_0, 0.6 / 127), (lowtri.q4_0, 1.01 / 8)])
def test_a_block_errs_by_a_share_of_its_largest_value(dtype, error):
    blocks = normal(np.random.default_rng(0), 500, 32)
    stored = exact(lowtri.convert(blocks, dtype))
    assert (abs(stored - blocks) <= error * abs(blocks).max(1, keepdims=True)).all()


@every_type
@pytest.mark.parametrize("layout", ["plain", "padded", "packed", "paged"])
def test_append_writes_the_new_tokens_and_nothing_else(layout, dtype):
    rng = np.random.default_rng(0)
    ends = np.array([5, 19, 12])
    counts = np.array([5, 5, 5] if layout in ("plain", "paged") else [5, 0, 3])
    new = [normal(rng, 3, 2, 5, 64), normal(rng, 3, 2, 5, 32, dtype=np.float16)]
    descales = 2.0 ** rng.integers(-2, 3, (2, 3, 2))

    caches, expected = [], []
    for tokens, descale, stored in zip(new, descales, (dtype, lowtri.bfloat16), strict=True):
        converted = lowtri.convert(tokens / descale[..., None, None], stored)
        caches.append(junk((3, 2, 20, converted.shape[3]), stored))
        expected.append(caches[-1].copy())
        for s, (end, count) in enumerate(zip(ends, counts, strict=True)):
            expected[-1][s, :, end - count : end] = converted[s, :, :count]

    options = {"cache_lens": ends, "k_descale": descales[0], "v_descale": descales[1]}
    if layout == "padded":
        options["token_lens"] = counts
    if layout == "packed":
        new = [pack(tokens, counts)[0].swapaxes(0, 1) for tokens in new]
        options["cu_seqlens"] = bounds(counts)
    if layout == "paged":
        expected, options["page_table"] = paginate(rng, expected, ends, 4)
        caches = [junk(pool.shape, pool.dtype) for pool in expected]
    caches = [scatter(rng, cache) for cache in caches]
    lowtri.cache_append(*caches, *(scatter(rng, tokens) for tokens in new), **options)
    for cache, wanted in zip(caches, expected, strict=True):
        assert_same_bits(cache, wanted)


def test_packed_queries_on_shared_pages():
    rng = np.random.default_rng(0)
    live, filled = [1, 40, 3], [700, 680, 64]
    q, k, v = qkv((40, 704, 2), batch=3)
    k[1:, :, :64], v[1:, :, :64] = k[0, :, :64], v[0, :, :64]
    pools, table = paginate(rng, (k, v), filled, 16)
    table[1:, :4] = table[0, :4]
    rules = {"causal": True, "cache_lens": filled}
    tokens = pack(q, live)[0].swapaxes(0, 1)
    out, lse = lowtri.attention(
        tokens, *pools, cu_seqlens_q=bounds(live), page_table=table, return_lse=True, **rules
    )
    expected = reference.attention(q, k, v, q_lens=live, **rules)
    for name, values in vars(expected).items():
        setattr(expected, name, pack(values, live))
    assert_close(out.swapaxes(0, 1)[None], expected, 2e-6, lse[None])

    rows = [(1, 3, 39), (2, 0, 0)]
    weights = lowtri.weights(
        tokens, pools[0], rows=rows, cu_seqlens_q=bounds(live), page_table=table, **rules
    )
    np.testing.assert_allclose(weights, expected.weights[0, [3, 0], [40, 41]], rtol=1e-5)


@pytest.mark.parametrize("dtype", FLOATS, ids=STORED_NAMES[:3])
@pytest.mark.parametrize("sinks", [None, [0.5, -1, 4, 0]])
def test_parts_merge_into_the_whole(dtype, sinks):
    q, k, v = qkv((90, 90, 2), dtype, batch=2, width=40)
    rules = {"causal": True, "key_starts": [0, 7]}
    parts = [
        lowtri.attention(
            q, k, v, visible=keys, out=np.empty(q.shape, np.float32), return_lse=True, **rules
        )
        for keys in np.repeat([0, 2, 3], 30) == np.arange(4)[:, None]
    ]
    parts[1][0][...] = np.nan  # it saw nothing, so its values do not count
    expected = reference.attention(q, k, v, **rules, **({"sinks": sinks} if sinks else {}))
    for nested in (parts, [lowtri.merge(parts[:2], return_lse=True), *parts[2:]]):
        out, lse = lowtri.merge(nested, sinks=sinks, out=np.empty_like(q), return_lse=True)
        assert_close(out, expected, bound_for(q), lse)


def test_merging_packed_parts_far_apart():
    one, other = np.zeros((3, 1, 4), np.float32), np.full((3, 1, 4), 1e38, np.float32)
    out, lse = lowtri.merge(
        [(one, [[0, 1e4, -np.inf]]), (other, [[-95, -1e4, -np.inf]])], return_lse=True
    )
    assert_array_equal(out, one)
    assert_array_equal(lse, [[0, 1e4, -np.inf]])


@pytest.fixture
def spread_out(tmp_path):
    """Copies an array into a sparse file, with one axis stretched over more than 2^32 bytes."""

    def copy(array, axis):
        strides = list(array.strides)
        strides[axis] = (2**32 // (array.shape[axis] - 1) // 64 + 1) * 64 + array.nbytes
        path = tmp_path / "sparse"
        memory = np.memmap(path, np.uint8, "w+", shape=strides[axis] * array.shape[axis])
        path.unlink()
        view = np.ndarray(array.shape, array.dtype, memory, strides=strides)
        view[...] = array
        return view

    return copy


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("queries", [2, 20])
def test_offsets_past_32_bits(spread_out, queries, axis):
    q, k, v = qkv((queries, 9, 2), batch=2)
    bias = normal(np.random.default_rng(1), 2, 4, queries, 9)
    far_q, far_k, far_v, far_bias, out = (spread_out(x, axis) for x in (q, k * 0, v * 0, bias, q))
    lowtri.cache_append(far_k, far_v, k, v, cache_lens=9)
    lowtri.attention(far_q, far_k, far_v, bias=far_bias, out=out)
    assert_close(out, reference.attention(q, k, v, bias=bias), 2e-6)


@pytest.mark.parametrize("regime", list(REGIMES)[::3])
def test_pages_past_32_bits(spread_out, regime):
    q, k, v = qkv(regime)
    filled = [k.shape[2]]
    pools, table = paginate(np.random.default_rng(0), (k, v), filled, 64)
    far = (spread_out(pool, 0) for pool in pools)
    out = lowtri.attention(q, *far, page_table=table, cache_lens=filled)
    assert_close(out, reference.attention(q, k, v), 2e-6)


@pytest.mark.parametrize("queries", [1, 40])
def test_pages_behind_a_window_may_be_evicted(queries):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((1, 2, queries, 32), np.float32)
    k, v = rng.standard_normal((2, 1, 1, 256, 32), np.float32)
    rules = {"causal": True, "window": (20, 0)}
    pools = [x.reshape(16, 1, 16, 32) for x in (k, v)]
    first_needed = (256 - queries - 20) // 16
    table = np.where(np.arange(16) < first_needed, -(2**31), np.arange(16))[None]

    out = lowtri.attention(q, *pools, page_table=table, **rules)
    assert_array_equal(out, lowtri.attention(q, k, v, **rules))
    weights = lowtri.weights(q, pools[0], page_table=table, **rules)
    assert_array_equal(weights, lowtri.weights(q, k, **rules))

    table[0, first_needed] = -1
    with pytest.raises(ValueError, match="sequence 0"):
        lowtri.attention(q, *pools, page_table=table, **rules)
    assert not lowtri.attention(q, *pools, page_table=table, q_lens=[0], **rules).any()


def test_a_packed_batch_is_limited_by_its_tokens_alone():
    tokens = 1_700_000
    x = np.ones((tokens, 1, 1), np.float32)
    starts = np.arange(tokens + 1, dtype=np.int32)
    assert lowtri.count(x, x, cu_seqlens_q=starts, cu_seqlens_k=starts).allowed_pairs == tokens
