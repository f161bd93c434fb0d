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
    context: object, q: Any, k: Any, v: Any, is_causal: bool, scale: Any, enable_gqa: bool, /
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
