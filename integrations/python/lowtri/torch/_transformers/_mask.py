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
    """

    def __init__(self, arguments: dict[str, Any], rules: Rules, blind: Tensor | None) -> None:
        shape = (arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"])
        super().__init__(
            shape, arguments.get("dtype", torch.float32), arguments.get("device", "cpu")
        )
        self.arguments, self.rules, self.blind = arguments, rules, blind

    def fits(self, query_shape: Any, key_shape: Any) -> bool:
        return self.shape == (query_shape[0], 1, query_shape[2], key_shape[2])

    def _additive(self, visible: Any) -> Tensor:
        zero = torch.zeros((), dtype=self.dtype, device=self.device)
        return torch.where(visible, zero, torch.finfo(self.dtype).min)

    def _write_out(self) -> Tensor:
        structured = "mask_function" in self.arguments
        return self._additive(_visible(self.arguments) if structured else self.rules["visible"])

    def _cut(self, rows: slice) -> "Mask":
        rules = dict(self.rules)
        if "q_offset" in rules:
            rules["q_offset"] += rows.start
        if "q_segments" in rules:
            rules["q_segments"] = rules["q_segments"][:, rows]
        if "visible" in rules and rules["visible"].shape[2] > 1:
            rules["visible"] = rules["visible"][:, :, rows]
        blind = None if self.blind is None else self.blind[:, :, rows]
        return Mask(self.arguments | {"q_length": rows.stop - rows.start}, rules, blind)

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
    exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)
    return bool(exporting() or torch.jit.is_tracing())


def _eager_has_none(arguments: dict[str, Any]) -> bool:
    if not arguments.get("allow_is_bidirectional_skip"):
        return False
    keys, real = arguments["kv_length"], arguments.get("attention_mask")
    real = masking_utils.prepare_padding_mask(real, keys, arguments.get("kv_offset", 0))
    skips = masking_utils._ignore_bidirectional_mask_sdpa(real, keys, arguments.get("local_size"))
    return bool(skips)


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
        arguments |= {name: int(arguments.get(name, 0)) for name in ("q_offset", "kv_offset")}

    if (known := pattern_rules(arguments)) is not None:
        return stand_in(Mask(arguments, *known))
    visible = _visible(arguments)
    del arguments["mask_function"]
    blind = ~visible.any(3, keepdim=True)
    if not torch.compiler.is_compiling() and not blind.any():
        blind = None
    return stand_in(Mask(arguments, {"visible": visible}, blind))
