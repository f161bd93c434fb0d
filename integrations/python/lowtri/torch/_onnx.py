"""The op in plain PyTorch operations, for torch.onnx.export, which cannot translate lowtri's."""

import math
from typing import Any

import torch
from torch import Tensor

_INEXPRESSIBLE = ("cu_seqlens_q", "cu_seqlens_k", "page_table", "dropout")
_Options = dict[str, Any]


def is_exporting() -> bool:
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return bool(is_traced and torch.onnx.is_in_onnx_export())


def _per_sequence(options: _Options, name: str, default: Any) -> Any:
    return options[name].long().reshape(-1, 1, 1, 1) if name in options else default


def per_head(values: Tensor) -> Tensor:
    return values.float().reshape(-1, 1, 1)


def _per_token(options: _Options, kind: str, rows: Tensor, columns: Tensor) -> tuple[Any, Any]:
    of_queries = options["q_" + kind].long().reshape(-1, 1, rows.shape[0], 1)
    return of_queries, options["key_" + kind].long().reshape(-1, 1, 1, columns.shape[0])


def _positions(options: _Options, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    if "q_positions" in options:
        return _per_token(options, "positions", rows, columns)
    aligned = columns.shape[0] - rows.shape[0]
    if "cache_lens" in options:
        live = _per_sequence(options, "q_lens", rows.shape[0])
        aligned = _per_sequence(options, "cache_lens", None) - live
    offset = _per_sequence(options, "q_offsets", options.get("q_offset", aligned))
    start = _per_sequence(options, "key_starts", 0)
    return rows + offset - start, columns - start


def _live_keys(options: _Options, columns: Tensor) -> Tensor:
    live = columns >= _per_sequence(options, "key_starts", 0)
    for name in ("key_ends", "cache_lens"):
        if name in options:
            live = live & (columns < _per_sequence(options, name, None))
    return live.reshape(-1, 1, 1, columns.shape[0])


def _listed_keys(options: _Options, columns: Tensor, heads: int) -> Tensor:
    places = options["key_indices"].long() + 1  # padding goes to a place that no column reads
    places = places[(None,) * (4 - places.ndim)]
    listed = torch.zeros(*places.shape[:3], columns.shape[0] + 1).scatter(3, places, 1.0)
    listed = listed.index_select(3, columns // options.get("index_block", 1) + 1)
    return for_each_head(listed, None, heads) > 0


def _visible(options: _Options, rows: Tensor, columns: Tensor, p: Tensor, j: Tensor) -> Tensor:
    seen = _live_keys(options, columns)
    if "q_lens" in options:
        seen = seen & (rows < _per_sequence(options, "q_lens", None))
    if options.get("causal"):
        seen = seen & ((j <= p) | ((j >= 0) & (j < _per_sequence(options, "prefix_lens", 0))))
    for name, distance in (("window_left", p - j), ("window_right", j - p)):
        if name in options:
            is_global = (j >= 0) & (j < options.get("global_keys", 0))
            seen = seen & ((distance <= options[name]) | is_global)
    if "chunk" in options:
        seen = seen & (p // options["chunk"] == j // options["chunk"])
    if "q_segments" in options:
        seen = seen & torch.eq(*_per_token(options, "segments", rows, columns))
    if "block_mask" in options:
        blocks = options["block_mask"].bool()
        blocks = blocks[(None,) * (4 - blocks.ndim)]
        for axis, tokens, size in zip(
            (2, 3), (rows[:, 0], columns), options["block_size"], strict=True
        ):
            # The remainder is zero along an axis that broadcasts.
            blocks = blocks.index_select(axis, tokens // size % blocks.shape[axis])
        seen = seen & blocks
    if "visible" in options:
        seen = seen & options["visible"].bool()
    if "blocked" in options:
        seen = seen & ~options["blocked"].bool()
    if "bias" in options:
        seen = seen & ~(options["bias"] <= options.get("mask_below", -math.inf))
    return seen


def for_each_head(stored: Tensor, descale: Tensor | None, heads: int) -> Tensor:
    values = (
        stored.float() if descale is None else stored.float() * descale.float()[..., None, None]
    )
    return values.index_select(1, torch.arange(heads) * values.shape[1] // heads)


def capped_products(q: Tensor, k: Tensor, options: _Options) -> Tensor:
    keys = for_each_head(k, options.get("k_descale"), q.shape[1])
    score: Tensor = q.float() @ keys.transpose(2, 3) * options.get("scale", q.shape[3] ** -0.5)
    return cap * torch.tanh(score / cap) if (cap := options.get("softcap")) else score


def _scores(q: Tensor, k: Tensor, options: _Options, distance: Tensor) -> Tensor:
    score = capped_products(q, k, options)
    if "bias" in options:
        largest = torch.finfo(torch.float32).max
        bias = options["bias"].float().clamp(-largest, largest)
        score = score + (
            bias * per_head(options["bias_scale"]) if "bias_scale" in options else bias
        )
    if "alibi_slopes" in options:
        score = score - per_head(options["alibi_slopes"]) * distance.abs().float()
    return score


def written_out(q: Tensor, k: Tensor, v: Tensor, options: _Options) -> tuple[Tensor, Tensor]:
    """The output in float32 and the LSE, from the arguments of the op."""
    for name in _INEXPRESSIBLE:
        if isinstance(options.get(name), Tensor) or options.get(name):
            raise ValueError(f"{name} is set, but such a call cannot be exported to ONNX")
    options = {name: value for name, value in options.items() if value is not None}
    if (mask := options.get("attn_mask")) is not None:
        options["visible" if mask.dtype == torch.bool else "bias"] = mask
    rows, columns = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    p, j = _positions(options, rows, columns)
    seen = _visible(options, rows, columns, p, j)
    if "key_indices" in options:
        seen = seen & _listed_keys(options, columns, q.shape[1])
    score = torch.where(seen, _scores(q, k, options, p - j), -math.inf)

    sinks = per_head(options["sinks"]) if "sinks" in options else torch.tensor(-math.inf)
    top = torch.maximum(score.amax(3, keepdim=True), sinks)
    top = torch.where(top == -math.inf, 0.0, top)
    terms = (score - top).exp()
    total = terms.sum(3, keepdim=True) + (sinks - top).exp()
    values = for_each_head(v, options.get("v_descale"), q.shape[1])
    values = torch.where(_live_keys(options, columns).transpose(2, 3), values, 0.0)
    return terms @ values / total.clamp(min=1), (top + total.log())[..., 0]
