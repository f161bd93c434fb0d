"""attn_implementation="lowtri": an attention function, and the mask function that feeds it."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import AttentionInterface, masking_utils
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from lowtri.torch._op import autocast, serves


class CausalMask(Tensor):  # type: ignore[misc, unused-ignore]
    """A boolean mask that is held as lowtri's rules, in memory linear in the length.

    Some models slice or edit their mask on its way to attention. The first operation on this one
    writes it out, and from then on the dense form is what counts.
    """

    rules: dict[str, Any] | None
    dense: Callable[[], Tensor]

    __torch_function__: Any = torch._C._disabled_torch_function_impl

    @staticmethod
    def create(
        shape: tuple[int, ...], rules: dict[str, Any], dense: Callable[[], Tensor]
    ) -> Tensor:
        mask: CausalMask = Tensor._make_wrapper_subclass(CausalMask, shape, dtype=torch.bool)
        mask.rules, mask.dense = rules, functools.cache(lambda: dense().contiguous())
        return mask

    def written_out(self) -> Tensor:
        self.rules = None
        return self.dense()

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, cls.written_out, (args, kwargs or {}))
        return op(*args, **kwargs)


def _causal_rules(mask_function: Any, window: int | None) -> dict[str, Any] | None:
    """lowtri's rules for a mask function, if it is certainly causal, or causal in a window."""
    if mask_function is masking_utils.causal_mask_function:
        return {"causal": True}
    if window and _same_closure(
        mask_function, masking_utils.sliding_window_causal_mask_function(window)
    ):
        return {"causal": True, "window_left": window - 1}
    return None


def _same_closure(one: Any, other: Any) -> bool:
    """Whether two functions are the same code over the same captured values."""
    if inspect.isfunction(one) and inspect.isfunction(other):
        captured = [tuple(cell.cell_contents for cell in f.__closure__ or ()) for f in (one, other)]
        return one.__code__ is other.__code__ and _same_closure(*captured)
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_same_closure, one, other))
    return type(one) is type(other) is int and one == other


def _has_its_own_attention(config_module: str) -> bool:
    """Whether the model beside this configuration ignores the registered attention functions."""
    prefix = config_module.rpartition(".")[0] + ".modeling_"
    modules = [module for name, module in sys.modules.copy().items() if name.startswith(prefix)]
    return bool(modules) and not any("ALL_ATTENTION_FUNCTIONS" in vars(each) for each in modules)


_has_its_own_attention = torch.compiler.assume_constant_result(_has_its_own_attention)


def _mask(**arguments: Any) -> Tensor | None:
    """The mask that sdpa would get, kept as rules where a prefill's structure is certain."""
    # transformers lets such a model take any name. It would add this mask to its scores, and hide
    # nothing.
    config = type(arguments.get("config"))
    if _has_its_own_attention(config.__module__):
        raise ValueError(
            f"the model of {config.__name__} has attention code of its own, and cannot use "
            'attn_implementation="lowtri"'
        )

    dense: Callable[..., Any] = functools.partial(masking_utils.sdpa_mask, **arguments)
    queries, keys = arguments.get("q_length"), arguments["kv_length"]
    q_offset, kv_offset = arguments.get("q_offset"), arguments.get("kv_offset", 0)
    # A model that forbids leaving the mask out wants to read it, and a static cache, whose offset
    # is a tensor, may hand it to compiled code.
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or not arguments.get("allow_is_causal_skip")
        or torch.device(arguments.get("device", "cpu")).type != "cpu"
        or not (isinstance(q_offset, int) and isinstance(queries, int) and queries > 1)
        or q_offset + queries != kv_offset + keys
        or not (rules := _causal_rules(arguments["mask_function"], arguments.get("local_size")))
    ):
        mask: Tensor | None = dense()
        return mask

    real = masking_utils.prepare_padding_mask(arguments.get("attention_mask"), keys, kv_offset)
    if real is not None and not real.all():
        rules["visible"] = real[:, None, None, kv_offset : kv_offset + keys]
    elif queries == keys and rules.get("window_left", keys) >= keys:
        return None
    shape = (arguments["batch_size"], 1, queries, keys)
    return CausalMask.create(shape, rules, functools.partial(dense, allow_is_causal_skip=False))


def _mask_rules(mask: Tensor | None, is_causal: bool, query: Tensor, key: Tensor) -> dict[str, Any]:
    if mask is None:
        # As for sdpa: one query sees every key, and several start at the first.
        return {"causal": bool(is_causal and query.shape[2] > 1), "q_offset": 0}
    if isinstance(mask, CausalMask):
        if mask.rules is not None and mask.shape[2:] == (query.shape[2], key.shape[2]):
            return dict(mask.rules)
        mask = mask.written_out()
    # A dense mask is the whole truth, with `causal` off: an image's tokens may see ahead.
    return {"visible" if mask.dtype == torch.bool else "bias": mask}


def _unfused(
    q: Tensor, k: Tensor, v: Tensor, rules: dict[str, Any], dropout: float, **scores: Any
) -> Tensor:
    """Softcap and sinks in differentiable steps, since PyTorch's kernel has neither."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scale, softcap, sinks = scores["scale"], scores["softcap"], scores["sinks"]
    score = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    score = score.to(torch.promote_types(score.dtype, torch.float32))
    if softcap:
        score = softcap * torch.tanh(score / softcap)
    score = score + rules.get("bias", 0)
    visible = rules.get("visible")
    if rules.get("causal"):
        visible = torch.ones(score.shape[2:], dtype=torch.bool, device=q.device).tril()
    if visible is not None:
        score = score.masked_fill(~visible, torch.finfo(score.dtype).min)
    if sinks is not None:
        score = torch.cat([score, sinks.view(1, -1, 1, 1).expand(*score.shape[:3], 1)], -1)
    weights = score.softmax(-1)[..., : k.shape[2]].to(v.dtype)
    return torch.nn.functional.dropout(weights, dropout) @ v


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    bias = others.get("position_bias")
    served = serves(query, key, value, attention_mask, s_aux, bias, dropout=dropout)
    served = served and query.shape[0] >= key.shape[0]
    if not served and isinstance(attention_mask, CausalMask):
        attention_mask = attention_mask.written_out()
    if not served and not softcap and s_aux is None:
        others.update(dropout=dropout, scaling=scaling, is_causal=is_causal)
        return sdpa_attention_forward(module, query, key, value, attention_mask, **others)[0], None

    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    rules = _mask_rules(attention_mask, bool(is_causal), query, key)
    if bias is not None:
        rules["bias"] = rules["bias"] + bias if "bias" in rules else bias
    scores = {"scale": scaling, "softcap": softcap, "sinks": s_aux}
    if served:
        q, k, v = autocast(query, key, value)
        out = torch.ops.lowtri.attention(q, k, v, token_major=True, **scores, **rules)
    else:
        out = _unfused(query, key, value, rules, dropout, **scores)
    return out.transpose(1, 2).contiguous(), None


def register() -> None:
    AttentionInterface.register("lowtri", _attention)
    # Without a mask function of its own name, an implementation is given no padding at all.
    masking_utils.AttentionMaskInterface.register("lowtri", _mask)
