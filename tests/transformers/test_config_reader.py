"""What --model reads from a config, against what transformers' model really runs."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

TUNER = Path(__file__).parents[2] / "build" / "tune" / "lowtri-tune"
GROUP = r"(\d+) (\w+) +(\d+)/(\d+) heads, width (\d+)(?:/(\d+))?(?:, (.+?) of (\d+))?"
SAMPLE = (
    "bert cohere_asr_v2 deepseek_v32 gemma4_text jamba llama4_text modernbert nemotron_h "
    "sam_vision_model segformer swinv2 t5 whisper"
)


def read(config, folder):
    """The layers, or None if the config is refused; and whether anything was assumed."""
    (folder / "config.json").write_text(json.dumps(config))
    done = subprocess.run(
        [TUNER, "--show", "--model", folder], capture_output=True, text=True, check=False
    )
    assert done.returncode in (0, 2), done.stderr
    return done.stdout if done.returncode == 0 else None, "assumed:" in done.stdout


def role_of(layer):
    if layer["queries"] != layer["keys"]:
        return "cross"
    return "decoder" if layer["first_row_sees"] == 1 else "encoder"


def is_like(layer, group):
    role, heads, kv_heads, width, value_width, rule, reach = group
    sizes = [layer[each] for each in ("heads", "kv_heads", "value_width")]
    seen = keys = layer["keys"]
    if rule == "window":
        seen = min(keys, int(reach) // 2 + 1 if role == "encoder" else int(reach))
    if rule == "chunks":
        seen = (keys - 1) % int(reach) + 1
    if rule == "a pick" or (rule, role) == ("chunks", "encoder"):
        seen = min(keys, int(reach))
    if rule == "keys in pools":
        role, seen = "cross", layer["queries"] // int(reach)
    expected = [int(each) for each in (heads, kv_heads, value_width or width)]
    found = (role_of(layer), sizes, layer["last_row_sees"])
    return (role, expected, seen) == found and int(width) in layer["widths"]


def agrees(shown, observed):
    # Encoders of packed images or sounds attend within each of the two inputs in turn.
    for factor in (1, 2) if {"patch_size", "n_window"} & observed["config"].keys() else (1,):
        left, missing = list(observed["layers"]), Counter()
        # A layer without a rule would match those that have one too, so it comes last.
        for count, *group in sorted(re.findall(GROUP, shown), key=lambda each: not each[-1]):
            found = [each for each in left if is_like(each, group)][: factor * int(count)]
            missing[tuple(group)] = factor * int(count) - len(found)
            for each in found:
                left.remove(each)
        # A pooling head has one query. Other parts of a model are named as left out.
        is_whole = ", of its " in shown or all(each["queries"] == 1 for each in left)
        if not missing.total() and is_whole:
            return True
    return False


def observe(*model_types):
    script = Path(__file__).with_name("observed_layers.py")
    output = subprocess.check_output([sys.executable, script, *model_types], text=True)
    return [json.loads(line) for line in output.splitlines()]


def verdict(observed, folder):
    shown, has_assumed = read(observed.get("config") or observed.get("default", {}), folder)
    if shown is None or has_assumed:
        return "assumed" if has_assumed else "refused"
    if "layers" not in observed:
        return "not observed"
    return "right" if agrees(shown, observed) else "misread"


def test_a_sample_of_families_is_read_right(tmp_path):
    verdicts = {each["type"]: verdict(each, tmp_path) for each in observe(*SAMPLE.split())}
    assert verdicts == dict.fromkeys(SAMPLE.split(), "right")


@pytest.mark.heavy
def test_nine_language_models_in_ten_need_no_assumption(tmp_path):
    results = []
    for model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        if re.search(
            "mamba|rwkv|xlstm|^bamba|granitemoehybrid|^gemma4_assistant|musicgen", model_type
        ):
            continue  # no default config, or one without attention
        shown, has_assumed = read(transformers.CONFIG_MAPPING[model_type]().to_dict(), tmp_path)
        results.append(shown is not None and not has_assumed)
    print(f"{sum(results)} of {len(results)}")
    assert sum(results) >= 0.9 * len(results)


@pytest.mark.heavy
def test_no_model_type_is_silently_misread_and_nine_in_ten_are_read_right(tmp_path):
    observed = observe()
    verdicts = {each["type"]: verdict(each, tmp_path) for each in observed}
    print(Counter(verdicts.values()))
    assert [name for name, each in verdicts.items() if each == "misread"] == []
    attending = [verdicts[each["type"]] for each in observed if each.get("layers")]
    print(f"{attending.count('right')} of {len(attending)} that were seen to attend")
    assert attending.count("right") >= 0.9 * len(attending)
