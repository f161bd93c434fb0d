"""A small random model of any type."""

import copy
import importlib

import torch
import transformers
from transformers import initialization
from transformers.models.auto import modeling_auto

MOST_PARAMETERS = 80_000_000
HEADS_FIRST = ("IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ")


def model_classes(model_type):
    """The classes that take this type's config, those that can generate first."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    tables = [f"MODEL_FOR_{head}_MAPPING_NAMES" for head in HEADS_FIRST]
    if model_type not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        tables.append("MODEL_FOR_CAUSAL_LM_MAPPING_NAMES")
    names = [
        getattr(modeling_auto, each).get(model_type) for each in (*tables, "MODEL_MAPPING_NAMES")
    ]
    found = [getattr(transformers, name, None) for name in names if isinstance(name, str)]
    module = config_class.__module__.replace(".configuration_", ".modeling_")
    if importlib.util.find_spec(module):
        found += [
            each
            for name, each in vars(importlib.import_module(module)).items()
            if getattr(each, "config_class", None) is config_class and "PreTrained" not in name
        ]
    return [each for each in dict.fromkeys(found) if each][:2]


def build(model_class, fields, implementation, device="cpu"):
    config = transformers.CONFIG_MAPPING[fields["model_type"]].from_dict(copy.deepcopy(fields))
    torch.manual_seed(0)
    with torch.device(device):
        options = {"attn_implementation": implementation, "dtype": torch.float32}
        return model_class._from_config(config, **options).eval()


def twin(eager, fields, implementation):
    """A model built for another implementation, on the same weights."""
    with initialization.no_init_weights():
        model = build(type(eager), fields, implementation)
    for name, layer in eager.named_modules():
        for held in ("_parameters", "_buffers"):
            if tensors := getattr(layer, held):
                getattr(model.get_submodule(name), held).update(tensors)
    return model


@torch.no_grad()
def enliven(model):
    """As initialised, scores are near zero and gates are shut, which would hide most faults."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        if not parameter.is_floating_point() or not parameter.numel():
            continue
        if parameter.squeeze().ndim > 1:
            inputs = parameter[0].numel() if parameter.ndim != 3 else max(parameter.shape[1:])
            parameter.uniform_(-1, 1).mul_((3 / inputs) ** 0.5)
        elif not 0.2 < parameter.abs().max() < 1e4:
            parameter.uniform_(-0.3, 0.3)
    return model
