"""The mask function. A model gets exactly the mask that eager would, held as lowtri's rules.

Eager's is the one convention that every model is written for: None hides nothing, and anything
else is added to the scores. So no model can misread the mask, whatever it does to it.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from lowtri.torch._transformers._patterns import Rules, pattern_rules
from lowtri.torch._transformers._stand_in import Source, stand_in


def warn_of_booleans() -> None:
    warnings.warn(
        'attn_implementation="lowtri" reads a boolean mask as "sdpa" does: true where visible. '
        '"eager" adds it to the scores, and hides nothing. An additive mask means the same to all.',
        stacklevel=1,
    )


# The compiler runs this as it traces, and does not look inside.
torch.compiler.assume_constant_result(warn_of_booleans)


class Mask(Source):
    """An additive mask of [batch, 1, queries, keys], in memory linear in the length.

    `blind` marks the rows that see no key, as [batch, 1, queries, 1], or is None if none can.
    `arguments` are those of transformers' mask function, unless the rules spell the mask out.
    """

    def __init__(
        self, shape: Any, dtype: Any, device: Any, rules: Rules, blind: Any, arguments: Any = None
    ) -> None:
        super().__init__(shape, dtype, device)
        self.rules, self.arguments = rules, arguments
        self.blind = blind if blind is None or has_no_values() or blind.any() else None

    def fits(self, query_shape: Any, key_shape: Any) -> bool:
        return self.shape == (query_shape[0], 1, query_shape[2], key_shape[2])

    def usual_kind(self, query_shape: Any, key_shape: Any) -> tuple[Any, ...] | None:
        """All that a call's checks ask of it, provided that its rules alone serve that call."""
        if self.blind is not None or self._is_exposed or self._view_of is not None:
            return None
        fits = self.shape == (query_shape[0], 1, query_shape[2], key_shape[2])
        return (self.arguments is None, *self.rules) if fits else None

    def _additive(self, visible: Any) -> Tensor:
        zero = torch.zeros((), dtype=self.dtype, device=self.device)
        return torch.where(visible, zero, torch.finfo(self.dtype).min)

    def _visible(self) -> Tensor:
        return self.rules["visible"] if self.arguments is None else _visible(self.arguments)

    def _write_out(self) -> Tensor:
        return self._additive(self._visible())

    def _cut(self, rows: slice) -> "Mask":
        rules = dict(self.rules)
        if "q_offset" in rules:
            rules["q_offset"] += rows.start
        if "q_segments" in rules:
            rules["q_segments"] = rules["q_segments"][:, rows]
        if "visible" in rules and rules["visible"].shape[2] > 1:
            rules["visible"] = rules["visible"][:, :, rows]
        blind = None if self.blind is None else self.blind[:, :, rows]
        shape = *self.shape[:2], rows.stop - rows.start, self.shape[3]
        return Mask(shape, self.dtype, self.device, rules, blind, self.arguments)

    # Code written for sdpa edits a mask with booleans, and means True as visible.

    def as_booleans(self) -> Tensor:
        return self.written_out() > torch.finfo(self.dtype).min

    def assign(self, index: Any, value: Any) -> None:
        if type(value) is bool or getattr(value, "dtype", None) == torch.bool:
            warn_of_booleans()
            value = self._additive(torch.as_tensor(value, device=self.device))
        super().assign(index, value)


def _visible(arguments: dict[str, Any]) -> Tensor:
    always = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    visible: Tensor = masking_utils.sdpa_mask(**(arguments | always))
    return visible


def leaves_python() -> bool:
    """Whether the call is being recorded into a program, which can hold no stand-in or branch."""
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())


def has_no_values() -> bool:
    return torch.compiler.is_compiling() or leaves_python()


def _eager_has_none(arguments: dict[str, Any]) -> bool:
    if not arguments.get("allow_is_bidirectional_skip"):
        return False
    one_row = {"q_length": 1, "mask_function": masking_utils.causal_mask_function}
    return (
        masking_utils.sdpa_mask(**(arguments | one_row | {"allow_is_causal_skip": False})) is None
    )


def create_mask(**arguments: Any) -> Tensor | None:
    if leaves_python() or str(arguments.get("device")) == "meta":
        mask: Tensor | None = masking_utils.eager_mask(**arguments)
        return mask
    if _eager_has_none(arguments):
        return None

    # The mask may be written out after a static cache has advanced these in place.
    arguments.pop("config", None)
    arguments.setdefault("mask_function", masking_utils.causal_mask_function)
    if arguments.get("attention_mask") is not None:
        arguments["attention_mask"] = arguments["attention_mask"].clone()
    if not torch.compiler.is_compiling():
        for name in ("q_offset", "kv_offset"):
            arguments[name] = int(arguments.get(name, 0))

    shape = arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"]
    form = shape, arguments.get("dtype", torch.float32), arguments.get("device", "cpu")
    if (known := pattern_rules(arguments)) is not None:
        return stand_in(Mask(*form, *known, arguments))
    visible = _visible(arguments)
    return stand_in(Mask(*form, {"visible": visible}, ~visible.any(3, keepdim=True)))
