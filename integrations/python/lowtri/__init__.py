"""Exact masked and causal attention for CPUs, on NumPy arrays and torch tensors."""

from lowtri._attention import attention
from lowtri._backward import Gradients, backward
from lowtri._cache import cache_append, convert
from lowtri._context import Context, Info, info
from lowtri._dtypes import bfloat16, float8_e4m3fn, iq4_nl, q4_0, q4_1, q5_0, q5_1, q8_0
from lowtri._inspect import Counts, count, weights
from lowtri._merge import merge
from lowtri._rules import Rules

__all__ = [
    "Context",
    "Counts",
    "Gradients",
    "Info",
    "Rules",
    "attention",
    "backward",
    "bfloat16",
    "cache_append",
    "convert",
    "count",
    "float8_e4m3fn",
    "info",
    "iq4_nl",
    "merge",
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "q8_0",
    "weights",
]
