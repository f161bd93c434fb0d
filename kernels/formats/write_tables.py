"""write_tables.py OUTPUT: writes the C source of the tables that lookup_tables.h declares."""

import struct
import sys
from collections.abc import Iterable
from pathlib import Path


def float_bits(half: int) -> int:
    if half & 0x7C00 == 0x7C00:  # Python does not keep the payload of a NaN
        return half >> 15 << 31 | 0xFF << 23 | (half & 0x3FF) << 13
    (value,) = struct.unpack("e", struct.pack("H", half))
    return int.from_bytes(struct.pack("<f", value), "little")


def fifth_bit_bytes(bits: int) -> int:
    return sum(0xF0 << 8 * place for place in range(8) if not bits >> place & 1)


def listed(numbers: Iterable[int]) -> str:
    return "{" + ",\n".join(f"{number:#x}U" for number in numbers) + "}"


Path(sys.argv[1]).write_text(
    f"""#include "kernels/formats/lookup_tables.h"
const union scale_table lowtri_scale_table = {{{listed(map(float_bits, range(1 << 16)))}}};
const uint64_t lowtri_fifth_bit_table[] = {listed(map(fifth_bit_bytes, range(1 << 8)))};
""",
    encoding="ascii",
)
