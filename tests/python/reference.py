"""Attention by its definition, in float64, one sequence at a time. And the error allowed."""

from types import SimpleNamespace

import numpy as np

import lowtri

BOUNDS = {"float32": 2e-6, "float16": 5e-4, "bfloat16": 5e-3}
PRECISION_BOUNDS = {"fast": 1e-2, "half": 1e-3}


def exact(array):
    """The stored values, which count as exact."""
    array = np.asarray(array)
    return (lowtri.convert(array, np.float32) if array.dtype.kind == "V" else array).astype(float)


def bound_for(*arrays, precision=None):
    names = [array.dtype.names[0] if array.dtype.names else array.dtype.name for array in arrays]
    return max(PRECISION_BOUNDS.get(precision, 0), *(BOUNDS[name] for name in names))


def _geometry(rules, sequence, batch, heads, queries, keys):
    """Which pairs of one sequence the rules allow, [heads, queries, keys], and |p - j|."""

    def own(name, default, *shape):
        given = rules.get(name)
        return default if given is None else np.broadcast_to(given, (batch, *shape))[sequence]

    live, filled = int(own("q_lens", queries)), int(own("cache_lens", keys))
    start = int(own("key_starts", 0))
    offset = int(own("q_offset", filled - live if "cache_lens" in rules else keys - queries))
    p = own("q_positions", np.arange(queries) + offset - start, queries).astype(int)[:, None]
    j = own("key_positions", np.arange(keys) - start, keys).astype(int)[None, :]

    allowed = np.zeros((heads, queries, keys), bool)
    allowed[:, :live, start : min(filled, own("key_ends", keys))] = True
    if rules.get("causal"):
        allowed &= (j <= p) | ((j >= 0) & (j < own("prefix_lens", 0)))
    if "window" in rules:
        left, right = rules["window"]
        near = (left is None or p - j <= left) & (right is None or j - p <= right)
        allowed &= near | ((j >= 0) & (j < rules.get("global_keys", 0)))
    if "chunk" in rules:
        allowed &= p // rules["chunk"] == j // rules["chunk"]
    if "block_mask" in rules:
        rows, columns = rules["block_size"]
        blocks = own("block_mask", None, heads, *np.shape(rules["block_mask"])[-2:])
        allowed &= blocks[:, np.arange(queries)[:, None] // rows, np.arange(keys) // columns]
    allowed &= own("visible", True, heads, queries, keys)
    allowed &= np.logical_not(own("blocked", False, heads, queries, keys))
    return allowed, abs(p - j)


def _bias(rules, shape):
    """The scaled bias, and where it hides a pair."""
    stored = rules["bias"]
    threshold = exact(lowtri.convert([rules.get("mask_below", -np.inf)], stored.dtype))
    bias = np.broadcast_to(exact(stored), shape)
    return bias * np.reshape(rules.get("bias_scale", 1.0), (-1, 1, 1)), bias <= threshold


def attention(q, k, v, **rules):
    """out, lse, weights, allowed and each row's top score, for finite V in a plain batch."""
    q, k, v = exact(q), exact(k), exact(v)
    batch, heads, queries, width = q.shape
    kv_heads, keys = k.shape[1:3]
    k, v = (
        (x * np.broadcast_to(rules.get(name, 1.0), (batch, kv_heads))[..., None, None])[
            :, np.arange(heads) * kv_heads // heads
        ]
        for x, name in ((k, "k_descale"), (v, "v_descale"))
    )
    geometry = [_geometry(rules, each, batch, heads, queries, keys) for each in range(batch)]
    allowed, distance = (np.stack(part) for part in zip(*geometry, strict=True))

    score = rules.get("scale", width**-0.5) * (q @ k.swapaxes(2, 3))
    if cap := rules.get("softcap"):
        score = np.tanh(score / cap) * cap
    if "bias" in rules:
        bias, hidden = _bias(rules, score.shape)
        allowed &= ~hidden
        score += np.where(hidden, 0, bias)
    if "alibi_slopes" in rules:
        score -= np.reshape(rules["alibi_slopes"], (-1, 1, 1)) * distance[:, None]

    # The sink is one more column, which has no value.
    sinks = np.broadcast_to(np.reshape(rules.get("sinks", -np.inf), (-1, 1, 1)), (*q.shape[:3], 1))
    logits = np.concatenate([np.where(allowed, score, -np.inf), sinks], -1)
    top = logits.max(-1, keepdims=True)
    top_score = logits[..., :-1].max(-1, keepdims=True, initial=-np.inf)
    blind = np.isneginf(top)
    terms = np.exp(logits - np.where(blind, 0, top))
    total = np.where(blind, 1, terms.sum(-1, keepdims=True))
    weights = terms[..., :-1] / total
    return SimpleNamespace(
        out=weights @ v,
        lse=(top + np.log(total))[..., 0],
        weights=weights,
        allowed=allowed,
        top_logit=np.where(blind, 0, top)[..., 0],
        top=np.where(np.isneginf(top_score), 0, top_score),
        typical=np.sqrt(weights**2 @ v**2),
    )


def assert_close(out, expected, bound, lse=None):
    """Relative L2 error, where a row with a top score past 16 may err in proportion."""
    # A sink can take nearly all the weight, and leave less than the smallest float16.
    underflow = 2.0**-25 if out.dtype == np.float16 else 0
    out = exact(out)
    assert out.shape == expected.out.shape
    blind = ~expected.allowed.any(-1)
    assert not out[blind].any(), "a row that sees nothing is not zero"

    allowance = np.maximum(1, abs(expected.top) / 16)
    size = np.linalg.norm(expected.out)
    if np.count_nonzero(expected.out) < 64:  # so few sums can all cancel by chance
        size = max(size, np.linalg.norm(expected.typical))
    error = np.linalg.norm(np.maximum(abs(out - expected.out) - underflow, 0) / allowance)
    assert error <= bound * size, f"relative error {error / size:.3g} is over {bound}"

    if lse is not None:
        finite = np.isfinite(expected.lse)
        assert np.array_equal(lse[~finite], expected.lse[~finite])
        slack = (8 * bound * np.maximum(1, abs(expected.top_logit) / 16))[finite]
        assert (abs(lse[finite] - expected.lse[finite]) <= slack).all(), "the LSE is off"


def assert_same_bits(one, other):
    assert one.shape == other.shape
    assert one.dtype == other.dtype
    if one.tobytes() != other.tobytes():
        where = np.argwhere(exact(one) != exact(other))
        raise AssertionError(f"{len(where)} of {one.size} values differ, first at {where[:1]}")
