"""The calls of scaled_dot_product_attention that activate()'s compiled front leaves to Python.

They are the large ones that PyTorch would not fuse, and those inside a checkpoint, a Context, a
tracer or a transform. Tracers pass through, so that compiled graphs, and PyTorch's caches of them,
are the same with and without lowtri: such a graph meets the fused kernels each time that it runs.
"""

from numbers import Real
from typing import Any

from torch import Tensor

from lowtri import _torch_internals as internals
from lowtri._context import Pinned
from lowtri.torch._sdpa import attempt
from lowtri.torch._snapshots import PLAIN_TENSORS
from lowtri.torch._stats import hand_back
from lowtri.torch._switch import is_on, switch


def _well_typed(tensors: tuple[Any, ...], reals: tuple[Any, ...], flags: tuple[Any, ...]) -> bool:
    kinds = zip((tensors, reals, flags), (Tensor, Real, bool), strict=True)
    return all(isinstance(value, kind) for values, kind in kinds for value in values)


def sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor | bool:
    """The result. Or else PyTorch is called, and this says whether the fused kernels may serve."""
    tensors = (query, key, value) if mask is None else (query, key, value, mask)
    reals = (dropout,) if scale is None else (dropout, scale)
    if not _well_typed(tensors, reals, (is_causal, enable_gqa)):
        return True
    is_plain = type(query) in PLAIN_TENSORS
    is_transformed = internals.is_transformed()
    is_recorded = not is_plain or internals.dispatch_mode_count() or internals.is_tracing()
    is_watched = is_transformed or is_recorded
    chosen = internals.may_fuse()
    if context := is_plain and is_on("top", chosen and not is_watched, drops=dropout > 0):
        with Pinned(context):
            outcome = attempt(query, key, value, mask, dropout, is_causal, scale, enable_gqa)
        if not isinstance(outcome, str):
            return outcome
        hand_back(outcome)
        return False
    if switch.held and not chosen:
        hand_back("sdpa_kernel")
    elif switch.held and is_watched and (dropout or not query.ndim == key.ndim == value.ndim == 4):
        hand_back("transform" if is_transformed else "unfused")
    return True
