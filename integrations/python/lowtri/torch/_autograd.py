"""The derivatives of torch.ops.lowtri. Left to itself, PyTorch would take them to be zero."""

from typing import Any

import torch
from torch import Tensor

from lowtri import _context
from lowtri import _torch_internals as internals
from lowtri._backward import Gradients
from lowtri._tensors import refuse_derivatives, refuse_tangent
from lowtri.torch import _second_order
from lowtri.torch._recomputation import first_context
from lowtri.torch._routing import FLOATS, learns
from lowtri.torch._snapshots import fit_to_save, snapshot

DIFFERENTIABLE = Gradients._fields


class _Attention(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Takes the op's other arguments, then the differentiable ones."""

    @staticmethod
    def forward(ctx: Any, options: dict[str, Any], *inputs: Any) -> tuple[Tensor, Tensor]:
        q, k, v, bias, sinks = inputs
        out, lse = torch.ops.lowtri.attention_with_lse(q, k, v, bias=bias, sinks=sinks, **options)
        # Saved, a mask that changes before the backward pass is an error and not a wrong gradient.
        ctx.tensor_names = [name for name, value in options.items() if isinstance(value, Tensor)]
        ctx.options = {name: options[name] for name in options if name not in ctx.tensor_names}
        ctx.save_for_backward(out, lse, *inputs, *(options[name] for name in ctx.tensor_names))
        ctx.context = _context.current()
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        out, lse, q, k, v, bias, sinks, *others = ctx.saved_tensors
        options = ctx.options | dict(zip(ctx.tensor_names, others, strict=True))
        wanted = list(ctx.needs_input_grad[1:])
        if d_out is None:
            d_out = torch.zeros_like(out)
        if torch.is_grad_enabled():  # create_graph=True
            inputs = q, k, v, bias, sinks
            found = _second_order.gradients(inputs, wanted, lse, d_out, d_lse, options)
        else:
            with _context.Pinned(ctx.context):
                found = torch.ops.lowtri.attention_backward(
                    q, k, v, out, lse, d_out, d_lse, wanted, bias=bias, sinks=sinks, **options
                )
        remaining = iter(found)
        return None, *(next(remaining) if is_wanted else None for is_wanted in wanted)


def _learns(name: str, value: Any) -> bool:
    """Whether an argument needs a gradient. Raises for a derivative that lowtri does not give."""
    if not isinstance(value, Tensor):
        return False
    transformed = internals.is_wrapped(value)
    if transformed or internals.is_transformed():
        refuse_derivatives(name, value, "lowtri has no rule for torch.func: use torch.autograd")
    elif name not in (*DIFFERENTIABLE, "attn_mask"):
        refuse_derivatives(name, value, f"lowtri differentiates only {', '.join(DIFFERENTIABLE)}")
    else:
        refuse_tangent(name, value)
    return learns(value)


def with_gradients(
    op: Any, return_lse: bool, keys: Any, q: Tensor, k: Tensor, v: Tensor, **options: Any
) -> Any:
    named = {"q": q, "k": k, "v": v} | options
    learners = [name for name, value in named.items() if _learns(name, value)]
    if not learners:
        return internals.below_autograd(op, keys, q, k, v, **options)
    if options.get("page_table") is not None or k.dtype not in FLOATS or v.dtype not in FLOATS:
        raise ValueError(
            f"{learners[0]} requires grad, but there is no gradient through a paged or fp8 cache"
        )
    if (mask := options.get("attn_mask")) is not None and mask.dtype == torch.bool:
        options["attn_mask"] = snapshot(mask)  # as mask_rules() does in eager code
    q, k, v = map(fit_to_save, (q, k, v))
    options = {name: fit_to_save(value) for name, value in options.items()}
    bias = options.pop("bias", None)
    if "attn_mask" in learners:
        if bias is not None:
            raise ValueError("attn_mask requires grad, so it cannot go with bias: add the two")
        bias = options.pop("attn_mask")
    with first_context():
        out, lse = _Attention.apply(options, q, k, v, bias, options.pop("sinks", None))
    return (out, lse) if return_lse else out


def without_derivatives(op: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
    for value in (*arguments, *options.values()):
        if isinstance(value, Tensor):
            refuse_derivatives("an input", value, "the backward op has no derivative of its own")
    return internals.below_autograd(op, keys, *arguments, **options)
