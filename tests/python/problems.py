"""Seeded random attention problems, and other ways to lay the same problem out in memory."""

import functools
from dataclasses import dataclass

import numpy as np
import reference

import lowtri

FLOATS = (np.dtype("f4"), np.dtype("f2"), lowtri.bfloat16)
BLOCK_NAMES = ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl")
BLOCKS = tuple(getattr(lowtri, name) for name in BLOCK_NAMES)
STORED = (*FLOATS, *BLOCKS, lowtri.float8_e4m3fn)
STORED_NAMES = ("f32", "f16", "bf16", *BLOCK_NAMES, "fp8")

# (queries, keys, GQA group), one for each path through the kernels.
REGIMES = {
    "decode": (1, 150, 4),
    "decode-rows": (3, 77, 2),
    "decode-split": (2, 2100, 3),
    "prefill": (131, 300, 2),
    "prefill-split": (20, 1700, 2),
}
PER_SEQUENCE = ("q_offset", "cache_lens", "key_starts", "key_ends", "q_lens", "prefix_lens")


def normal(rng, *shape, dtype=np.float32):
    return lowtri.convert(rng.standard_normal(shape, np.float32), dtype)


def qkv(regime, dtype=np.float32, kv_dtype=None, batch=1, kv_heads=2, width=32, seed=0):
    queries, keys, group = REGIMES.get(regime, regime)
    rng = np.random.default_rng(seed)
    k, v = normal(rng, 2, batch, kv_heads, keys, width, dtype=kv_dtype or dtype)
    return normal(rng, batch, kv_heads * group, queries, width, dtype=dtype), k, v


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def junk(shape, dtype):
    """All bits set, which is NaN in every type."""
    return np.full((*shape[:-1], shape[-1] * dtype.itemsize), 255, np.uint8).view(dtype)


