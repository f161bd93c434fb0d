from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from numpy import dtype
from numpy.typing import NDArray

from lowtri._context import Info

_Fields: TypeAlias = dict[str, Any]

def use_numpy(
    array_type: type,
    empty: Callable[..., Any],
    codes_and_sizes: dict[dtype[Any], tuple[int, int]],
    /,
) -> None: ...
def use_torch(
    tensor_type: type,
    parameter_type: type,
    to_dlpack: Callable[[Any], object],
    dlpack_exchange_api: object,
    empty_like: Callable[[Any], Any],
    float32_keyword: dict[str, Any],
    is_watched: Callable[[], bool],
    is_grad_enabled: Callable[[], bool],
    get_num_threads: Callable[[], int],
    /,
) -> None: ...
def use_openmp(parallel: int, /) -> None: ...
def tier_names() -> tuple[str, ...]: ...

# The name, a unit's elements and bytes, and whether queries may have it. None past the last type.
def format_row(code: int, /) -> tuple[str, int, int, bool] | None: ...
def widen(stored: NDArray[Any], code: int, out: NDArray[Any], count: int, /) -> None: ...
def create_context(
    isa: str | None, profile: bytes, threads: int, precision: str | None, /
) -> object: ...
def save_recording(context: object, /) -> str | None: ...
def info(context: object, /) -> Info: ...
def attend(context: object, call: _Fields, on_openmp: bool, /) -> None: ...
def backward(context: object, call: _Fields, gradients: _Fields, on_openmp: bool, /) -> None: ...
def weights(
    context: object, call: _Fields, rows: NDArray[Any], row_count: int, out: NDArray[Any], /
) -> None: ...
def count(context: object, call: _Fields, /) -> tuple[int, ...]: ...
def cache_append(context: object, call: _Fields, /) -> int: ...
def merge(context: object, call: _Fields, parts: list[_Fields], /) -> None: ...

# These take the user's own arguments, and return None unless all have a usual form.
def attend_directly(
    context: object,
    q: Any,
    k: Any,
    v: Any,
    rules: Mapping[str, Any],
    out: Any,
    return_lse: bool,
    threads: int | None,
    token_major: bool,
    /,
) -> Any: ...
def sdpa_directly(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any,
    dropout_p: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
    context: object,
    may_fuse: bool,
    /,
) -> Any: ...
def append_directly(
    context: object,
    k_cache: Any,
    v_cache: Any,
    k: Any,
    v: Any,
    cache_lens: Any,
    token_lens: Any,
    page_table: Any,
    k_descale: Any,
    v_descale: Any,
    /,
) -> Literal[True] | None: ...

# Questions to PyTorch about this thread, each with the answer that is expected.
_Probes: TypeAlias = tuple[tuple[Callable[[], Any], Any], ...]

def use_regions(
    in_no_backward_or_hooks: _Probes, in_no_function: _Probes, in_inference_mode: _Probes, /
) -> None: ...

# Whether a checkpoint may repeat a call that is made now, or may be repeating one.
def may_repeat() -> bool: ...

# `questions` and `answers` hold the members of `struct package` in activation.h, in order.
def register_kernels(
    find_symbol: Callable[[str], int],
    backward_context: object,
    questions: tuple[Callable[..., bool], Callable[[], bool], _Probes, _Probes],
    answers: tuple[Any, ...],
    /,
) -> None: ...
def unregister_kernels() -> None: ...

# The context of each thread, and under None that of the others. An empty dict switches off.
def switch_to(contexts: dict[int | None, object], /) -> None: ...

# The calls that the compiled kernels have served, and those that they left to PyTorch as small.
def kernel_counts(reset: bool, /) -> tuple[int, int]: ...
def intercept(sdpa: Callable[..., Any], builtin_bytes: int, intercepts: bool, /) -> None: ...
def front_of(sdpa: Callable[..., Any], /) -> Callable[..., Any]: ...
def on_gradient(gradient: Any, /) -> None: ...
