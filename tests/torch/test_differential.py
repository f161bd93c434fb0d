"""Random programs around one attention call. Whatever PyTorch runs, lowtri runs and matches.

LOWTRI_TEST_PERCENT scales the number of programs.
"""

import contextlib
import math
import os
import random
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint

import lowtri.torch

PROGRAMS = 600 * int(os.environ.get("LOWTRI_TEST_PERCENT", "100")) // 100
# Seeds of kinds that only a long run meets.
RARE_KINDS = [1470, 2037, 2482, 4167, 6097, 9819, 17917]
CONTEXT = lowtri.Context()
F32, F16, BF16, F64 = torch.float32, torch.float16, torch.bfloat16, torch.float64
BOUNDS = {F64: 1e-9, F32: 1e-4, F16: 6e-3, BF16: 4e-2}
LAYOUTS = ["plain"] * 5 + ["by token"] * 3 + ["shuffled", "sliced", "strided", "expanded"]


def random_shapes(choice):
    def extent(*usual):
        return 0 if choice.random() < 0.015 else choice.choice(usual)

    def thinned(axes):
        if choice.random() < 0.85:
            return axes
        kept = axes[choice.choice([0, 0, choice.randint(0, len(axes))]) :]
        return [choice.choice([1, each]) for each in kept]

    leading = [extent(1, 2, 3) for _ in range(choice.choice([0, 1, 2, 2, 2, 2, 2, 3, 4]))]
    queries, keys = extent(1, 2, 7, 40), extent(1, 3, 7, 40, 70)
    width = extent(1, 8, 16, 21)
    value_width = width if choice.random() < 0.8 else extent(1, 5, 32)
    group = choice.choice([1, 1, 1, 2, 3]) if leading else 1
    q_leading = [*leading[:-1], leading[-1] * group] if leading else []
    k_leading = thinned(leading)
    v_leading = k_leading if choice.random() < 0.9 else thinned(leading)
    scores = [*q_leading, queries, keys]
    mask = [choice.choice([1, each, each]) for each in scores]
    return group, {
        "q": [*thinned(q_leading), queries, width],
        "k": [*k_leading, keys, width],
        "v": [*v_leading, keys, value_width],
        "mask": mask[choice.choice([0, 0, len(mask) - 2, choice.randint(0, len(mask))]) :],
    }


def fusable_shapes(choice):
    """As models have them, so that most reach the compiled kernels of activate()."""
    batch, kv_heads, group = choice.randint(1, 3), choice.randint(1, 2), choice.choice([1, 1, 3])
    queries, keys = choice.choice([1, 9, 20, 40, 40]), choice.choice([9, 40, 70])
    width, rows = choice.choice([8, 16, 21]), [batch, kv_heads * group, queries]
    mask = [choice.choice([1, each]) for each in rows] + [keys]
    cache = [batch, kv_heads, keys, width]
    return group, {
        "q": [*rows, width],
        "k": cache,
        "v": cache,
        "mask": mask[choice.choice([0, 2]) :],
    }


