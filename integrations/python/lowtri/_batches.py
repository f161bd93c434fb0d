"""How sequences lie in memory: side by side, packed end to end, or in pages."""

from typing import Any

import numpy as np

from lowtri._arguments import Fields, int32s
from lowtri._dtypes import Array


def add_packing(call: Fields, name: str, value: Any, tokens: int) -> int:
    """Adds cumulative lengths, and returns the number of sequences."""
    bounds = int32s(name, value)
    if bounds.ndim != 1 or bounds.size == 0:
        raise ValueError(f"{name} has shape {bounds.shape}, not [batch + 1]")
    if bounds.size > 1 and bounds[-1] != tokens:
        last = bounds.size - 2
        raise ValueError(
            f"{name} ends sequence {last} at {bounds[-1]}, but there are {tokens} tokens"
        )
    call[name] = bounds
    return bounds.size - 1


def longest(bounds: Array) -> int:
    return int(np.diff(bounds.astype(np.int64)).max(initial=0))


def add_pages(call: Fields, page_table: Any, pool: Array, batch: int) -> int:
    """Adds a page table over `pool`, and returns how many keys one sequence can hold."""
    table = int32s("page_table", page_table)
    if table.ndim != 2 or len(table) != batch:
        raise ValueError(f"page_table has shape {table.shape}, not [{batch}, pages per sequence]")
    page_count, _, page_size, _ = pool.shape
    call["pages.table"] = table
    call["pages.stride"] = table.shape[1]
    call["pages.page_size"] = page_size
    call["pages.page_count"] = page_count
    return int(table.shape[1] * page_size)
