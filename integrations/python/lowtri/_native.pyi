from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from numpy import dtype
from numpy.typing import NDArray

from lowtri._context import Info, Precision

_Rules: TypeAlias = Mapping[str, Any]

def use_numpy(
    array_type: type,
    empty: Callable[..., Any],
    codes_and_sizes: dict[dtype[Any], tuple[int, int]],
    /,
) -> None: ...
def use_torch(
    tensor_type: type,
    parameter_type: type,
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
def precisions() -> tuple[Precision, ...]: ...

# The type of each rule in a PyTorch schema, in the order of the table.
def rule_types() -> dict[str, str]: ...

# The name, a unit's elements and bytes, and whether queries may have it. None past the last type.
def format_row(code: int, /) -> tuple[str, int, int, bool] | None: ...
def widen(stored: NDArray[Any], code: int, out: NDArray[Any], /) -> None: ...
def create_context(
    isa: str | None, profile: bytes, threads: int, precision: str | None, /
) -> object: ...
def save_recording(context: object, /) -> str | None: ...
def info(context: object, /) -> Info: ...

# The batch, heads, kv_heads, queries and keys.
def sizes(q: Any, k: Any, v: Any, rules: _Rules, is_backward: bool, /) -> tuple[int, ...]: ...

# `results` are the output, the LSE and their gradients. `into` holds None for those not wanted.
def backward(
    context: object, q: Any, k: Any, v: Any, rules: _Rules, results: Any, into: Any, threads: Any, /
) -> None: ...
def weights(
    context: object, q: Any, k: Any, v: Any, rules: _Rules, rows: NDArray[Any], out: Any, /
) -> None: ...
def count(context: object, q: Any, k: Any, v: Any, rules: _Rules, /) -> tuple[int, ...]: ...

# Each part is its name, its output and its LSE.
def merge(
    context: object, parts: list[Any], packed: bool, sinks: Any, out: Any, return_lse: bool, /
) -> Any: ...

# These two take the arguments of their direct forms, and convert the unusual ones. append takes
# cu_seqlens too, and returns how many values saturated.
def attend(*arguments: Any) -> Any: ...
def append(*arguments: Any) -> int: ...

# These call no Python, and return None unless all arguments have a usual form.
def attend_directly(
    context: object,
    q: Any,
    k: Any,
    v: Any,
    rules: _Rules,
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
