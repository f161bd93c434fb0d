"""lowtri's rules for those of transformers' mask functions whose meaning is certain."""

from typing import Any, TypeAlias

import torch
from torch import Tensor
from transformers import masking_utils

# Keyword arguments of lowtri.attention.
Rules: TypeAlias = dict[str, Any]

# A mask function is a closure. Its code says what kind it is, and its cells hold the parameters.
_INTERSECTION = masking_utils.and_masks().__code__
_KINDS = {
    masking_utils.causal_mask_function.__code__: "causal",
    masking_utils.bidirectional_mask_function.__code__: "everything",
    masking_utils.sliding_window_overlay(1).__code__: "behind",
    masking_utils.sliding_window_bidirectional_overlay(1).__code__: "around",
    masking_utils.chunked_overlay(1, None).__code__: "chunk",
    masking_utils.packed_sequence_mask_function(None).__code__: "packed",
}
if _remap := getattr(masking_utils, "remap_positions_for_packed_sequence", None):
    _KINDS[_remap(None, None).__code__] = "remapped"


def _factors(function: Any) -> list[tuple[str | None, dict[str, Any]]]:
    """The kind and the parameters of each mask that `function` intersects."""
    if function is masking_utils.causal_mask_function:
        return [("causal", {})]
    if function is masking_utils.bidirectional_mask_function:
        return [("everything", {})]
    if torch.compiler.is_compiling() or not hasattr(function, "__closure__"):
        return [(None, {})]
    code, cells = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
    captured = dict(zip(code.co_freevars, cells, strict=True))
    if code is _INTERSECTION:
        return [factor for each in captured["mask_functions"] for factor in _factors(each)]
    inner = _factors(captured["mask_function"]) if _KINDS.get(code) == "remapped" else []
    return [(_KINDS.get(code), captured), *inner]


def _segment_rules(
    factors: list[tuple[str | None, dict[str, Any]]], arguments: Any
) -> Rules | None:
    """Packed documents. Within one, position_ids are as far apart as the columns are."""
    kinds = [kind for kind, _ in factors]
    if "packed" not in kinds:
        return None if "remapped" in kinds else {}
    documents = factors[-1][1].get("packed_sequence_mask")
    shape = arguments["batch_size"], arguments["kv_length"]
    shifted = arguments.get("q_offset") or arguments.get("kv_offset")
    # With neither padding nor a cache, each row sees at least itself.
    whole = arguments["q_length"] == shape[1] and arguments.get("attention_mask") is None
    if documents is None or documents.shape != shape or kinds.count("packed") > 1:
        return None
    if shifted or not whole or "chunk" in kinds:
        return None
    for positions in (each["position_ids"] for kind, each in factors if kind == "remapped"):
        if not torch.equal(documents.diff(), (positions.diff() != 1).to(documents.dtype)):
            return None
    return dict.fromkeys(("q_segments", "key_segments"), documents.int())


def _position_rules(arguments: dict[str, Any]) -> Rules | None:
    q_offset, kv_offset = arguments.get("q_offset", 0), arguments.get("kv_offset", 0)
    if isinstance(q_offset, Tensor) or isinstance(kv_offset, Tensor):
        return None
    factors = _factors(arguments["mask_function"])
    if (rules := _segment_rules(factors, arguments)) is None:
        return None
    for kind, captured in factors:
        size = captured.get("sliding_window", captured.get("chunk_size", 1))
        if kind is None or type(size) is not int or size < 1:
            return None
        if kind == "causal":
            rules["causal"] = True
        elif kind in ("everything", "packed", "remapped"):
            continue
        elif "window" in rules or "chunk" in rules:
            return None
        elif kind == "chunk":
            first = captured["left_padding"][:, None]
            rules["chunk"] = size
            for name, length, offset in (("q", "q", q_offset), ("key", "kv", kv_offset)):
                columns = torch.arange(arguments[f"{length}_length"], device=first.device)
                rules[f"{name}_positions"] = (columns + offset - first).int()
        else:
            rules["window"] = (size - 1, None) if kind == "behind" else (size, size)
    if rules:
        rules["q_offset"] = q_offset - kv_offset
    return rules


def _padding_rules(real: Tensor) -> Rules:
    """Lengths, where the real keys of each sequence lie side by side."""
    if not torch.compiler.is_compiling():
        starts = real.byte().argmax(1)
        ends = starts + real.sum(1)
        columns = torch.arange(real.shape[1], device=real.device)
        if torch.equal(real, (columns >= starts[:, None]) & (columns < ends[:, None])):
            return {"key_starts": starts.int(), "key_ends": ends.int()}
    return {"visible": real[:, None, None]}


def _blind_rows(rules: Rules, real: Tensor, queries: int) -> Tensor:
    """The rows with no real key in the span of columns that their position allows."""
    batch, keys = real.shape
    column = torch.arange(queries, device=real.device).expand(batch, -1) + rules.get("q_offset", 0)
    left, right = rules.get("window", (None, None))
    start = torch.zeros_like(column) if left is None else column - left
    end = torch.full_like(column, keys) if right is None else column + right + 1
    if "chunk" in rules:
        start = column - rules["q_positions"] % rules["chunk"]
        end = start + rules["chunk"]
    if "causal" in rules:
        end = torch.minimum(end, column + 1)
    real_before = torch.nn.functional.pad(real.cumsum(1), (1, 0))
    at_start, at_end = (real_before.gather(1, edge.clamp(0, keys)) for edge in (start, end))
    return (at_end <= at_start)[:, None, :, None]


def pattern_rules(arguments: dict[str, Any]) -> tuple[Rules, Tensor | None] | None:
    """The rules for a mask function's arguments, and the rows that see nothing under them."""
    batch, queries, keys = arguments["batch_size"], arguments["q_length"], arguments["kv_length"]
    rules = _position_rules(arguments)
    if rules is None or not keys:
        return None
    compiling, first = torch.compiler.is_compiling(), arguments.get("kv_offset", 0)

    real = masking_utils.prepare_padding_mask(arguments.get("attention_mask"), keys, first)
    if real is not None:
        if real.ndim != 2 or len(real) != batch or real.dtype != torch.bool:
            return None
        real = real[:, first : first + keys]
    if real is None or (not compiling and real.all()):
        if not rules or 0 <= rules["q_offset"] <= keys - queries:  # each row sees its own column
            return rules, None
        real = torch.ones(batch, keys, dtype=torch.bool, device=arguments.get("device"))
    else:
        rules |= _padding_rules(real)
    blind = _blind_rows(rules, real, queries)
    return rules, blind if compiling or blind.any() else None
