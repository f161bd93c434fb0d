"""native/foreign.h restates structs of NumPy and CPython, so that one binary serves them all."""

import subprocess
import sysconfig
from pathlib import Path

import numpy as np

NATIVE = Path(__file__).resolve().parents[2] / "integrations/python/native"
SOURCE = """
#include "foreign.h"
#include <stddef.h>
#include <numpy/ndarraytypes.h>

#define SAME(ours, member, theirs, their_member)                                             \\
    _Static_assert(offsetof(struct ours, member) == offsetof(theirs, their_member) &&        \\
                   sizeof((struct ours *)0)->member == sizeof((theirs *)0)->their_member, #member)

SAME(numpy_array, data, PyArrayObject_fields, data);
SAME(numpy_array, rank, PyArrayObject_fields, nd);
SAME(numpy_array, shape, PyArrayObject_fields, dimensions);
SAME(numpy_array, strides, PyArrayObject_fields, strides);
SAME(numpy_array, dtype, PyArrayObject_fields, descr);
SAME(numpy_array, flags, PyArrayObject_fields, flags);
_Static_assert(NUMPY_WRITEABLE == NPY_ARRAY_WRITEABLE, "the flag");
SAME(builtin_function, definition, PyCFunctionObject, m_ml);
SAME(builtin_function, self, PyCFunctionObject, m_self);
SAME(builtin_function, vectorcall, PyCFunctionObject, vectorcall);
"""


def test_each_field_lies_where_the_headers_put_it():
    folders = [f"-I{each}" for each in (NATIVE, np.get_include(), sysconfig.get_path("include"))]
    command = ["cc", "-fsyntax-only", "-w", *folders, "-xc", "-"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
