"""The keys that a model's indexer has picked for each query, as a mask that is held as rules."""

from typing import Any

import torch
from torch import Tensor

from lowtri.torch._transformers._arguments import refusal
from lowtri.torch._transformers._internals import implementation_of
from lowtri.torch._transformers._mask import Mask, has_no_values
from lowtri.torch._transformers._patterns import Rules
from lowtri.torch._transformers._stand_in import stand_in


class _Picked(Mask):
    def __init__(self, query: Tensor, keys: int, dtype: torch.dtype, rules: Rules) -> None:
        blind = (rules["key_indices"][:, :1] < 0).all(3, keepdim=True)
        shape = len(query), 1, query.shape[2], keys
        super().__init__(shape, dtype, query.device, rules, blind)
        self.heads = query.shape[1]

    def _visible(self) -> Tensor:
        picked, size = self.rules["key_indices"].long(), self.rules.get("index_block", 1)
        columns = torch.arange(self.shape[3], device=self.device)
        blocks = picked.new_zeros((*picked.shape[:3], self.shape[3] // size + 2), dtype=torch.bool)
        visible: Tensor = blocks.scatter_(3, picked + 1, True)[..., 1:]
        if "index_block" not in self.rules:
            return visible[..., :-1]
        rows = torch.arange(self.shape[2], device=self.device)[:, None]
        causal = columns <= rows + self.rules["q_offset"].view(-1, 1, 1, 1)
        visible = visible[..., columns // size] & causal & self.rules["visible"]
        return visible.repeat_interleave(self.heads // picked.shape[1], 1)


def by_indices(query: Tensor, mask: Any, indices: Any) -> Any:
    """Models write their `indices` out as eager's mask too. Any other mask stays as it is."""
    if has_no_values() or not type(mask) is type(indices) is Tensor:
        return mask
    rows = len(query), query.shape[2]
    if mask.shape[:-1] != (rows[0], 1, rows[1]) or indices.shape[:-1] != rows or not mask.is_cpu:
        return mask
    if mask.requires_grad or not mask.is_floating_point():
        return mask
    picked = indices.where((indices >= 0) & (indices < mask.shape[3]), -1).int()[:, None]
    source = _Picked(query, mask.shape[3], mask.dtype, {"key_indices": picked})
    return stand_in(source) if torch.equal(source.written_out(), mask) else mask


def pass_padding_on(layer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A hook. With `block_indices`, a layer gives no mask to any attention but eager and sdpa."""
    if implementation_of(layer) != "lowtri":
        return None
    return args, kwargs | {"tokens_before": kwargs.get("attention_mask")}


def by_blocks(module: Any, query: Tensor, key: Tensor, mask: Any, others: dict[str, Any]) -> Tensor:
    """Takes `block_indices` and what goes with it out of `others`. Such attention is causal.

    `tokens_before` counts the real tokens before each column, and starts below zero by as many
    columns as a static cache has not filled.
    """
    blocks, counts = others.pop("block_indices"), others.pop("tokens_before", None)
    columns, (batch, _, keys, _) = others.pop("cache_position", None), key.shape
    if mask is not None or columns is None or getattr(counts, "shape", ()) != (batch, keys + 1):
        raise refusal(module, "it passes `block_indices`, but not its padding and positions")
    places = (torch.arange(keys, device=key.device) - counts[:, :1]).clamp(max=keys - 1)
    rules = {"key_indices": blocks.int(), "index_block": module.indexer.block_size}
    rules |= {"causal": True, "q_offset": columns[:1].int().repeat(batch)}
    rules["visible"] = (counts.diff().gather(1, places) > 0)[:, None, None]
    return stand_in(_Picked(query, keys, query.dtype, rules))
