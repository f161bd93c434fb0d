"""torch.export, torch.jit.trace and torch.onnx.export, through each entry point."""

import contextlib
import io

import pytest
import torch
from test_attention import CALLS, K, Q, V
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as sdpa

from lowtri.flash_attn import flash_attn_func, flash_attn_varlen_func
from lowtri.torch import activate, attention, stats
from lowtri.torch import scaled_dot_product_attention as drop_in

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


class Layer(nn.Module):
    """Calls attend(q, k, v, real) on projections of x, [batch, tokens, 32]."""

    def __init__(self, attend):
        super().__init__()
        self.attend, self.project = attend, nn.Linear(32, 96)

    def forward(self, x, real):
        q, k, v = self.project(x).view(*x.shape[:2], 3, 4, 8).permute(2, 0, 3, 1, 4)
        return self.attend(q, k, v, real)


def batch_of(sequences, tokens):
    real = torch.arange(tokens) < torch.randint(1, tokens + 1, (sequences, 1))
    return torch.randn(sequences, tokens, 32), real


def by_token(*tensors):
    return (each.transpose(1, 2) for each in tensors)


def packed(q, k, v, _):
    bounds = torch.arange(q.shape[0] + 1) * q.shape[2]
    tokens = (each.flatten(0, 1) for each in by_token(q, k, v))
    return flash_attn_varlen_func(*tokens, bounds, bounds, q.shape[2], q.shape[2], causal=True)


def forms_of(attend):
    return {
        "causal": lambda q, k, v, _: attend(q.contiguous(), k, v, is_causal=True),
        "padded": lambda q, k, v, real: attend(q, k, v, real[:, None, None]),
        "three axes": lambda q, k, v, real: attend(q[:, 0], k[:, 0], v[:, 0], real[:, None] * 2.0),
        "five axes": lambda q, k, v, _: attend(
            q.unflatten(1, (2, 2)), k[:, None, :2], v[:, None, :2]
        ),
    }


OWN = {f"drop-in, {name}": form for name, form in forms_of(drop_in).items()} | {
    "rules": lambda q, k, v, real: attention(
        q, k, v, causal=True, key_ends=real.sum(1), window=(2, 0), q_offset=0
    ),
    "a length": lambda q, k, v, _: attention(q, k, v, causal=True, cache_lens=k.shape[2] - 1),
    "flash": lambda q, k, v, _: flash_attn_func(*by_token(q, k, v), causal=True),
}
ACTIVATED = {f"activate, {name}": form for name, form in forms_of(sdpa).items()}
FORMS = OWN | ACTIVATED | {"packed": packed}


def block_for(name):
    return activate() if name in ACTIVATED else contextlib.nullcontext()


def dynamic_shapes():
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", min=3)}
    return axes, axes


def test_a_window_may_follow_an_exported_length():
    layer = Layer(lambda q, k, v, _: attention(q, k, v, window=(k.shape[2] // 2, 0)))
    program = torch.export.export(layer, batch_of(2, 5), dynamic_shapes=dynamic_shapes())
    inputs = batch_of(3, 40)
    torch.testing.assert_close(program.module()(*inputs), layer(*inputs))


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("name", FORMS)
def test_an_exported_program_takes_any_batch_and_length(name, strict):
    layer = Layer(FORMS[name])
    with block_for(name):
        program = torch.export.export(
            layer, batch_of(2, 5), dynamic_shapes=dynamic_shapes(), strict=strict
        )
        torch.export.save(program, file := io.BytesIO())
        exported = torch.export.load(file).module()
        for inputs in (batch_of(3, 3), batch_of(5, 70)):
            expected = layer(*inputs)
            stats(reset=True)
            with torch.no_grad():
                torch.testing.assert_close(exported(*inputs), expected)
            is_small = name == "activate, five axes" and len(inputs[0]) == 3
            assert stats()["served"] == (not is_small)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize("name", FORMS)
def test_a_trace_takes_other_inputs(name, mode):
    layer, inputs = Layer(FORMS[name]), batch_of(3, 9)
    with block_for(name), mode():
        torch.jit.save(torch.jit.trace(layer, batch_of(2, 5)), file := io.BytesIO())
        expected = layer(*inputs)
        stats(reset=True)
        file.seek(0)
        torch.testing.assert_close(torch.jit.load(file)(*inputs), expected)
    assert stats()["served"] == ("axes" not in name)


def through_onnx(module, example, inputs, **options):
    onnxruntime = pytest.importorskip("onnxruntime")
    names = [f"input{index}" for index in range(len(inputs))]
    if options["dynamo"]:
        pytest.importorskip("onnxscript")
        program = torch.onnx.export(module.eval(), example, input_names=names, **options)
        model = program.model_proto.SerializeToString()
    else:
        torch.onnx.export(module, example, file := io.BytesIO(), input_names=names, **options)
        model = file.getvalue()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    feeds = {each.name: inputs[names.index(each.name)].numpy() for each in session.get_inputs()}
    return [torch.from_numpy(each) for each in session.run(None, feeds)]


EXPORTERS = pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.heavy)])


@EXPORTERS
@pytest.mark.parametrize("name", [name for name in OWN | ACTIVATED if "axes" not in name])
def test_an_onnx_model_takes_other_inputs(name, dynamo):
    layer, inputs = Layer(FORMS[name]), batch_of(3, 9)
    axes = {"dynamic_axes": {f"input{index}": {0: "batch", 1: "tokens"} for index in (0, 1)}}
    axes = {"dynamic_shapes": dynamic_shapes()} if dynamo else axes
    with block_for(name):
        (found,) = through_onnx(layer, batch_of(2, 5), inputs, dynamo=dynamo, **axes)
    torch.testing.assert_close(found, layer(*inputs))


@EXPORTERS
def test_an_encoder_under_activate_is_exported_to_onnx(dynamo):
    model = nn.Sequential(nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)).eval()
    x = torch.randn(2, 5, 32)
    with activate():
        (found,) = through_onnx(model, (-x,), (x,), dynamo=dynamo)
    torch.testing.assert_close(found, model(x))


@EXPORTERS
@pytest.mark.parametrize("arguments", CALLS, ids="-".join)
def test_every_rule_is_exported_to_onnx_or_named(arguments, dynamo):
    rules = {"q": Q, "k": K, "v": V} | arguments | {"return_lse": True}
    q, k, v = rules.pop("q"), rules.pop("k").float(), rules.pop("v").float()
    module = type("Call", (nn.Module,), {"forward": lambda _, x: attention(x, k, v, **rules)})()
    if refused := rules.keys() & {"cu_seqlens_q", "page_table", "dropout"}:
        # After a refusal the newer exporter tries another tracer, and then names the op.
        message = "lowtri" if dynamo else f"{min(refused)} is set"
        with pytest.raises((ValueError, RuntimeError), match=message):
            through_onnx(module, (-q,), (q,), dynamo=dynamo)
    else:
        torch.testing.assert_close(through_onnx(module, (-q,), (q,), dynamo=dynamo), module(q))
