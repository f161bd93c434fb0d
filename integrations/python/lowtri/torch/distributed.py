"""Context-parallel attention: each rank of a torch.distributed group holds part of the keys."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import lowtri
from lowtri._tensors import as_array, uncompiled

__all__ = ["attention", "prefill", "shard"]

# These would count a rank's own columns, which mean nothing to the other ranks.
_COLUMN_RULES = {"cu_seqlens_q", "cu_seqlens_k", "q_offset", "out", "return_lse"}
_COLUMN_RULES |= {"dropout", "dropout_seed", "reproducible"}


def shard(tokens: int, rank: int, ranks: int) -> Tensor:
    """The positions, out of `tokens`, that a rank should hold.

    Under a causal mask early keys are seen by every query and late ones by few, so each rank gets
    one early span and the late span that mirrors it.
    """
    if not 0 <= rank < ranks:
        raise ValueError(f"rank is {rank}, outside 0 to {ranks - 1}")
    spans = torch.arange(tokens, dtype=torch.int32).tensor_split(2 * ranks)
    return torch.cat([spans[rank], spans[-1 - rank]])


@uncompiled
def _check_tensors(**arguments: Any) -> None:
    """Before any exchange: it would strip q of its derivatives, and leave other ranks waiting."""
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            as_array(name, value)


def _partial(q: Tensor, k: Tensor, v: Tensor, rules: dict[str, Any]) -> Tensor:
    """Attention over this rank's keys: [queries, batch, heads, value_width + 1], the LSE last."""
    if refused := sorted(_COLUMN_RULES & rules.keys()):
        raise TypeError(f"{refused[0]} has no meaning across ranks")
    batch, heads, queries, _ = q.shape
    message = q.new_empty(queries, batch, heads, v.shape[3] + 1, dtype=torch.float32)
    rows = message.permute(1, 2, 0, 3)
    _, rows[..., -1] = lowtri.attention(q, k, v, out=rows[..., :-1], return_lse=True, **rules)
    return message


def _merge(messages: Tensor, q: Tensor, sinks: Tensor | None) -> Tensor:
    """Joins one message from each rank, in rank order, so that every rank gets the same bits."""
    parts = [(rows[..., :-1], rows[..., -1]) for rows in messages.permute(0, 2, 3, 1, 4)]
    return lowtri.merge(parts, sinks=sinks, out=q.new_empty(parts[0][0].shape))


def prefill(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tokens: int,
    *,
    sinks: Tensor | None = None,
    group: Any = None,
    **rules: Any,
) -> Tensor:
    """Self-attention over `tokens` tokens, of which this rank holds those that shard() names.

    Returns the rows of this rank's queries. K and V never leave their rank.
    """
    _check_tensors(q=q, k=k, v=v, sinks=sinks, **rules)
    if rules.get("q_segments") is not None:
        raise TypeError("q_segments has no meaning in prefill, whose queries change ranks")
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    shards = [shard(tokens, each, ranks) for each in range(ranks)]
    sizes = [len(positions) for positions in shards]
    held = [sizes[rank]] * ranks
    if q.ndim != 4 or q.shape[2] != sizes[rank]:
        raise ValueError(f"q has shape {tuple(q.shape)}, but rank {rank} holds {held[0]} tokens")

    # Shards differ in length, which all_gather does not allow.
    mine = q.permute(2, 0, 1, 3)
    every_q = q.new_empty(tokens, *mine.shape[1:])
    dist.all_to_all_single(every_q, mine.repeat(ranks, 1, 1, 1), sizes, held, group)

    rules.update(q_positions=torch.cat(shards), key_positions=shards[rank])
    sent = _partial(every_q.permute(1, 2, 0, 3), k, v, rules)
    received = sent.new_empty(sum(held), *sent.shape[1:])
    dist.all_to_all_single(received, sent, held, sizes, group)
    return _merge(received.unflatten(0, (ranks, sizes[rank])), q, sinks)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    q_positions: Any,
    key_positions: Any,
    sinks: Tensor | None = None,
    group: Any = None,
    **rules: Any,
) -> Tensor:
    """Attention of queries that every rank has, as in decoding, over the keys of all ranks.

    Every rank gets the whole result. `key_positions` are those of this rank's keys.
    """
    _check_tensors(sinks=sinks)
    sent = _partial(q, k, v, rules | {"q_positions": q_positions, "key_positions": key_positions})
    received = sent.new_empty(dist.get_world_size(group), *sent.shape)
    dist.all_gather(list(received), sent, group)
    return _merge(received, q, sinks)
