import pytest
import torch

import lowtri.torch


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore::lowtri.torch.HandBackWarning")


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    lowtri.torch.stats(reset=True)
