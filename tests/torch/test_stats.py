"""lowtri.torch.stats(), and the warning at the first hand-back of each reason."""

import warnings

import torch

from lowtri.torch import HandBackWarning, scaled_dot_product_attention, stats

Q = torch.ones(1, 2, 3, 8)


def test_each_reason_is_counted_and_warns_once():
    wide = torch.ones(1, 1, 1, 2000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for q in (Q, wide, wide, Q.double(), Q):
            scaled_dot_product_attention(q, q, q)
    assert stats(reset=True) == {"served": 2, "handed_back": {"shape": 2, "dtype": 1}}
    assert stats() == {"served": 0, "handed_back": {}}
    assert [(each.category, each.filename) for each in caught] == [(HandBackWarning, __file__)] * 2
    assert "1024" in str(caught[0].message)


def test_compiled_code_is_counted_without_recompiling():
    torch.compiler.reset()
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    def layers(q, wide):
        return scaled_dot_product_attention(q, q, q), scaled_dot_product_attention(*[wide] * 3)

    for _ in range(3):
        layers(Q, Q.double())
    assert stats() == {"served": 3, "handed_back": {"dtype": 1}}
    assert len(graphs) == 1
