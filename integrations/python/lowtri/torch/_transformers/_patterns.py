"""lowtri's rules for those of transformers' mask functions whose meaning is certain."""

import functools
from typing import Any, TypeAlias

import torch
from torch import Tensor
from transformers import masking_utils

from lowtri._tensors import watch_test
from lowtri.torch._transformers import _symbols
from lowtri.torch._transformers._internals import prepare_padding_mask

# Keyword arguments of lowtri.attention.
Rules: TypeAlias = dict[str, Any]

# Any other argument may bear on the mask, in a way that only transformers knows.
_KNOWN_ARGUMENTS = frozenset(
    {"batch_size", "q_length", "kv_length", "q_offset", "kv_offset", "dtype", "device"}
    | {"mask_function", "attention_mask", "local_size", "use_vmap"}
    | {"allow_is_causal_skip", "allow_is_bidirectional_skip"}
)
_is_watched = watch_test()


def _segment_span(rules: Rules) -> tuple[Tensor, Tensor]:
    """For each query, where the keys of its segment start and end."""
    segments = rules["key_segments"], rules["q_segments"]
    return torch.searchsorted(*segments), torch.searchsorted(*segments, right=True)


def _segment_rules(equal: _symbols.Distance, batch: int) -> Rules | None:
    """Packed documents, or chunks. Each segment's keys must lie side by side."""
    keys, queries = (each.values().expand(batch, -1) for each in equal.key_and_query())
    if (keys.diff() < 0).any() or max(keys.abs().max(), queries.abs().max()) >= 2**31:
        return None
    return {"q_segments": queries.int().contiguous(), "key_segments": keys.int().contiguous()}


def _excess(distance: _symbols.Distance, rules: Rules) -> int | None:
    """How much further a key's term is from its query's than their indices are, if always alike.

    It need be so only within a segment: the position_ids of packed documents each start anew.
    """
    key, query = distance.key_and_query()
    if key.table is None and query.table is None:
        return key.shift - query.shift
    if "key_segments" not in rules:
        return None
    of_keys, of_queries = (each.values() - each.indices() for each in (key, query))
    of_keys = of_keys.expand_as(rules["key_segments"])
    if ((of_keys.diff() != 0) & (rules["key_segments"].diff() == 0)).any():
        return None
    start, end = _segment_span(rules)
    excess = (of_keys.gather(1, (end - 1).clamp(min=0)) - of_queries)[end > start].unique()
    return int(excess) if len(excess) == 1 else None


def _read_rules(
    function: Any, batch: int, queries: range, keys: range, device: Any
) -> Rules | None:
    condition = _symbols.read(function, batch, queries, keys, device)
    if condition is None or len(condition.equal) > 1:
        return None
    rules = _segment_rules(condition.equal[0], batch) if condition.equal else {}
    if rules is None:
        return None
    behind, ahead = [], []
    for distance in condition.ordered:
        if (excess := _excess(distance, rules)) is None:
            return None
        if distance.plus.axis.name == "key":
            ahead.append(-excess)
        else:
            behind.append(excess)
    if not all(0 <= each < 2**31 for each in behind + ahead):
        return None
    left, right = min(behind, default=None), min(ahead, default=None)
    if right == 0:
        rules["causal"], right = True, None
    if left is not None or right is not None:
        rules["window"] = left, right
    return rules


def _spans(rules: Rules, columns: Tensor, rows: Any, keys: int) -> tuple[Tensor, Tensor]:
    """Where the keys that some rows may see start and end. `columns` line up with those rows."""
    left, right = rules.get("window", (None, None))
    right = 0 if "causal" in rules else right
    start = torch.zeros_like(columns) if left is None else columns - left
    end = torch.full_like(columns, keys) if right is None else columns + (right + 1)
    if "key_segments" not in rules:
        return start, end
    first, last = _segment_span(rules)
    return torch.maximum(start, first[:, rows]), torch.minimum(end, last[:, rows])


