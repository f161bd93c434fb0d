"""The attention layers that a model really runs, seen in its eager arithmetic.

    python tests/transformers/observed_layers.py [MODEL_TYPE...]

prints a line of JSON for each type: a narrow config of full depth, and what a pass over it did.
"""

import inspect
import json
import multiprocessing
import resource
import sys
import warnings

import tiny_configs
import tiny_inputs
import tiny_models
import torch
import transformers
from sweep import BYTES, TooSlow, time_limit
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import initialization

SECONDS = 5
BATCH = 2  # of tiny_inputs
MOST_PARAMETERS = 400_000_000
NOISE = torch.randn(1 << 20, generator=torch.Generator().manual_seed(0)) / 30


class Observer(TorchDispatchMode):
    """Attention is a softmax whose weights are then the left side of a batched product."""

    def __init__(self):
        super().__init__()
        self.products, self.weights, self.layers = [], None, []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        name = operator.overloadpacket.__name__
        if name in ("_softmax", "_safe_softmax") and result.ndim >= 3:
            self.weights = result
        elif name in ("bmm", "baddbmm"):
            left, right = arguments[-2:]
            if self.weights is not None and left.min() >= 0 and self.products:
                self.add_layer(left, right)
                self.products = []
            else:
                self.products.append((result.numel(), left.shape[-1]))
            self.weights = None
        return result

    def add_layer(self, weights, values):
        *_, queries, _ = self.weights.shape
        visible = weights.reshape(-1, queries, weights.shape[-1]) > 0
        heads = self.weights.shape[1] if self.weights.ndim == 4 else len(visible) // BATCH
        sequences = max(len(visible) // max(heads, 1), 1)
        widths = [width for size, width in self.products if size == weights.numel()]
        self.layers.append(
            {
                "heads": heads,
                "kv_heads": len(values[: len(values) // sequences].unique(dim=0)),
                "widths": widths,  # an indexer or a position term has a product of this size too
                "value_width": values.shape[-1],
                "queries": queries,
                "keys": weights.shape[-1],
                "first_row_sees": int(visible[0, 0].sum()),
                "last_row_sees": int(visible[0, -1].sum()),
            }
        )


def build(model_class, fields):
    """Initialising would take most of the time."""
    with initialization.no_init_weights():
        model = tiny_models.build(model_class, fields, "eager")
    if model.num_parameters() > MOST_PARAMETERS:
        raise MemoryError(f"{model.num_parameters()} parameters")
    for index, parameter in enumerate(model.parameters()):
        for start, piece in enumerate(parameter.view(-1).split(len(NOISE) // 2), index):
            piece.copy_(NOISE[start : start + len(piece)])
        if parameter.ndim == 1 and parameter.is_floating_point():
            parameter += 0.5
    return model


def run(model):
    """On text alone where the model allows it."""
    takes = inspect.signature(model.forward).parameters
    text = {"input_ids": tiny_inputs.tokens()}
    if "decoder_input_ids" in takes:
        text["decoder_input_ids"] = tiny_inputs.tokens(13)
    try:
        with Observer() as observer:
            model(**text)
    except Exception:
        inputs = next(iter(tiny_inputs.inputs_for(model).values()))
        with Observer() as observer:
            model(**inputs)
    return observer.layers


@torch.no_grad()
def observe(model_type):
    failure = "no model"
    classes = tiny_models.model_classes(model_type)
    order = (("depth",), ("depth", "blanks"), (), ("blanks",), ("sizes", "blanks"))
    for fields in tiny_configs.candidates(model_type, order) if classes else ():
        for model_class in list(classes):
            try:
                with time_limit(SECONDS), sdpa_kernel(SDPBackend.MATH):
                    layers = run(model := build(model_class, fields))
                model.config.architectures = [model_class.__name__]
                return {"config": json.loads(model.config.to_json_string()), "layers": layers}
            except (Exception, TooSlow) as error:
                failure = f"{type(error).__name__}: {error}"[:120]
                if isinstance(error, tiny_inputs.NoInputs | TooSlow):
                    classes.remove(model_class)
    return {"failure": failure}


def confined(model_type, pipe):
    resource.setrlimit(resource.RLIMIT_CPU, (3 * SECONDS, 3 * SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    found = {}
    try:
        found["default"] = json.loads(transformers.CONFIG_MAPPING[model_type]().to_json_string())
        pipe.send(found)
        pipe.send(observe(model_type))
    except Exception as error:
        pipe.send({"failure": str(error)[:120]})


def in_a_process(model_type):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=confined, args=(model_type, theirs))
    child.start()
    theirs.close()
    found = {"type": model_type}
    try:
        while ours.poll(20 * SECONDS):
            found |= ours.recv()
    except EOFError:
        pass
    child.kill()
    child.join()
    return found


def main(model_types):
    torch.set_num_threads(1)  # OpenMP's threads would not survive the fork
    torch.backends.mha.set_fastpath_enabled(False)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    observe("llama")  # whatever a first model loads lazily is then loaded once
    for model_type in model_types or sorted(transformers.CONFIG_MAPPING.keys()):
        print(json.dumps(in_a_process(model_type)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
