"""What lowtri makes of the keyword arguments that reach an attention function."""

from typing import Any

import torch

from lowtri.torch._transformers import _source
from lowtri.torch._transformers._internals import implementation_of
from lowtri.torch._transformers._mask import Mask
from lowtri.torch._transformers._stand_in import intact_source

# These are for other parts of the model, or restate another argument, even where a layer names
# them itself. One that the layer's eager function reads is still refused, by its trial.
_HARMLESS = frozenset(
    {
        "cache_position",
        "decoder_position_ids",
        "deterministic",
        "image_sizes",
        "labels",
        "logits_to_keep",
        "max_length_k",
        "max_length_q",
        "max_seqlen",
        "mm_token_type_ids",
        "num_items_in_batch",
        "output_attention_mask",
        "output_hidden_states",
        "output_router_logits",
        "position_ids",
        "return_dict",
        "second_per_grid_ts",
        "seq_idx",
        "token_type_ids",
        "use_cache",
    }
)

# For kernels that take no mask, these restate what the mask says.
_IN_THE_MASK = frozenset({"sliding_window", "indices", "cu_seq_lens_q", "cu_seq_lens_k"})


def refusal(module: Any, cause: str) -> ValueError:
    return ValueError(
        f'attn_implementation="lowtri" cannot serve {type(module).__name__}: {cause}. '
        'Use attn_implementation="eager".'
    )


def _gets_what_eager_gets(layer_class: Any) -> bool:
    return _source.gets_what_eager_gets(layer_class)


def _merely_passes_through(layer_class: Any, name: str) -> bool:
    return _source.merely_passes_through(layer_class, name)


# The compiler runs these as it traces, and does not look inside.
torch.compiler.assume_constant_result(_gets_what_eager_gets)
torch.compiler.assume_constant_result(_merely_passes_through)


def _may_say(mask: Any, name: str) -> bool:
    """False if the mask is known not to hold what this argument describes."""
    source = intact_source(mask, Mask)
    if source is None:
        return mask is not None
    rule = "window" if name == "sliding_window" else "key_segments"
    return source.arguments is None or (name != "indices" and rule in source.rules)


def check_others(module: Any, others: dict[str, Any], mask: Any) -> None:
    """Refuses any argument that might change the result."""
    for name, value in others.items():
        if value is None or name in _HARMLESS or _merely_passes_through(type(module), name):
            continue
        if name not in _IN_THE_MASK:
            raise refusal(module, f"it passes `{name}`, which lowtri does not know")
        # Some models put it in the mask for eager only, and leave it to any other kernel.
        if not (_may_say(mask, name) or _gets_what_eager_gets(type(module))):
            raise refusal(module, f"it passes `{name}` with no mask that says the same")


def is_causal_without_mask(module: Any, is_causal: bool | None) -> bool:
    """To eager, no mask hides nothing. An argument can say otherwise, but never an attribute."""
    if is_causal is None and getattr(module, "is_causal", False):
        # Under another name, lowtri's mask function has not run, and None says nothing.
        name = implementation_of(module, "lowtri")
        if name != "lowtri" or not _gets_what_eager_gets(type(module)):
            raise refusal(module, "it is marked causal, but passes neither a mask nor `is_causal`")
    return bool(is_causal)
