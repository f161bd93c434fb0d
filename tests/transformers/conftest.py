from unittest import mock

import pytest
import torch

import lowtri.torch
from lowtri.torch._transformers import _mask, _serve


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
    with mock.patch.object(_serve, "attend", wraps=_serve.attend) as spy:
        yield spy.call_args_list


@pytest.fixture
def no_square_masks():
    with mock.patch.object(_mask, "_visible", side_effect=AssertionError("a mask was written out")):
        yield
