"""Gradients that can be differentiated again, which PyTorch computes from a square of weights."""

from typing import Any

import torch
from torch import Tensor

import lowtri
from lowtri import _torch_internals as internals
from lowtri.torch._onnx import capped_products, for_each_head, per_head
from lowtri.torch._op_call import rules_of
from lowtri.torch._stats import hand_back

_COARSE_LSE = 256  # from here on, rounding hides a row's sum in its LSE


def _change(values: Tensor) -> Tensor:
    """Zero, with the derivative of those values that are finite."""
    return torch.where(values.isfinite(), values - values.detach(), 0).float()


def _sink_weights(sinks: Tensor, weights: Tensor, lse: Tensor) -> Tensor:
    lse = lse.detach().nan_to_num(neginf=0)[..., None]
    by_lse = (per_head(sinks.detach()) - lse).exp()
    left_over = (1 - weights.sum(3, keepdim=True)).clamp(min=0)
    return torch.where((lse.abs() < _COARSE_LSE) | (by_lse == 0), by_lse, left_over)


def _attend(inputs: tuple[Any, ...], lse: Tensor, rules: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """lowtri's weights hold every rule. Here each is multiplied by exp(change in its score), which
    is one, and has the right derivatives."""
    q, k, v, bias, sinks = inputs
    with torch.no_grad():
        kept = lowtri.weights(q, k, **rules)
        weights = lowtri.weights(q, k, **{name: rules[name] for name in rules if name != "dropout"})

    # A key that is not finite has shown in the weights or the result, unless it is hidden.
    k, v = (each.float().nan_to_num(0, 0, 0) for each in (k, v))
    score = capped_products(q, k, rules)
    change = score - score.detach()
    if bias is not None:
        factor = per_head(rules["bias_scale"]) if "bias_scale" in rules else 1
        change = change + _change(bias) * factor
    growth = torch.where(weights != 0, change, 0).exp()

    total = (weights * growth).sum(3, keepdim=True)
    if sinks is not None:
        total = total + _sink_weights(sinks, weights, lse) * per_head(_change(sinks)).exp()
    total = torch.where(total == 0, 1, total)
    out = (kept * growth / total) @ for_each_head(v, rules.get("v_descale"), q.shape[1])
    return out, total[..., 0].log()


def gradients(
    inputs: tuple[Any, ...],
    wanted: list[bool],
    lse: Tensor,
    d_out: Tensor,
    d_lse: Tensor | None,
    options: dict[str, Any],
) -> tuple[Tensor, ...]:
    if options.get("cu_seqlens_q") is not None or options.get("cu_seqlens_k") is not None:
        raise ValueError("create_graph is set, but a packed batch has no second derivative")
    hand_back("second derivative")
    # A view of each, since one tensor may be several of them.
    inputs = tuple(None if each is None else each.view_as(each) for each in inputs)
    rules = rules_of(options | {"bias": inputs[3], "sinks": inputs[4]})
    rules.pop("threads", None)
    with torch.autocast("cpu", enabled=False):
        out, lse_change = _attend(inputs, lse, rules)
    learners = [each for each, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    results = out, lse_change
    seeds = d_out.float(), torch.zeros_like(lse_change) if d_lse is None else d_lse
    pairs = [pair for pair in zip(results, seeds, strict=True) if pair[0].requires_grad]
    outputs, output_gradients = zip(*pairs, strict=True)
    return tuple(torch.autograd.grad(outputs, learners, output_gradients, create_graph=True))


def _replace_fused_gradients(found: tuple[Any, ...], d_results: tuple[Any, ...]) -> Any:
    if not torch.is_grad_enabled() or d_results[0] is None:
        return None
    node = internals.current_node()
    inputs = *internals.saved_by(node, "query", "key", "value", "attn_mask"), None
    lse, causal, scale = internals.saved_by(node, "logsumexp", "is_causal", "scale")
    wanted = [*(each is not None for each in found), False, False]
    options = {"causal": causal, "q_offset": 0, "scale": scale}
    ours = iter(gradients(inputs, wanted, lse, d_results[0], None, options))
    return tuple(None if each is None else next(ours) for each in found)


def take_over_fused_node() -> None:
    """As PyTorch's fused node starts under create_graph. Its gradients have no derivative."""
    node = internals.current_node()
    if "lowtri" not in node.metadata:
        node.metadata["lowtri"] = node.register_hook(_replace_fused_gradients)