def _function_rules(
    function: Any, batch: int, queries: range, keys: range, device: Any
) -> Rules | None:
    """Symbols answer for every pair. Whole rows confirm that real indices are treated alike."""
    rules = _read_rules(function, batch, queries, keys, device)
    if rules is None or _is_watched():  # a tracer's tensors have no values to compare
        return rules
    rows = sorted({0, len(queries) // 2, len(queries) - 1})
    query = torch.tensor([[queries[row] for row in rows]], device=device)
    key = torch.arange(keys.start, keys.stop, device=device).view(1, 1, 1, -1)
    sequence = torch.arange(batch, device=device).view(-1, 1, 1, 1)
    spans = _spans(rules, query - keys.start, rows, len(keys))
    start, end = (each[:, None, :, None] + keys.start for each in spans)
    seen = function(sequence, sequence[:1], query[:, None, :, None], key)
    return rules if (seen == ((start <= key) & (key < end))).all() else None


@functools.lru_cache(8)
def _rules_at_any_length(function: Any) -> Rules | None:
    rules = _function_rules(function, 1, range(8), range(8), "cpu")
    return rules if rules in ({}, {"causal": True}) else None


def _is_only(causal: bool, function: Any) -> bool:
    """Whether a function is just causal, or else hides nothing."""
    return _rules_at_any_length(function) == ({"causal": True} if causal else {})


# The compiler runs this as it traces, and does not look inside.
torch.compiler.assume_constant_result(_is_only)


def _position_rules(arguments: dict[str, Any]) -> Rules | None:
    function = arguments["mask_function"]
    q_offset, kv_offset = arguments.get("q_offset", 0), arguments.get("kv_offset", 0)
    if isinstance(q_offset, Tensor) or isinstance(kv_offset, Tensor):
        return None
    rules: Rules | None = None
    if function is masking_utils.causal_mask_function and _is_only(True, function):
        rules = {"causal": True}
    elif function is masking_utils.bidirectional_mask_function and _is_only(False, function):
        rules = {}
    elif not torch.compiler.is_compiling():  # the compiler can pass on no closure
        queries = range(q_offset, q_offset + arguments["q_length"])
        keys = range(kv_offset, kv_offset + arguments["kv_length"])
        batch, device = arguments["batch_size"], arguments.get("device", "cpu")
        rules = _function_rules(function, batch, queries, keys, device)
    if rules:
        rules["q_offset"] = q_offset - kv_offset
    return rules


def _blind_rows(rules: Rules, real: Tensor, queries: int) -> Tensor:
    """The rows with no real key in the span of columns that their position allows."""
    batch, keys = real.shape
    columns = torch.arange(queries, device=real.device).expand(batch, -1) + rules.get("q_offset", 0)
    start, end = _spans(rules, columns, slice(None), keys)
    real_before = torch.nn.functional.pad(real.cumsum(1), (1, 0))
    at_start, at_end = (real_before.gather(1, edge.clamp(0, keys)) for edge in (start, end))
    return (at_end <= at_start)[:, None, :, None]


def pattern_rules(arguments: dict[str, Any]) -> tuple[Rules, Tensor | None] | None:
    """The rules for a mask function's arguments, and the rows that see nothing under them."""
    batch, queries, keys = arguments["batch_size"], arguments["q_length"], arguments["kv_length"]
    if any(arguments[name] is not None for name in arguments.keys() - _KNOWN_ARGUMENTS):
        return None
    if not (batch and queries and keys) or (rules := _position_rules(arguments)) is None:
        return None
    compiling, first = torch.compiler.is_compiling(), arguments.get("kv_offset", 0)

    real = prepare_padding_mask(arguments.get("attention_mask"), keys, first)
    if real is not None:
        if real.ndim != 2 or len(real) != batch or real.dtype != torch.bool:
            return None
        real = real[:, first : first + keys]
    if real is None or (not compiling and real.all()):
        if not rules or ("key_segments" not in rules and 0 <= rules["q_offset"] <= keys - queries):
            return rules, None  # each row sees its own column
        real = torch.ones(batch, keys, dtype=torch.bool, device=arguments.get("device"))
    else:
        rules["visible"] = real[:, None, None]
    return rules, _blind_rows(rules, real, queries)
