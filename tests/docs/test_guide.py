import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy


def test_the_guide_works_in_a_fresh_clone():
    script = Path(__file__).parents[2] / "scripts/doc_examples.py"
    subprocess.run([sys.executable, script], check=True)
