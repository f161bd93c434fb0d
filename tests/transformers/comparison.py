"""One model under lowtri against the same model under eager, in every way that it can be run."""

import copy
import functools
import inspect
import warnings

import tiny_models
import torch
import transformers

import lowtri.torch

TOLERANCE = 5e-4  # of an output's largest value


def forward(model, inputs, **options):
    return model(**inputs, **options)


def padding(inputs, side):
    name = next(each for each in ("input_ids", *inputs) if each in inputs)
    length = inputs[name].shape[1]
    real = torch.arange(length) >= torch.tensor([[0], [length // 5]])
    return real if side == "left" else real.flip(1)


def padded(model, inputs, side):
    return model(**inputs, attention_mask=padding(inputs, side).long())


def new_cache(config):
    if config._attn_implementation == "lowtri":
        return lowtri.torch.Cache(config)
    cache = transformers.DynamicCache(config=config)
    if config.is_encoder_decoder:
        return transformers.EncoderDecoderCache(cache, transformers.DynamicCache(config=config))
    return cache


def generate(model, inputs, pad=False, own_cache=False, beams=1, **options):
    if own_cache:
        options["past_key_values"] = new_cache(model.config)
    if options.get("prompt_lookup_num_tokens"):
        inputs = {name: value[:1] for name, value in inputs.items()}
        inputs["input_ids"] = inputs["input_ids"][:, :7].repeat(1, 3)
    elif "input_ids" in inputs and pad:
        inputs = inputs | {"attention_mask": padding(inputs, "left").long()}
    options |= {"max_new_tokens": 3, "do_sample": False, "num_beams": beams, "eos_token_id": None}
    return model.generate(
        **inputs, **options, output_logits=True, return_dict_in_generate=True
    ).logits


def uses(model, kinds):
    """Ways to run a model, by name."""
    takes = inspect.signature(model.forward).parameters
    takes_cache = not takes.keys().isdisjoint({"cache", "past_key_values"})
    for kind, inputs in kinds.items():
        use = functools.partial(functools.partial, inputs=inputs)
        yield kind, use(forward)
        if "attention_mask" in takes and ("input_ids" in inputs or kind != "images"):
            yield f"{kind}, padded on the right", use(padded, side="right")
            yield f"{kind}, padded on the left", use(padded, side="left")
        if "logits_to_keep" in takes:
            yield f"{kind}, last rows", use(forward, logits_to_keep=4)
        if (
            isinstance(model, transformers.GenerationMixin)
            and takes_cache
            and kind == next(iter(kinds))
        ):
            yield "generate", use(generate, pad=True)
            if model._supports_default_dynamic_cache():
                yield "lowtri's cache", use(generate, pad=True, own_cache=True)
                yield "beams", use(generate, pad=True, own_cache=True, beams=2)
            yield "prompt lookup", use(generate, prompt_lookup_num_tokens=3)
            yield "static cache", use(generate, cache_implementation="static")


def floats(output):
    if isinstance(output, torch.Tensor):
        return [output] if output.is_floating_point() and output.numel() else []
    if isinstance(output, dict):
        # Only eager returns its weights unasked.
        output = [value for name, value in output.items() if "attentions" not in str(name)]
    return [x for each in output for x in floats(each)] if isinstance(output, list | tuple) else []


def outputs(model, use):
    torch.manual_seed(2)
    return floats(use(model))


def difference(ours, expected):
    """The largest error where eager is finite, as a part of that output's largest value."""
    if [each.shape for each in ours] != [each.shape for each in expected]:
        return torch.inf
    worst = 0.0
    for one, other in zip(ours, expected, strict=True):
        if (finite := other.abs() < 1e30).any():
            error = (one - other)[finite].abs().nan_to_num(torch.inf).max()
            worst = max(worst, float(error / other[finite].abs().max().clamp(min=1e-6)))
    return worst


def failure(error):
    named = isinstance(error, ValueError) and "lowtri" in str(error)
    return "refused" if named else "wrong", f"{type(error).__name__}: {error}"[:200]


def is_unstable(eager, use, expected, error):
    """Whether eager itself moves about as far when its weights change in their last bits."""
    nudged = copy.deepcopy(eager)
    for parameter in nudged.parameters():
        if parameter.is_floating_point():
            parameter.mul_(1 + 3e-7 * torch.randn_like(parameter))
    return error < 4 * difference(outputs(nudged, use), expected)


def is_as_sdpa(eager, use, found):
    """Whether sdpa, in each part of the model that has it, gives what lowtri found."""
    model = copy.deepcopy(eager)
    for layer in model.modules():
        if getattr(layer, "_supports_sdpa", False):
            layer.config._attn_implementation_internal = "sdpa"
    return difference(found, outputs(model, use)) <= TOLERANCE


def verdict_on(ours, eager, use, expected):
    before = lowtri.torch.stats()["served"]
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            error = difference(found := outputs(ours, use), expected)
    except Exception as raised:
        return failure(raised)
    if error > TOLERANCE:
        booleans = any("reads a boolean mask" in str(each.message) for each in warned)
        if booleans and is_as_sdpa(eager, use, found):
            return "as sdpa", f"{error:.1e}"
        return "unstable" if is_unstable(eager, use, expected, error) else "wrong", f"{error:.1e}"
    return "served" if lowtri.torch.stats()["served"] > before else "not reached", f"{error:.1e}"


def compare(eager, fields, kinds):
    """A verdict and its cause for each use that eager survives."""
    try:
        ours = tiny_models.twin(eager, fields, "lowtri")
    except Exception as error:
        return {"loading": failure(error)}
    verdicts = {}
    for name, use in uses(eager, kinds):
        try:
            expected = outputs(eager, use)
        except Exception:
            continue
        if any(each.isfinite().any() for each in expected):
            verdicts[name] = verdict_on(ours, eager, use, expected)
    return verdicts
