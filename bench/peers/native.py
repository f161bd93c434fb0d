"""The tables, probes and statistics that lowtri's C tools use, through measure/shim.c."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from descriptor import Attention, must

BUILD = Path(__file__).resolve().parents[2] / "build"
SHIM = BUILD / "measure/liblowtri_shim.so"
PROBE_SECONDS = 0.008


@functools.cache
def function(library: Path, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, ctypes.CDLL(str(library))))


shim = functools.partial(function, SHIM)


@functools.cache
def constant(name: str) -> int:
    return c_int64.in_dll(ctypes.CDLL(str(SHIM)), f"lowtri_shim_{name}").value


class Format(NamedTuple):
    code: int  # its lowtri_type
    unit_elements: int  # how many values one array element holds


def _formats(type_set: int) -> dict[str, Format]:
    read, elements = shim("lowtri_shim_type", c_char_p, c_int, c_void_p), c_int64()
    return {
        read(code, byref(elements)).decode(): Format(code, elements.value)
        for code in range(constant("type_count"))
        if type_set >> code & 1
    }


FORMATS = _formats(~0)
CACHE_TYPES, FLOAT_TYPES, SUITE_TYPES = (
    tuple(_formats(constant(f"{name}_types"))) for name in ("cache", "float", "suite")
)
PRECISIONS = tuple(
    shim("lowtri_shim_precision", c_char_p, c_int)(code).decode()
    for code in range(constant("precision_count"))
)
MIN_ROUNDS, MAX_ROUNDS = constant("min_rounds"), constant("max_rounds")


class Shape(NamedTuple):
    """A window counts the keys that a row sees; zero is off."""

    heads: int
    kv_heads: int
    width: int
    queries: int
    keys: int
    window: int = 0
    latent_width: int = 0  # V is then that many of K's first columns, as in MLA
    batch: int = 1
    causal: bool = True
    biased: bool = False  # by a dense bias for each head, which the batch shares
    token_major: bool = False  # Q, K, V and the output, as a projection leaves them

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def value_width(self) -> int:
        return self.latent_width or self.width

    @property
    def is_step(self) -> bool:
        """Of generation, which finds its cache in memory."""
        return self.queries <= constant("max_step_queries")


class Interval(ctypes.Structure):
    _fields_ = (("median", c_double), ("low", c_double), ("high", c_double))


@functools.cache
def suite() -> dict[str, Shape]:
    """The rows that the tuner shares."""
    read = shim("lowtri_shim_suite_row", c_char_p, c_int, c_void_p)
    fields, kinds = (c_int64 * len(Shape._fields))(), Shape.__annotations__.values()
    return {
        read(row, fields).decode(): Shape(*(kind(x) for kind, x in zip(kinds, fields, strict=True)))
        for row in range(constant("suite_size"))
    }


def paired_ratio(top: Sequence[float], bottom: Sequence[float]) -> Interval:
    """The median of top[i] / bottom[i], with its 99% interval."""
    if not 0 < len(top) == len(bottom) <= MAX_ROUNDS:
        raise ValueError(f"cannot pair {len(top)} samples with {len(bottom)}")
    speedup = shim("lowtri_speedup", Interval, c_void_p, c_void_p, c_int)
    doubles = c_double * len(top)
    interval: Interval = speedup(doubles(*top), doubles(*bottom), len(top))
    return interval


def error_bound(call: Attention) -> float:
    return float(shim("lowtri_error_bound", c_double, c_void_p)(byref(call)))


@functools.cache
def _context() -> c_void_p:
    context = c_void_p()
    must(shim("lowtri_shim_open", c_int, c_void_p, c_void_p), byref(context))
    return context


def _ask(name: str, call: Attention, answer: c_size_t | c_double) -> float:
    must(shim(name, c_int, *[c_void_p] * 4), _context(), byref(call), byref(answer))
    return answer.value


def working_bytes(call: Attention) -> float:
    return _ask("lowtri_shim_working_bytes", call, c_size_t())


def hot_seconds(call: Attention) -> float:
    return _ask("lowtri_shim_hot_seconds", call, c_double())


def peak_flops(bf16: bool) -> float:
    """Of the ISA in use. For bf16, of its dot instruction, unless plain FMA is faster."""
    probe = shim("lowtri_shim_peak", c_double, c_void_p, c_bool, c_double)
    return float(probe(_context(), bf16, PROBE_SECONDS))


def read_bandwidth(address: int, size: int) -> float:
    probe = shim("lowtri_shim_read", c_double, c_void_p, c_void_p, c_int64)
    return float(probe(_context(), address, size))
