"""Spelled-out attention over padded batches, in the forms that exporters write."""

from typing import Any, Literal, NamedTuple

import numpy as np
from onnx_builder import LOWEST, Builder

SWAP_HEADS = [0, 2, 1, 3]
USUAL_WIDTHS = 20, 32, 64, 64, 64, 80, 128
Layout = Literal["heads", "tokens", "transposed K"]


class Term(NamedTuple):
    operator: Literal["Add", "Where"]
    # A mask hides padded "keys", padded keys and "rows", or what is not "causal".
    kind: Literal["keys", "rows", "causal", "bias"]
    low: float = 0


class Spelled(NamedTuple):
    terms: tuple[Term, ...] = ()
    lengths: tuple[int, ...] = (256, 200, 128, 64)
    heads: int = 8
    queries: int = 256
    keys: int = 256
    width: int = 64
    layout: Layout = "heads"
    pads_left: bool = False
    zeroes_nan: bool = False

    def __str__(self) -> str:
        terms = ", ".join(f"{term.operator} {term.kind} {term.low:.0e}" for term in self.terms)
        shape = len(self.lengths), self.heads, self.queries, self.keys, self.width
        return f"{' x '.join(map(str, shape))}, {self.layout}: {terms}"

    def build(self, graph: Builder) -> str:
        """Returns the graph's output."""
        q, v = (self._heads(graph, tokens) for tokens in (self.queries, self.keys))
        if self.layout == "transposed K":
            k = graph.input(_exact(graph, len(self.lengths), self.heads, self.width, self.keys))
        else:
            k = graph.Transpose(self._heads(graph, self.keys), perm=[0, 1, 3, 2])
        scores = graph.Mul(graph.MatMul(q, k), 0.125)
        for term in self.terms:
            scores = self._apply(graph, term, scores)
        weights = graph.Softmax(scores)
        if self.zeroes_nan:
            weights = graph.Where(graph.IsNaN(weights), 0.0, weights)
        out: str = graph.MatMul(weights, v)
        if self.layout == "tokens":
            out = graph.Reshape(graph.Transpose(out, perm=SWAP_HEADS), [0, 0, -1])
        return out

    def _heads(self, graph: Builder, tokens: int) -> Any:
        if self.layout != "tokens":
            return graph.input(_exact(graph, len(self.lengths), self.heads, tokens, self.width))
        x = graph.input(_exact(graph, len(self.lengths), tokens, self.heads * self.width))
        return graph.Transpose(graph.Reshape(x, [0, 0, self.heads, -1]), perm=SWAP_HEADS)

    def _apply(self, graph: Builder, term: Term, scores: str) -> Any:
        if term.kind == "bias":
            return graph.Add(scores, graph.input(graph.normal(self.heads, self.queries, self.keys)))
        columns = np.arange(self.keys)[:: -1 if self.pads_left else 1]
        keeps = columns < np.array(self.lengths)[:, None, None, None]
        if term.kind == "rows":
            keeps = keeps & keeps.swapaxes(2, 3)[:, :, -self.queries :]
        elif term.kind == "causal":
            keeps = np.tri(self.queries, self.keys, self.keys - self.queries, dtype=bool)
        if term.operator == "Where":
            return graph.Where(graph.input(keeps), scores, term.low)
        return graph.Add(scores, graph.input(np.where(keeps, 0, term.low).astype(np.float32)))


def _exact(graph: Builder, *shape: int) -> Any:
    """Sixteenths multiply and add exactly, so a low bias rounds alike on both sides."""
    return np.round(graph.normal(*shape) * 16) / 16


def random_case(graph: Builder, most_work: int, widths: tuple[int, ...] = USUAL_WIDTHS) -> Spelled:
    """With at most so many multiplications in QK, unless one head has more."""
    keys = int(2 ** graph.random.uniform(1, 10))
    queries = graph.pick(keys, keys, keys, 1, int(graph.random.integers(1, keys + 1)))
    width = graph.pick(*widths)
    fitting_heads = max(most_work // (queries * keys * width), 1)
    heads = min(graph.pick(1, 4, 8, 12, 16), fitting_heads)
    batch = min(graph.pick(1, 2, 4, 8, 32), fitting_heads // heads)

    def mask(kind: Any) -> Term:
        low = graph.pick(-1e4, -1e9, float(LOWEST), -np.inf)
        return Term(graph.pick("Add", "Add", "Where"), kind, low)

    others = graph.pick((), (), (mask("causal"),), (Term("Add", "bias"),))
    terms = (*others, mask(graph.pick("keys", "rows")))
    return Spelled(
        terms[:: graph.pick(1, 1, -1)],
        tuple(graph.random.integers(1, keys + 1, batch).tolist()),
        heads,
        queries,
        keys,
        width,
        graph.pick("heads", "tokens", "tokens", "transposed K"),
        pads_left=graph.pick(False, True),
        zeroes_nan=graph.pick(False, False, False, True),
    )
