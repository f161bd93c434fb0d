"""Models under attn_implementation="lowtri" leave Python, and then take other lengths."""

import pytest
import torch
import transformers
from small import assert_close, prompts, tiny

from lowtri.torch import stats

LENGTH = torch.export.Dim("length", min=2, max=200)
SHAPES = ({1: LENGTH}, {1: LENGTH})


class Hidden(torch.nn.Module):
    def __init__(self, name, implementation):
        super().__init__()
        self.model = tiny(name, implementation, transformers.AutoModel, num_hidden_layers=1)
        self.eval()

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask, use_cache=False).last_hidden_state


@pytest.mark.parametrize(
    ("name", "strict", "length"),
    [("llama", False, 8), ("llama", True, 40), ("bert", False, 40), ("granite_swa", False, 8)],
)
def test_an_exported_program(name, strict, length):
    given = tuple(prompts(3, length).values())
    program = torch.export.export(
        Hidden(name, "lowtri"), given, dynamic_shapes=SHAPES, strict=strict
    )
    for batch in (prompts(1, 2), prompts(11, 31), prompts(-11, 150)):
        assert_close(program.module()(*batch.values()), Hidden(name, "eager")(*batch.values()))
    assert stats() == {"served": 3, "handed_back": {}}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["bert", "gemma2"])
def test_an_onnx_graph(name, dynamo, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    given, batch, path = prompts(3, 12), prompts(11, 40), tmp_path / "model.onnx"
    options = {"dynamic_axes": {each: {1: "length"} for each in given}}
    if dynamo:
        pytest.importorskip("onnxscript")
        options = {"dynamic_shapes": SHAPES}
    model = Hidden(name, "lowtri")
    torch.onnx.export(
        model, (*given.values(),), path, input_names=[*given], dynamo=dynamo, **options
    )
    feeds = {each: value.numpy() for each, value in batch.items()}
    (found,) = onnxruntime.InferenceSession(path).run(None, feeds)
    assert_close(torch.from_numpy(found), Hidden(name, "eager")(**batch))
