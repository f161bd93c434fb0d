import functools
import os

import pytest

# The reference's products are small, and BLAS threads would only spin beside lowtri's.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import lowtri
from lowtri import _native

ISAS = _native.tier_names()


@functools.cache
def context_for(isa):
    return lowtri.Context(isa=isa, threads=7)


@pytest.fixture(params=ISAS)
def isa(request):
    """Runs a test once on each ISA, on a context of seven threads."""
    if request.param not in lowtri.info()["usable_isas"]:
        pytest.skip(f"this CPU lacks {request.param}")
    with context_for(request.param):
        assert lowtri.info()["isa"] == request.param
        yield request.param
