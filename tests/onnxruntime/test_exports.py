"""Whole models: what torch.onnx writes for transformers, and published files."""

import numpy as np
import onnx
import onnx_exports
import pytest
import torch
import transformers
from graphs import Graph, compare, serve, stock_session
from onnx_builder import LOWEST
from onnx_memory import run_bytes

heavy = pytest.mark.heavy
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
# Each model's further settings, and its attention layers.
TINY = {
    "bert": ({"intermediate_size": 32}, 2),
    "gpt2": ({}, 2),
    "llama": ({"intermediate_size": 32, "num_key_value_heads": 2}, 2),
    "t5": ({"d_kv": 8, "d_ff": 32, "num_decoder_layers": 2}, 6),
    "vit": ({"intermediate_size": 32, "image_size": 64, "patch_size": 8}, 2),
    "whisper": (
        {
            "decoder_layers": 2,
            "decoder_attention_heads": 4,
            "max_source_positions": 50,
            "pad_token_id": 0,
        },
        6,
    ),
}
TRACED, DYNAMO, NODES = {"dynamo": False, "opset_version": 17}, {}, {"opset_version": 23}
EXPORTS = [
    *(pytest.param(name, attention, TRACED) for name in TINY for attention in ("eager", "sdpa")),
    pytest.param("bert", "sdpa", DYNAMO),
    *(pytest.param(name, "eager", DYNAMO, marks=heavy) for name in TINY),
    # torch.onnx fails on T5 with SDPA.
    *(
        pytest.param(name, "sdpa", DYNAMO, marks=heavy)
        for name in TINY
        if name not in ("bert", "t5")
    ),
    *(pytest.param(name, "sdpa", NODES, marks=heavy) for name in ("bert", "gpt2")),
]


@pytest.mark.parametrize(("name", "attention", "exporter"), EXPORTS, ids=str)
def test_every_layer_of_an_export_is_fused(tmp_path, name, attention, exporter):
    settings, layers = TINY[name]
    config = transformers.AutoConfig.for_model(name, **SIZES, **settings)
    config.initializer_range = config.init_std = 0.2  # or the weights would be nearly uniform
    torch.manual_seed(0)
    path = tmp_path / "model.onnx"
    model = transformers.AutoModel.from_config(config, attn_implementation=attention)
    onnx_exports.export(model, path, **exporter)

    feeds = onnx_exports.feeds_for(config, [70, 31, 0, 5])
    left_padded = {name: x[:, ::-1].copy() for name, x in feeds.items()}
    for each in feeds, left_padded, onnx_exports.feeds_for(config, [6]):
        assert "Softmax" not in compare(path, each, calls=layers, tolerance=1e-4).others


def test_multihead_attention_of_torch(tmp_path):
    """It merges the heads into the batch."""
    torch.manual_seed(0)
    module = torch.nn.TransformerEncoderLayer(32, 4, 32, dropout=0)
    x, padding = torch.randn(9, 3, 32), torch.arange(9) >= torch.tensor([[9], [4], [1]])
    path = tmp_path / "model.onnx"
    torch.onnx.export(module, (x, None, padding), path, input_names=["x", "padding"], dynamo=False)
    compare(path, {"x": x.numpy(), "padding": padding.numpy()})


@pytest.mark.parametrize(
    "split", [torch.unbind, lambda x: (x[0], x[1], x[2])], ids=["unbind", "index"]
)
def test_one_projection_for_q_k_and_v(tmp_path, split):
    class Attention(torch.nn.Module):
        def forward(self, x):
            batch, tokens, columns = x.shape
            q, k, v = split(x.reshape(batch, tokens, 3, 4, columns // 12).permute(2, 0, 3, 1, 4))
            return (q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5).softmax(3) @ v

    torch.manual_seed(0)
    path, axes = tmp_path / "model.onnx", {"x": {0: "batch", 1: "tokens"}}
    example = (torch.randn(2, 5, 96),)
    torch.onnx.export(
        Attention(), example, path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    compare(path, {"x": torch.randn(3, 11, 96).numpy()})


@heavy
@pytest.mark.parametrize("name", onnx_exports.CHECKPOINTS)
def test_a_real_checkpoint(name):
    path, feeds = onnx_exports.exported(name, [100, 30])
    (expected,) = stock_session(path).run(None, feeds)
    served = serve(path, feeds)
    assert served.calls == len(served.verdicts) == onnx_exports.CHECKPOINTS[name][2]
    assert np.linalg.norm(served.outputs[0] - expected) < 1e-4 * np.linalg.norm(expected)


@heavy
@pytest.mark.parametrize("lengths", [[12], [512, 200, 9, 0]], ids=str)
def test_minilm_as_published(lengths):
    feeds = onnx_exports.minilm_feeds(lengths)
    served = compare(onnx_exports.minilm(), feeds, calls=6, tolerance=1e-4)
    assert not {"Softmax", "Transpose", "Reshape"} & {*served.others}


@heavy
def test_minilm_in_int8_stays_as_close_to_float32():
    """Its rounding to bytes magnifies the last bit, so the two sides differ by more than 1e-4."""
    feeds = onnx_exports.minilm_feeds([512, 200, 9])
    (exact,) = stock_session(onnx_exports.minilm()).run(None, feeds)
    path = onnx_exports.minilm("model_quantized.onnx")
    (stock,) = stock_session(path).run(None, feeds)
    served = serve(path, feeds)
    assert served.calls == 6
    assert np.linalg.norm(served.outputs[0] - exact) < 1.05 * np.linalg.norm(stock - exact)


@heavy
def test_minilm_in_int8_agrees_until_attention_is_first_rounded():
    model = onnx.load(onnx_exports.minilm("model_quantized.onnx"))
    merged = next(node for node in model.graph.node if node.name.endswith("self/Reshape_3"))
    del model.graph.output[:]
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(merged.output[0]))
    feeds = onnx_exports.minilm_feeds([512, 200, 9])
    (expected,) = stock_session(model.SerializeToString()).run(None, feeds)
    served = serve(model.SerializeToString(), feeds)
    assert served.calls > 0 and "Softmax" not in served.others
    np.testing.assert_allclose(served.outputs[0], expected, rtol=0, atol=1e-4)


def test_memory_grows_linearly(tmp_path):
    graph = Graph()
    tokens, mask, _ = (graph.input(x, name) for name, x in onnx_exports.minilm_feeds([1]).items())
    x = graph.Gather(graph.normal(97, 64), graph.Mod(tokens, 97))
    q, k, v = (
        graph.Transpose(
            graph.Reshape(graph.MatMul(x, graph.normal(64, 64)), [0, 0, 2, 32]), perm=order
        )
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    bias = graph.Mul(graph.Sub(1.0, graph.Cast(graph.Unsqueeze(mask, [1, 2]), to=1)), float(LOWEST))
    out = graph.MatMul(graph.Softmax(graph.Add(graph.MatMul(q, k), bias)), v)
    path = tmp_path / "model.onnx"
    path.write_bytes(graph.model(out))

    one_square = 4 * 8192**2
    assert run_bytes(path, 8192, "stock", 2) > 2 * one_square
    assert run_bytes(path, 8192, "lowtri", 2) < one_square / 8
