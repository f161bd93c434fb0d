"""lowtri's C API, and the tables and probes that its C tools use, through measure/shim.c."""

import functools
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import cffi

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PROBE_SECONDS = 0.008
Attention: TypeAlias = Any  # a pointer to a lowtri_attention


def _header() -> str:
    """cffi knows the standard types, but neither the preprocessor nor attributes."""
    source = re.sub("#include .*", "", (ROOT / "include/lowtri.h").read_text())
    command = ["cc", "-E", "-P", "-D__attribute__(x)=", "-"]
    return subprocess.check_output(command, input=source, text=True)


ffi = cffi.FFI()
ffi.cdef(_header())
ffi.cdef("""
extern int64_t lowtri_shim_max_step_queries, lowtri_shim_rotation_bytes,
    lowtri_shim_type_count, lowtri_shim_suite_size, lowtri_shim_cache_types,
    lowtri_shim_float_types, lowtri_shim_suite_types;
const char *lowtri_shim_type(int, int64_t *);
const char *lowtri_shim_suite_row(int, int64_t *);
int lowtri_shim_open(lowtri_context **, lowtri_error *);
double lowtri_shim_peak(lowtri_context *, bool, double);
double lowtri_shim_read(lowtri_context *, const void *, int64_t);
int lowtri_shim_working_bytes(lowtri_context *, lowtri_attention *, size_t *, lowtri_error *);
int lowtri_shim_hot_seconds(lowtri_context *, lowtri_attention *, double *, lowtri_error *);
void lowtri_exact_rows(lowtri_attention *, lowtri_row *, int64_t, double *);
double lowtri_error_bound(lowtri_attention *);
""")


def load(path: Path) -> Any:
    """For good: cffi would unload it at exit, under threads that are still running in it."""
    return ffi.dlopen(str(path), os.RTLD_LOCAL | os.RTLD_NODELETE)


shim = load(BUILD / "measure/liblowtri_shim.so")


def text(pointer: Any) -> str:
    return str(ffi.string(pointer), errors="replace")


def must(function: Callable[..., int], *arguments: Any) -> None:
    """Calls a function whose last parameter is a lowtri_error, and raises its message."""
    error = ffi.new("lowtri_error *")
    if function(*arguments, error):
        raise RuntimeError(text(error.message))


class Format(NamedTuple):
    code: int  # its lowtri_type
    unit_elements: int  # how many values one array element holds


def _formats(type_set: int) -> dict[str, Format]:
    elements = ffi.new("int64_t *")
    return {
        text(shim.lowtri_shim_type(code, elements)): Format(code, elements[0])
        for code in range(shim.lowtri_shim_type_count)
        if type_set >> code & 1
    }


FORMATS = _formats(~0)
CACHE_TYPES = tuple(_formats(shim.lowtri_shim_cache_types))
FLOAT_TYPES = tuple(_formats(shim.lowtri_shim_float_types))
SUITE_TYPES = tuple(_formats(shim.lowtri_shim_suite_types))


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
        return bool(self.queries <= shim.lowtri_shim_max_step_queries)

    def __str__(self) -> str:
        traits = {"causal": self.causal, "bias": self.biased, "token-major": self.token_major}
        heads = f"{self.batch} x {self.heads} / {self.kv_heads} heads"
        sizes = heads, f"width {self.width}", f"{self.queries} x {self.keys}"
        return ", ".join([*sizes, *(name for name, holds in traits.items() if holds)])


@functools.cache
def suite() -> dict[str, Shape]:
    """The rows that the tuner shares."""
    fields, kinds = ffi.new("int64_t[]", len(Shape._fields)), Shape.__annotations__.values()
    rows = {}
    for row in range(shim.lowtri_shim_suite_size):
        name = text(shim.lowtri_shim_suite_row(row, fields))
        rows[name] = Shape(*(kind(x) for kind, x in zip(kinds, fields, strict=True)))
    return rows


@functools.cache
def context() -> Any:
    """The shim's own, for its probes."""
    opened = ffi.new("lowtri_context **")
    must(shim.lowtri_shim_open, opened)
    return opened[0]
