import types
from unittest import mock

import pytest
import torch

import lowtri.torch
from lowtri import _native
from lowtri.torch._transformers import _mask


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    lowtri.torch.stats(reset=True)
    with torch.no_grad():
        yield


@pytest.fixture
def kernel_calls():
    """The q, k, v and rules of each call that reaches the kernels."""
    calls, attend = [], _native.attend_directly

    def spy(context, q, k, v, rules, *options):
        calls.append(types.SimpleNamespace(q=q, k=k, v=v, rules=rules))
        return attend(context, q, k, v, rules, *options)

    with mock.patch.object(_native, "attend_directly", spy):
        yield calls


@pytest.fixture
def no_square_masks():
    with mock.patch.object(_mask, "_visible", side_effect=AssertionError("a mask was written out")):
        yield
