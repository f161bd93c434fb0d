"""lowtri.torch.attention: straight to the library when nothing is looking, and else as an op."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from lowtri import _context, _native, _tensors
from lowtri import _torch_internals as internals
from lowtri._attention import convert_and_attend
from lowtri._rules import Rules, Unpack
from lowtri.torch import _op  # noqa: F401  (it defines torch.ops.lowtri)
from lowtri.torch._op_call import as_an_op
from lowtri.torch._recomputation import first_context
from lowtri.torch._routing import learns
from lowtri.torch._snapshots import PLAIN_TENSORS
from lowtri.torch._stats import tally

_is_watched = _tensors.watch_test()


def attention(
    q: Tensor,
    k: Any,
    v: Any,
    *,
    return_lse: bool = False,
    threads: int | None = None,
    out: Tensor | None = None,
    token_major: bool = False,
    **rules: Unpack[Rules],
) -> Any:
    """lowtri.attention, with every rule, in a form that can be compiled, exported and traced.

    Autograd gets the gradients of q, k, v, bias and sinks, through the result and the LSE. Without
    a dropout_seed, dropout draws one from PyTorch's generator.

    Args:
        token_major: Lay the result out so that `result.transpose(1, 2)` is contiguous.
    """
    if "attn_mask" in rules:
        raise TypeError("unexpected keyword argument 'attn_mask': a mask is visible or bias")
    return attend(q, k, v, rules, token_major, return_lse, threads, out)


def attend(
    q: Tensor,
    k: Any,
    v: Any,
    rules: Any,
    token_major: bool,
    return_lse: bool = False,
    threads: int | None = None,
    out: Tensor | None = None,
) -> Any:
    """attention(), for callers that already hold their rules in a dict."""
    if not isinstance(q, Tensor):
        raise TypeError(f"q must be a torch tensor, not {type(q).__name__}")
    if rules.get("dropout") and rules.get("dropout_seed") is None:
        rules = {**rules, "dropout_seed": torch.randint(2**62, (), device="cpu")}
    call = q, k, v, rules, out, return_lse, threads, token_major
    if torch.compiler.is_compiling():
        return as_an_op(*call)
    if (is_profiled := internals.is_profiled()) or _native.may_repeat():
        label = torch.profiler.record_function("lowtri::attention") if is_profiled else None
        with label or nullcontext(), first_context():
            return _eagerly(call)
    return _eagerly(call)


def _eagerly(call: tuple[Any, ...]) -> Any:
    q, k, v, rules, out, return_lse, threads, token_major = call
    context = _context.current()
    result = _native.attend_directly(context, q, k, v, rules, out, return_lse, threads, token_major)
    if result is None:
        if _needs_the_op(q, k, v, rules):
            return as_an_op(*call)
        result = convert_and_attend(context, *call)
    if out is not None:
        _tensors.mark_written(out)
    tally.served += 1
    return result


def _needs_the_op(q: Tensor, k: Any, v: Any, rules: dict[str, Any]) -> bool:
    if not (isinstance(k, Tensor) and isinstance(v, Tensor)):
        return False  # no op can take a quantised cache, which NumPy holds
    if _is_watched() or q.is_meta or "attn_mask" in rules:
        return True
    return any(
        isinstance(value, Tensor) and (type(value) not in PLAIN_TENSORS or learns(value))
        for value in (q, k, v, *rules.values())
    )
