import sys
from pathlib import Path

# The benchmark's models are the tests' too.
sys.path.append(str(Path(__file__).resolve().parents[2] / "bench/python"))
