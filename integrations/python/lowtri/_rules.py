"""The types of the arguments that attention and its companions share. native/rules.c reads them."""

import sys
from typing import Any, TypeAlias, TypedDict, TypeVar

from lowtri._context import Precision

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack

# A NumPy array or a torch tensor. Results are of the same kind as the first argument.
Data = TypeVar("Data")
# An array, a tensor, a nested list or a number.
Values: TypeAlias = Any


class Rules(TypedDict, total=False):
    """The keyword arguments of lowtri.attention that decide its weights."""

    causal: bool
    scale: float | None
    q_offset: Values
    cache_lens: Values
    q_positions: Values
    key_positions: Values
    key_starts: Values
    key_ends: Values
    q_lens: Values
    prefix_lens: Values
    window: tuple[int | None, int | None] | None
    global_keys: int
    chunk: int | None
    block_mask: Values
    block_size: tuple[int, int] | None
    key_indices: Values
    index_block: int | None
    visible: Values
    blocked: Values
    bias: Values
    bias_scale: Values
    mask_below: float | None
    softcap: float | None
    alibi_slopes: Values
    sinks: Values
    cu_seqlens_q: Values
    cu_seqlens_k: Values
    page_table: Values
    k_descale: Values
    v_descale: Values
    precision: Precision | None
    q_segments: Values
    key_segments: Values
    dropout: float | None
    dropout_seed: Values
    reproducible: bool