def scatter(rng, array):
    """An equal array with its axes reordered, reversed and spaced out, and NaN in the gaps."""
    if array.size == 0 or array.ndim == 0:
        return array
    blocks = array.dtype in BLOCKS
    loose = array.ndim - (blocks or rng.random() < 0.7)
    order = [*rng.permutation(loose), *range(loose, array.ndim)]
    steps = [pick(rng, 1, 1, 1, -1, 2) if axis < loose else 1 for axis in order]
    spans = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    margins = rng.integers(0, 2, array.ndim)
    view = junk(spans + margins, array.dtype)[tuple(slice(margin, None) for margin in margins)]
    view = view[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = array
    return view


def paginate(rng, caches, cache_lens, page_size):
    """Shuffled pools of pages, and their table. What no sequence has filled is junk."""
    batch, _, keys, _ = caches[0].shape
    per_sequence = -(-keys // page_size)
    table = rng.permutation(batch * per_sequence + 2)[2:].reshape(batch, per_sequence)
    pools = [junk((table.size + 2, c.shape[1], page_size, c.shape[3]), c.dtype) for c in caches]
    for sequence, filled in enumerate(cache_lens):
        page, slot = np.divmod(np.arange(filled), page_size)
        for pool, cache in zip(pools, caches, strict=True):
            pool[table[sequence, page], :, slot] = cache[sequence, :, :filled].swapaxes(0, 1)
        table[sequence, -(-filled // page_size) :] = pick(rng, -1, 2**30)
    return pools, table


def pack(array, lengths, axis=2):
    """The first `lengths` tokens of each sequence, end to end, with a batch of one."""
    parts = [array[[each]].take(np.arange(n), axis) for each, n in enumerate(lengths)]
    return np.concatenate(parts, axis)


def bounds(lengths):
    return np.concatenate([[0], np.cumsum(lengths)])


@dataclass
class Problem:
    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    rules: dict

    @functools.cached_property
    def expected(self):
        return reference.attention(self.q, self.k, self.v, **self.rules)

    def attend(self, **more):
        return lowtri.attention(self.q, self.k, self.v, return_lse=True, **self.rules, **more)

    def sequence(self, index):
        """One sequence alone, cut down to its live rows and filled columns."""
        rules = dict(self.rules)
        live, filled = rules["q_lens"][index], rules["cache_lens"][index]
        own = slice(index, index + 1)
        for name, value in self.rules.items():
            if name in (*PER_SEQUENCE, "k_descale", "v_descale") and np.ndim(value):
                rules[name] = value[own]
            elif name.endswith("_positions"):
                rules[name] = value[own, : live if name == "q_positions" else filled]
            elif name in ("visible", "blocked", "bias", "block_mask"):
                value = value[own] if value.ndim == 4 and len(value) > 1 else value
                if name != "block_mask":
                    value = np.atleast_2d(value)[..., :live, :filled]
                rules[name] = value
        k, v = self.k[own, :, :filled], self.v[own, :, :filled]
        return Problem(self.q[own, :, :live], k, v, rules)

    def __str__(self):
        def show(value):
            large = isinstance(value, np.ndarray) and value.size > 4
            return f"{value.dtype}{list(value.shape)}" if large else repr(value)

        named = {"q": self.q, "k": self.k, "v": self.v, **self.rules}
        return ", ".join(f"{name}={show(value)}" for name, value in named.items())


def _pattern(rng, shape):
    """Booleans that broadcast to `shape`: noise, or a band with whole tiles empty or full."""
    shape = [pick(rng, extent, extent, 1) for extent in shape[:3]] + [pick(rng, *[shape[3]] * 9, 1)]
    if rng.random() < 0.5:
        mask = rng.random(shape) < pick(rng, 0.05, 0.6, 0.98)
    else:
        centre = rng.integers(0, shape[3] + 1, (*shape[:2], 1, 1)) + np.arange(shape[2])[:, None]
        mask = abs(np.arange(shape[3]) - centre) <= rng.integers(shape[3] + 1)
    while mask.ndim > 1 and len(mask) == 1 and rng.random() < 0.5:
        mask = mask[0]
    return mask


def _length_rules(rng, batch, queries, keys, ragged):
    rules = {}
    filled = np.full(batch, keys)
    if ragged or rng.random() < 0.3:
        lowest = pick(rng, 0, keys // 2, keys // 2)
        filled = rules["cache_lens"] = rng.integers(lowest, keys + 1, batch)
    if ragged or rng.random() < 0.2:
        rules["q_lens"] = np.array(
            [pick(rng, 1, queries, queries, rng.integers(queries + 1)) for _ in range(batch)]
        )
    if rng.random() < 0.25:
        rules["key_starts"] = rng.integers(0, filled // 2 + 1)
    if rng.random() < 0.25:
        rules["key_ends"] = rng.integers(filled // 2, filled + 1)
    return rules


def _position_rules(rng, batch, queries, keys):
    rules = {}
    if rng.random() < 0.15:
        ring = [np.roll(np.arange(keys), rng.integers(keys)) for _ in range(batch)]
        shuffled = rng.integers(-3, keys, (batch, keys))
        base = pick(rng, 0, 0, 1000, 2**30)
        rules["key_positions"] = pick(rng, np.array(ring), shuffled) + base
        in_order = np.tile(np.arange(keys - queries, keys), (batch, 1))
        rules["q_positions"] = pick(rng, in_order, rng.integers(0, keys, (batch, queries))) + base
    elif rng.random() < 0.25:
        offsets = rng.integers(-queries, keys + 2, batch)
        rules["q_offset"] = pick(rng, 0, int(offsets[0]), offsets)
    if rng.random() < 0.6:
        rules["causal"] = True
        if rng.random() < 0.25:
            rules["prefix_lens"] = rng.integers(0, keys // 2 + 1, batch)
    if rng.random() < 0.3:
        rules["window"] = tuple(pick(rng, None, 0, 5, *rng.integers(0, keys, 3)) for _ in "lr")
        if rng.random() < 0.4:
            rules["global_keys"] = int(rng.integers(0, keys // 4 + 2))
    if rng.random() < 0.15:
        rules["chunk"] = int(pick(rng, 1, 7, 64, *rng.integers(1, keys + 2, 3)))
    return rules


def _mask_rules(rng, shape):
    batch, heads, queries, keys = shape
    rules = {}
    if rng.random() < 0.15:
        rows, columns = rules["block_size"] = tuple(pick(rng, 1, 3, 16, 50, 128) for _ in "qk")
        blocks = (
            pick(rng, 1, batch),
            pick(rng, 1, heads),
            -(-queries // rows),
            -(-keys // columns),
        )
        rules["block_mask"] = scatter(rng, rng.random(blocks) < 0.6)
    if rng.random() < 0.2:
        rules["visible"] = scatter(rng, _pattern(rng, shape))
    if rng.random() < 0.15:
        rules["blocked"] = scatter(rng, ~_pattern(rng, shape))
    if rng.random() < 0.3:
        seen, hidden = _pattern(rng, shape), pick(rng, -np.inf, -np.inf, -10001.0)
        bias = np.where(seen, pick(rng, 0, 1) * rng.standard_normal(seen.shape), hidden)
        rules["bias"] = scatter(rng, lowtri.convert(bias, pick(rng, *FLOATS)))
        if np.isfinite(hidden):
            rules["mask_below"] = pick(rng, hidden, -100)
        if rng.random() < 0.3:
            rules["bias_scale"] = rng.uniform(-1, 1.5, heads).astype(np.float32)
    return rules


def _score_rules(rng, heads, width):
    rules = {}
    if rng.random() < 0.2:
        rules["scale"] = float(np.float32(pick(rng, 0, -1, 0.3, 1.2) * width**-0.5))
    if rng.random() < 0.2:
        rules["softcap"] = pick(rng, 0, 1.5, 30.0, 50.0)
    if rng.random() < 0.2:
        rules["alibi_slopes"] = (2 ** -rng.uniform(1, 8, heads)).astype(np.float32)
    if rng.random() < 0.2:
        rules["sinks"] = rng.normal(0, 2, heads).astype(np.float32)
    return rules


def random_problem(seed, ragged=False):
    """Any intersection of rules. A ragged problem always has q_lens and cache_lens."""
    rng = np.random.default_rng([seed, ragged])
    (fewest, most), longest, groups = pick(
        rng,
        ((1, 3), 200, (1, 2, 3, 4, 7)),
        ((1, 3), 2500, (1, 2, 4, 5)),
        ((3, 18), 200, (1, 1, 2, 9)),
        ((8, 66), 1300, (1, 2)),
        ((60, 200), 330, (1, 2, 3)),
    )
    queries, keys = int(rng.integers(fewest, most)), int(rng.integers(1, longest))
    batch, kv_heads = pick(rng, 2, 3) if ragged else pick(rng, 1, 1, 2), pick(rng, 1, 1, 2)
    heads = kv_heads * pick(rng, *groups)

    q_type = pick(rng, *FLOATS, FLOATS[0])
    k_type = pick(rng, q_type, pick(rng, *STORED))
    v_type = pick(rng, k_type, k_type, pick(rng, *STORED))
    widths = [32, 64, 96, 128]
    if not {k_type, v_type} & set(BLOCKS):
        widths += [1, 7, 17, 40, 72, 80, int(rng.integers(1, 140))]
    width = pick(rng, *widths)
    q = normal(rng, batch, heads, queries, width, dtype=q_type)
    k = normal(rng, batch, kv_heads, keys, width, dtype=k_type)
    v = normal(rng, batch, kv_heads, keys, pick(rng, width, pick(rng, *widths)), dtype=v_type)
    if rng.random() < 0.5:
        q, k, v = (scatter(rng, x) for x in (q, k, v))

    rules = _length_rules(rng, batch, queries, keys, ragged)
    rules |= _position_rules(rng, batch, queries, keys)
    rules |= _mask_rules(rng, (batch, heads, queries, keys))
    rules |= _score_rules(rng, heads, width)
    for name, dtype in (("k_descale", k_type), ("v_descale", v_type)):
        if rng.random() < (0.7 if dtype == lowtri.float8_e4m3fn else 0.05):
            rules[name] = rng.uniform(0.3, 1.2, (batch, kv_heads)).astype(np.float32)
    if rng.random() < 0.3:
        rules["precision"] = pick(rng, "fast", "f32", "half")
    return Problem(q, k, v, rules)


@functools.lru_cache(maxsize=1)
def _group(first, count, ragged):
    return {seed: random_problem(seed, ragged) for seed in range(first, first + count)}


def check_each(check, first, count, ragged=False):
    """Calls check(problem, rng) on `count` problems, and names every one that fails."""
    failures = []
    for seed, problem in _group(first, count, ragged).items():
        try:
            check(problem, np.random.default_rng(seed))
        except (AssertionError, ValueError) as error:
            failures.append(f"random_problem({seed}, {ragged}): {error}\n    {problem}")
    assert not failures, "\n".join(failures)
