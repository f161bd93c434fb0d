"""The suite, the limit probes and the statistics that lowtri's C tools use, through ctypes."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_char_p, c_double, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import lowtri

BUILD = Path(__file__).resolve().parents[2] / "build"
PROBES = "measure/liblowtri_probes.so"
PEERS = "bench/peers/liblowtri_peers.so"
TYPES = ("f32", "f16", "bf16", "q8_0")  # in the order of lowtri_type
MIN_ROUNDS = 8  # the fewest that give an interval
MAX_ROUNDS = 512
PROBE_SECONDS = 0.008


class Shape(NamedTuple):
    """Causal attention at batch 1. A window counts the keys that a row sees; zero is off."""

    heads: int
    kv_heads: int
    width: int
    queries: int
    keys: int
    window: int = 0

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def decodes(self) -> bool:
        return self.queries <= 8


class Interval(ctypes.Structure):
    _fields_ = (("median", c_double), ("low", c_double), ("high", c_double))


@functools.cache
def function(library: Path | str, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, ctypes.CDLL(str(BUILD / library))))


def _integers(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)


@functools.cache
def suite() -> dict[str, Shape]:
    read_row = function(PEERS, "lowtri_peers_suite_row", c_char_p, c_int, c_void_p)
    rows: dict[str, Shape] = {}
    extents = _integers([0] * len(Shape._fields))
    while name := read_row(len(rows), extents):
        rows[name.decode()] = Shape(*extents)
    return rows


def paired_ratio(top: Sequence[float], bottom: Sequence[float]) -> Interval:
    """The median of top[i] / bottom[i], with its 99% interval."""
    ratio = function(PEERS, "lowtri_peers_ratio", Interval, c_void_p, c_void_p, c_int)
    doubles = c_double * len(top)
    interval: Interval = ratio(doubles(*top), doubles(*bottom), len(top))
    return interval


def _measure(name: str, result: Any, shape: Shape, *numbers: int) -> float:
    call = function(PEERS, name, result, c_void_p, *[c_int] * len(numbers), c_void_p)
    message = ctypes.create_string_buffer(256)
    value: float = call(_integers(shape), *numbers, message)
    if value < 0:
        raise RuntimeError(message.value.decode())
    return value


def working_bytes(shape: Shape, kind: str, threads: int) -> float:
    return _measure("lowtri_peers_working_bytes", c_int64, shape, TYPES.index(kind), threads)


def hot_seconds(shape: Shape, kind: str) -> float:
    return _measure("lowtri_peers_hot_seconds", c_double, shape, TYPES.index(kind))


@functools.cache
def _probe_context() -> int:
    context: int = function(PROBES, "lowtri_probes_open", c_void_p, c_int)(lowtri.info()["threads"])
    if not context:
        raise RuntimeError("the limit probes could not make a context")
    return context


def peak_flops(bf16: bool) -> float:
    """Of the ISA in use. For bf16, of its dot instruction, unless plain FMA is faster."""
    names = ["lowtri_probes_fma"] + ["lowtri_probes_bf16_dot"] * bf16
    probes = [function(PROBES, name, c_double, c_void_p, c_char_p, c_double) for name in names]
    isa = lowtri.info()["isa"].encode()
    return max(float(probe(_probe_context(), isa, PROBE_SECONDS)) for probe in probes)


def read_bandwidth(address: int, size: int) -> float:
    read = function(PROBES, "lowtri_probes_read", c_double, c_void_p, c_void_p, c_int64)
    return float(read(_probe_context(), _integers([address, size]), 1))
