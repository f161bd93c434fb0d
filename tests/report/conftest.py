import json
import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[2] / "build" / "bench" / "lowtri-report"

# Markup, a formula, quotes and a character outside ASCII.
MODEL_NAME = '=1+1, "é" </script><img src=x onerror="console.error(\'ran\')">'
MODEL = {
    "_name_or_path": MODEL_NAME,
    "text_config": {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "num_hidden_layers": 6,
        "sliding_window": 512,
        "sliding_window_pattern": 3,
    },
}


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("LOWTRI_")
    }
    return inherited | {"LOWTRI_PROFILE": str(tmp_path_factory.mktemp("cache") / "none.json")}


@pytest.fixture(scope="session")
def start(environment, tmp_path_factory):
    """Starts the program away from the source tree, as an installed one would be."""
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    return lambda *arguments: subprocess.Popen(
        [PROGRAM, *map(str, arguments)],
        cwd=elsewhere,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


@pytest.fixture(scope="session")
def run(start):
    def to_the_end(*arguments):
        process = start(*arguments)
        output = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    return to_the_end


@pytest.fixture(scope="session")
def folder(run, tmp_path_factory):
    """A small report with every section, and what it printed in printed.txt."""
    folder = tmp_path_factory.mktemp("report") / "<b>it's"
    config = folder.with_name("config.json")
    config.write_text(json.dumps(MODEL))
    done = run(
        *("--model", config, "--out", folder, "--threads", 2, "--window", 32, "--rounds", 8),
        *("--lengths", "512,128, 0256", "--contexts", 1024),
        *("--masks", "causal,window,prefix,padding,block-sparse,top-k,shared-prefix", "--top-k", 4),
    )
    assert done.returncode == 0, done.stderr
    (folder / "printed.txt").write_text(done.stdout, encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def report(folder):
    return json.loads((folder / "report.json").read_bytes())
