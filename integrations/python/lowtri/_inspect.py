"""What a call would do: its attention weights, and the pairs and tiles that it computes."""

from typing import Any, NamedTuple, cast

import numpy as np

from lowtri import _context, _native
from lowtri._conversions import empty_like, int32s
from lowtri._rules import Data, Rules, Unpack, Values
from lowtri._tensors import uncompiled


class _Totals(NamedTuple):
    allowed_pairs: int
    forbidden_pairs: int
    computed_pairs: int  # those that may have weight, and the others that share their tiles
    computed_tiles: int
    skipped_tiles: int


class Counts(_Totals):
    """What count() returns: totals over all sequences and heads.

    A pair is one query and one key. The computed pairs include hidden ones that share a tile with
    visible ones. The shared pairs are computed ones whose keys are read once for several sequences.
    """

    shared_pairs: int = 0


@uncompiled
def count(q: Any, k: Any, v: Any = None, **rules: Unpack[Rules]) -> Counts:
    """Counts what attention(q, k, v, **rules) would compute. Only a bias makes it read q and k."""
    *totals, shared_pairs = _native.count(_context.current(), q, k, k if v is None else v, rules)
    counts = Counts(*totals)
    counts.shared_pairs = shared_pairs
    return counts


@uncompiled
def weights(q: Data, k: Any, *, rows: Values = None, **rules: Unpack[Rules]) -> Data:
    """The float32 attention weights. Hidden keys get exactly zero.

    Args:
        rows: (sequence, head, query) triples, for a result of [len(rows), keys]. By default every
            row is computed, as [batch, heads, queries, keys]. Packed queries need `rows`; queries
            and keys then count from the start of their own sequence.
    """
    batch, heads, _, queries, keys = _native.sizes(q, k, k, rules, False)
    if rows is not None:
        chosen = int32s("rows", rows)
        if chosen.shape != (0,) and chosen.shape[1:] != (3,):
            raise ValueError(f"rows has shape {chosen.shape}, not (sequence, head, query) triples")
        shape: tuple[int, ...] = (len(chosen),)
    elif rules.get("cu_seqlens_q") is not None:
        raise ValueError("rows must be given with cu_seqlens_q")
    else:
        shape = (batch, heads, queries)
        chosen = np.indices(shape).reshape(3, -1).T
    result = empty_like(q, (*shape, keys))
    triples = np.ascontiguousarray(chosen, np.int64).reshape(-1, 3)
    _native.weights(_context.current(), q, k, k, rules, triples, result)
    return cast(Data, result)