def random_program(seed, shapes_from):
    choice = random.Random(seed)

    def sometimes(share, *options):
        return choice.choice(options or [True]) if choice.random() < share else None

    group, shapes = shapes_from(choice)
    dtype = choice.choice([F32] * 8 + [BF16, BF16, F16, F16, F64])
    mask = sometimes(0.65, "boolean", "boolean", "padding", "additive", "bias", "lowest")
    names = ["q", "k", "v", "mask"] if mask else ["q", "k", "v"]
    dtypes = {name: sometimes(0.03, F32, BF16) or dtype for name in names}
    if mask:
        dtypes["mask"] = choice.choice([dtype, dtype, F32])
    if mask == "boolean" or (mask == "padding" and sometimes(0.5)):
        dtypes["mask"] = torch.bool
    has_heads = all(shapes[name][-3:-2] != [0] for name in "qkv")  # or PyTorch divides by zero
    return SimpleNamespace(
        seed=seed,
        shapes=shapes,
        dtypes=dtypes,
        mask=mask,
        layouts={name: choice.choice(LAYOUTS) for name in names},
        learners=[name for name in names if dtypes[name] != torch.bool and sometimes(0.6)],
        made_in_inference=[name for name in names if sometimes(0.07)],
        edited=[name for name in [*names, "out"] if sometimes(0.15)],
        options={
            "is_causal": bool(sometimes(0.03 if mask else 0.5)),
            "scale": sometimes(0.3, 0.4, 1, 0.0, -0.2),
            "enable_gqa": bool(sometimes(0.95 if group > 1 else 0.1)) and has_heads,
            "dropout_p": sometimes(0.1, 1e-12, 1e-12, 1.0) or 0.0,  # the two that are not random
        },
        autocast=sometimes(0.2, BF16, BF16, F16),
        mode=sometimes(0.25, torch.no_grad, torch.inference_mode) or torch.enable_grad,
        reentrant=sometimes(0.1, True, False),
        backward=sometimes(0.5, "sum", "create_graph", "batched", "twice") or "plain",
    )


def laid_out(values, layout, choice):
    axes = list(range(values.ndim))
    if layout == "plain" or not axes:
        return values
    if layout == "expanded":
        return values.narrow(axis := choice.choice(axes), 0, min(1, values.shape[axis])).expand_as(
            values
        )
    if layout in ("sliced", "strided"):
        room = values.new_zeros(*values.shape[:-1], 2 * values.shape[-1] + 1)
        view = room[..., 1::2] if layout == "strided" else room[..., 1 : values.shape[-1] + 1]
        return view.copy_(values)
    if layout == "shuffled":
        choice.shuffle(axes)
    else:
        axes[-3:-1] = axes[-3:-1][::-1]
    return torch.empty_permuted(values.shape, axes, dtype=values.dtype).copy_(values)


def mask_values(kind, shape, dtype):
    seen = torch.rand(shape) < 0.7
    if kind == "padding" and shape:
        rows = [1 if axis else extent for axis, extent in enumerate(shape[:-1])]
        seen = (torch.arange(shape[-1]) < torch.rand(*rows, 1) * 2 * shape[-1] - 1).expand(shape)
    if dtype == torch.bool:
        return seen.clone()
    values = torch.randn(shape, dtype=dtype) * (kind == "bias")
    return values.masked_fill(~seen, torch.finfo(dtype).min if kind == "lowest" else -math.inf)


def inputs_of(program):
    torch.manual_seed(program.seed)
    choice, inputs = random.Random(program.seed), {}
    for name, dtype in program.dtypes.items():
        shape = program.shapes[name]
        with torch.inference_mode(name in program.made_in_inference):
            values = (
                mask_values(program.mask, shape, dtype) if name == "mask" else torch.randn(shape)
            )
            inputs[name] = laid_out(values.to(dtype), program.layouts[name], choice).detach()
        if name in program.learners and name not in program.made_in_inference:
            inputs[name].requires_grad_()
    return inputs


def overwrite(tensor):
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.fill_(1)


def gradients(kind, out, learners):
    seeds = torch.randn(2, *out.shape, generator=torch.Generator().manual_seed(0)).to(out.dtype)
    options = {"allow_unused": True, "create_graph": kind in ("create_graph", "twice")}
    if kind == "sum":
        out.sum().backward()
        return [each.grad for each in learners]
    if kind == "batched":
        return torch.autograd.grad(out, learners, seeds, is_grads_batched=True, **options)
    first = torch.autograd.grad(out, learners, seeds[0], **options)
    if kind != "twice":
        return first
    size = sum(each.float().square().sum() for each in first if each is not None)
    return torch.autograd.grad(size, learners, allow_unused=True)


