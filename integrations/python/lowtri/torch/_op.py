"""torch.ops.lowtri: what torch.compile, torch.export and the profiler see as one opaque call."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import lowtri
from lowtri import _context, _native
from lowtri._backward import Gradients
from lowtri._conversions import lse_shape
from lowtri._tensors import empty_output
from lowtri.torch._autograd import with_gradients, without_derivatives
from lowtri.torch._op_call import RULE_TYPES, rules_of
from lowtri.torch._recomputation import first_context
from lowtri.torch._routing import FLOATS
from lowtri.torch._stats import tally

# Saved programs name these arguments, so change none. Most are rules of lowtri.attention, and the
# other rules follow them. attn_mask is a mask of PyTorch's: visible or bias, by its type.
_FIRST_OPTIONS = (
    "Tensor? visible=None, Tensor? bias=None, "
    "Tensor? sinks=None, bool causal=False, SymInt? q_offset=None, SymInt? window_left=None, "
    "float? scale=None, float? softcap=None, bool token_major=False, "
    "SymInt? window_right=None, SymInt? global_keys=None, SymInt? chunk=None, "
    "Tensor? q_offsets=None, Tensor? cache_lens=None, Tensor? key_starts=None, "
    "Tensor? key_ends=None, Tensor? q_lens=None, Tensor? prefix_lens=None, "
    "Tensor? q_positions=None, "
    "Tensor? key_positions=None, Tensor? blocked=None, Tensor? block_mask=None, "
    "int[]? block_size=None, Tensor? bias_scale=None, float? mask_below=None, "
    "Tensor? alibi_slopes=None, Tensor? cu_seqlens_q=None, Tensor? cu_seqlens_k=None, "
    "Tensor? page_table=None, Tensor? k_descale=None, Tensor? v_descale=None, "
    "str? precision=None, int? threads=None, ScalarType? out_dtype=None, Tensor? attn_mask=None"
)
_OPTIONS = _FIRST_OPTIONS + "".join(
    f", bool {name}=False" if kind == "bool" else f", {kind}? {name}=None"
    for name, kind in RULE_TYPES.items()
    if name != "window" and f" {name}=" not in _FIRST_OPTIONS
)
# `wanted` says which of the gradients of q, k, v, bias and sinks to return.
_RESULTS = "Tensor out, Tensor lse, Tensor d_out, Tensor? d_lse, bool[] wanted"
_BACKWARD = f"(Tensor q, Tensor k, Tensor v, {_RESULTS}, *, {_OPTIONS})"


def _fake(return_lse: bool, q: Tensor, _k: Tensor, v: Tensor, **options: Any) -> Any:
    out = empty_output(q, v.shape[-1], options.get("token_major", False), options.get("out_dtype"))
    return (out, q.new_empty(lse_shape(q), dtype=torch.float32)) if return_lse else out


def _attend(return_lse: bool, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    out = empty_output(q, v.shape[-1], options.get("token_major", False), options.get("out_dtype"))
    with first_context():
        result = lowtri.attention(q, k, v, out=out, return_lse=return_lse, **rules_of(options))
    tally.served += 1
    return result


def _empty_gradients(
    q: Tensor, k: Tensor, v: Tensor, wanted: list[bool], options: dict[str, Any]
) -> Gradients:
    """Laid out like their tensors. Autograd sums those of a K or V that is broadcast."""
    bounds = options.get("cu_seqlens_q")
    sequences = q.shape[0] if bounds is None else bounds.shape[0] - 1
    batch = sequences if options.get("cu_seqlens_k") is None else 1
    caches = (x.expand(batch if x.ndim == 4 else -1, k.shape[1], *x.shape[2:]) for x in (k, v))
    d_q, d_k, d_v = (
        torch.empty_like(x) if want else None for x, want in zip((q, *caches), wanted, strict=False)
    )
    bias, sinks = options.get("bias"), options.get("sinks")
    d_bias = d_sinks = None
    if bias is not None and wanted[3]:
        d_bias = bias.new_zeros(bias.shape, dtype=None if bias.dtype in FLOATS else torch.float32)
    if sinks is not None and wanted[4]:
        d_sinks = sinks.new_empty(sinks.shape, dtype=torch.float32)
    return Gradients(d_q, d_k, d_v, d_bias, d_sinks)


def _fake_backward(q: Tensor, k: Tensor, v: Tensor, *others: Any, **options: Any) -> list[Tensor]:
    return [each for each in _empty_gradients(q, k, v, others[-1], options) if each is not None]


def _backward(q: Tensor, k: Tensor, v: Tensor, *others: Any, **options: Any) -> list[Tensor]:
    *results, wanted = others
    gradients = _empty_gradients(q, k, v, wanted, options)
    with first_context():
        write_gradients(q, k, v, results, gradients, rules_of(options))
    return [each for each in gradients if each is not None]


def write_gradients(
    q: Tensor, k: Tensor, v: Tensor, results: list[Any], into: Gradients, rules: dict[str, Any]
) -> None:
    """`results` are the output, the LSE, and their gradients."""
    threads = rules.pop("threads", None)
    with torch.no_grad():
        _native.backward(_context.current(), q, k, v, rules, results, into, threads)
    tally.served += 1


def _five_gradients(q: Tensor, *others: Any, **options: Any) -> tuple[Tensor, ...]:
    """The backward op's results, then empty tensors. vmap can loop over no op that gives a list."""
    found = torch.ops.lowtri.attention_backward(q, *others, **options)
    return *found, *(q.new_empty(0) for _ in Gradients._fields[len(found) :])


def _batched_backward(*arguments: Any, **options: Any) -> list[Tensor]:
    return list(torch.ops.lowtri.five_gradients(*arguments, **options)[: sum(arguments[-1])])


def _define(schema: str, kernel: Any, fake: Any, autograd: Any, *autograd_options: Any) -> None:
    name = _library.define(schema)
    op = getattr(torch.ops.lowtri, name).default
    _library.impl(name, kernel, "CPU")
    _library.impl(name, partial(autograd, op, *autograd_options), "Autograd", with_keyset=True)
    torch.library.register_fake(op, fake, lib=_library)


def _define_forward(name: str, return_lse: bool) -> None:
    results = "(Tensor, Tensor)" if return_lse else "Tensor"
    schema = f"{name}(Tensor q, Tensor k, Tensor v, *, {_OPTIONS}) -> {results}"
    kernel, fake = partial(_attend, return_lse), partial(_fake, return_lse)
    _define(schema, kernel, fake, with_gradients, return_lse)


_library: Any = torch.library.Library("lowtri", "DEF")
_define_forward("attention", return_lse=False)
_define_forward("attention_with_lse", return_lse=True)
_define(
    f"attention_backward{_BACKWARD} -> Tensor[]", _backward, _fake_backward, without_derivatives
)
_library.define(f"five_gradients{_BACKWARD} -> (Tensor, Tensor, Tensor, Tensor, Tensor)")
_library.impl("five_gradients", _five_gradients, "CompositeImplicitAutograd")
for _key in ("Batched", "FuncTorchBatched"):  # under is_grads_batched, and under torch.vmap
    _library.impl("attention_backward", _batched_backward, _key)
