"""What every output is compared with before it is timed: the float64 rows of measure/check/."""

import data
import numpy as np
from data import Array
from native import ffi, shim

CHECKED_ROWS = 12


class Answer:
    """Evenly spread rows of every head of the last sequence, among those that see something."""

    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        seen: Array,
        *,
        bias: Array | None = None,
        softcap: float | None = None,
        row_count: int = CHECKED_ROWS,
    ) -> None:
        batch, heads, *_ = q.shape
        live = np.flatnonzero(seen.any(-1))
        self._rows = live[np.unique(np.linspace(0, len(live) - 1, row_count).round().astype(int))]
        masks = {
            name: np.broadcast_to(mask, (batch, heads, *seen.shape))
            for name, mask in (("visible", seen), ("bias", bias))
            if mask is not None
        }
        call = data.describe(q, k, v, softcap=softcap, **masks)
        places = [(batch - 1, head, row) for head in range(heads) for row in self._rows]
        self._values = np.empty((heads, len(self._rows), call.value_width), np.float64)
        shim.lowtri_exact_rows(call, places, len(places), ffi.from_buffer("double[]", self._values))

    def error(self, out: Array) -> float:
        """Relative L2, of an output of [batch, heads, queries, width]."""
        difference = data.widen(out[-1][:, self._rows]) - self._values
        return float(np.linalg.norm(difference) / np.linalg.norm(self._values))
