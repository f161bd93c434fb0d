import sys
from pathlib import Path

import pytest

# The benchmark's models are the tests' too.
sys.path.append(str(Path(__file__).resolve().parents[2] / "bench/python"))


@pytest.fixture(params=["quickest", "library"])
def either_way(request, tmp_path, monkeypatch):
    """Small calls are done by steps, unless they are being recorded."""
    if request.param == "library":
        monkeypatch.setenv("LOWTRI_RECORD", str(tmp_path / "calls.json"))