def run(program, attend, block=contextlib.nullcontext):
    """The result, then the gradients, which are taken after the block has ended."""
    inputs = inputs_of(program)

    def layer(*tensors):
        return attend(*tensors, **program.options)

    autocast = torch.autocast("cpu", program.autocast or BF16, bool(program.autocast))
    with block(), program.mode(), autocast:
        if program.reentrant is None:
            out = layer(*inputs.values())
        else:
            out = checkpoint(layer, *inputs.values(), use_reentrant=program.reentrant)
        if "out" in program.edited:
            out.mul_(2)
    # A checkpoint would recompute from edited inputs, with or without an error.
    for name in inputs.keys() & program.edited if program.reentrant is None else ():
        overwrite(inputs[name])
    learners = [each for each in inputs.values() if each.requires_grad]
    if not out.requires_grad:
        return [out]
    found = gradients(program.backward, out, learners)
    return [out, *(torch.zeros(()) if each is None else each for each in found)]


def matches(found, expected, bound):
    """A gradient that is left out counts as zero."""
    if (
        found.ndim
        and expected.ndim
        and (found.shape, found.dtype) != (expected.shape, expected.dtype)
    ):
        return False
    found, expected = torch.broadcast_tensors(found.detach().double(), expected.detach().double())
    is_number = expected.isfinite()
    error, size = (found - expected)[is_number].norm(), expected[is_number].norm()
    return bool(error <= bound * (size + math.sqrt(expected.numel())))


def steps(out):
    """The strides that decide what view() allows."""
    return [
        step for step, size in zip(out.stride(), out.shape, strict=True) if size > 1 and out.numel()
    ]


def check(program, attend, block, stock):
    found = run(program, attend, block)
    assert len(found) == len(stock)
    assert steps(found[0]) == steps(stock[0])
    types = [*program.dtypes.values(), program.autocast]
    bound = max(BOUNDS.get(each, 0) for each in types) * (4 if program.backward == "twice" else 1)
    if all(map(matches, found, stock, [bound] * len(stock))):
        return
    # PyTorch's fused backward pass is wrong for a row that holds only the lowest float.
    with sdpa_kernel(SDPBackend.MATH):
        unfused = run(program, sdpa)
    assert matches(found[0], stock[0], bound)
    assert [matches(*pair, bound) for pair in zip(found, unfused, strict=True)] == [True] * len(
        found
    )


@contextlib.contextmanager
def activated_in_python():
    """Inside a Context, the package takes small calls too."""
    with CONTEXT, lowtri.torch.activate():
        yield


@pytest.mark.filterwarnings("ignore:None of the inputs", "ignore:.*performance drop")
@pytest.mark.parametrize(
    ("attend", "block", "shapes_from", "forward", "backward"),
    [
        (
            lowtri.torch.scaled_dot_product_attention,
            contextlib.nullcontext,
            random_shapes,
            0.7,
            0.25,
        ),
        (sdpa, activated_in_python, random_shapes, 0.7, 0.25),
        (sdpa, lowtri.torch.activate, random_shapes, 0.15, 0.04),  # most are small and unfused
        (sdpa, lowtri.torch.activate, fusable_shapes, 0.4, 0.12),
    ],
    ids=["drop-in", "activate, in Python", "activate", "activate, fused"],
)
def test_whatever_pytorch_runs(attend, block, shapes_from, forward, backward):
    """`forward` and `backward` are the least shares of the programs that lowtri must serve."""
    counts = Counter()
    for seed in [*range(PROGRAMS), *RARE_KINDS]:
        program = random_program(seed, shapes_from)
        try:
            stock = run(program, sdpa)
        except (RuntimeError, IndexError):
            continue
        assert not lowtri.torch.stats()["served"]
        try:
            check(program, attend, block, stock)
        except Exception as error:
            raise AssertionError(program) from error
        served = lowtri.torch.stats(reset=True)["served"]
        counts.update(ran=1, forward=served > 0, backward=served > 1)
    assert counts["ran"] > 0.6 * PROGRAMS, counts
    assert counts["forward"] > forward * counts["ran"], counts
    assert counts["backward"] > backward * counts["ran"], counts
