"""lowtri.torch.Cache against DynamicCache, over random operations and trainable weights.

LOWTRI_TEST_PERCENT scales the number of seeds.
"""

import copy
import functools
import os
import pickle
import random

import pytest
import torch
from small import assert_close, rounding_cache, tiny

from lowtri.torch import Cache

SEEDS = 120 * int(os.environ.get("LOWTRI_TEST_PERCENT", "100")) // 100
MODES = [torch.enable_grad] * 3 + [torch.no_grad] * 2 + [torch.inference_mode]
BEFORE_THE_CACHE = ["embed_tokens", "k_proj", "v_proj"]
AFTER_THE_CACHE = ["q_proj", "o_proj", "down_proj", "lm_head"]
model_of = functools.cache(tiny)


class Program:
    """Operations on a cache, each of which draws its own arguments."""

    def __init__(self, model, cache, seed, exact):
        self.model, self.cache, self.exact = model, cache, exact
        self.draw, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        self.batch, self.losses, self.learned, self.held, self.seen = 2, [], [], [], []

    def random(self, *shape):
        return torch.randn(shape, generator=self.generator)

    def learn(self, *shape):
        self.learned.append(self.random(*shape).requires_grad_(self.exact))
        return self.learned[-1]

    def side(self):
        return self.draw.choice(self.cache.layers), self.draw.choice(["keys", "values"])

    def step(self):
        length = self.draw.choice([1, 1, 1, 2, 5, 9, 140])
        ids = torch.randint(3, 99, (self.batch, length), generator=self.generator)
        with self.draw.choice(MODES)():
            logits = self.model(ids, past_key_values=self.cache).logits
        self.seen.append(logits.detach())
        if logits.requires_grad:
            self.losses.append((logits * self.random(*logits.shape)).mean(1).sum() / 10)

    def prefix(self):
        for index in range(len(self.cache.layers)):
            self.cache.update(*self.learn(2, 1, 2, 3, 32).expand(2, self.batch, 2, 3, 32), index)

    def reset(self):
        self.cache.reset()

    def crop(self):
        self.cache.crop(-self.draw.randint(0, min(6, self.cache.get_seq_length())))

    def reorder(self):
        self.cache.reorder_cache(torch.randint(self.batch, (self.batch,), generator=self.generator))

    def select(self):
        self.cache.batch_repeat_interleave(2)
        rows = self.draw.sample(range(2 * self.batch), self.draw.randint(1, 2))
        self.cache.batch_select_indices(torch.tensor(rows))
        self.batch = len(rows)

    def duplicate(self):
        duplicate = self.draw.choice([copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
        with self.draw.choice(MODES)():
            self.cache.layers = duplicate(self.cache.layers)

    def hold(self):
        held = getattr(*self.side())
        self.held.append(self.draw.choice([lambda: held, lambda: held[:, :, -2:]])())

    def let_go(self):
        self.seen += [each.detach().clone() for each in self.held]
        self.held.clear()

    def penalise(self):
        self.losses.append((getattr(*self.side()) * self.learn(32)).sum() / 100)

    def edit(self):
        getattr(*self.side())[:, :, :2].zero_()

    def steer(self):
        if self.exact:
            getattr(*self.side()).add_(self.learn(32))

    def replace(self):
        layer, name = self.side()
        setattr(layer, name, getattr(layer, name).flip(2))

    def unfreeze(self):
        held = getattr(*self.side())
        if self.exact and not held.requires_grad:
            self.learned.append(held.requires_grad_())

    def gradients(self):
        leaves = [each for each in (*self.model.parameters(), *self.learned) if each.requires_grad]
        losses = [each for each in self.losses if each.requires_grad]
        if not losses:
            return []
        return torch.autograd.grad(sum(losses), leaves, materialize_grads=True)


ANY_TIME = ["step"] * 12 + ["prefix"]
ONCE_FILLED = ["crop"] * 6 + ["hold"] * 3 + ["reset", "duplicate", "let_go"]
ONCE_FILLED += ["reorder", "select"] * 2 + ["penalise", "edit", "steer", "replace", "unfreeze"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(SEEDS))
@torch.enable_grad()
def test_whatever_transformers_cache_runs(seed):
    draw = random.Random(seed)
    dtype = draw.choice([None, None, None, None, "f16", "q8_0"])
    # With one layer, the states do not depend on attention, so that both round the same values.
    model = model_of(
        draw.choice(["llama", "mistral"]),
        draw.choice(["lowtri", "lowtri", "sdpa", "eager"]) if seed % 2 else "lowtri",
        num_hidden_layers=1 if dtype else draw.randint(1, 2),
    )
    trained = draw.sample(AFTER_THE_CACHE + BEFORE_THE_CACHE * (not dtype), draw.randint(0, 2))
    trained += ["q_proj"] * draw.randint(0, 1)
    for name, weight in model.named_parameters():
        weight.requires_grad_(name.split(".")[-2] in trained)
    caches = rounding_cache(model.config, dtype), Cache(model.config, dtype)
    stock, ours = (Program(model, cache, seed, dtype is None) for cache in caches)
    if draw.random() < 0.7:
        for cache in caches:
            cache.activate_past_recording()

    for _ in range(draw.randint(4, 16)):
        operation = draw.choice(ANY_TIME + ONCE_FILLED * bool(stock.cache.get_seq_length()))
        if operation in ("edit", "steer"):  # earlier views of the same rows would show it
            stock.let_go(), ours.let_go()
        try:
            getattr(stock, operation)()
        except RuntimeError:  # such as a crop past the window, or an edit of an inference tensor
            del stock.learned[len(ours.learned) :]
            break
        getattr(ours, operation)()
        assert ours.cache.get_seq_length() == stock.cache.get_seq_length()

    for program in (stock, ours):
        program.let_go()
    assert_close(ours.seen, stock.seen)
    try:
        expected = stock.gradients()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
    else:
        assert_close(ours.gradients(), expected)
