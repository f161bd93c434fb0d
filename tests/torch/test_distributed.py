"""Context-parallel attention on two gloo ranks, over loopback."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import lowtri
from lowtri.torch import distributed


def run_rank(rank, meeting_place):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(meeting_place, 2)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(minutes=3)
    )
    torch.manual_seed(0)
    for tokens, dtype, rules in (
        (301, torch.float32, {"causal": True}),
        (301, torch.float32, {"causal": True, "window": (20, 0), "sinks": torch.randn(4)}),
        (64, torch.bfloat16, {"softcap": 3.0, "alibi_slopes": torch.rand(4)}),
        (1, torch.float32, {"causal": True}),
    ):
        q, (k, v) = torch.randn(2, 4, tokens, 32).to(dtype), torch.randn(2, 2, 2, tokens, 32)
        whole = lowtri.attention(q, k, v, **rules)
        close = {"atol": 2e-2, "rtol": 2e-2} if dtype == torch.bfloat16 else {}
        mine = distributed.shard(tokens, rank, 2)
        k, v = k[:, :, mine], v[:, :, mine]

        rows = distributed.prefill(q[:, :, mine], k, v, tokens, **rules)
        torch.testing.assert_close(rows, whole[:, :, mine], **close)
        positions = {"q_positions": [tokens - 1], "key_positions": mine}
        last = distributed.attention(q[:, :, -1:], k, v, **positions, **rules)
        torch.testing.assert_close(last, whole[:, :, -1:], **close)
    dist.destroy_process_group()


def test_two_ranks_equal_one_call(tmp_path):
    torch.multiprocessing.spawn(run_rank, (str(tmp_path / "store"),), nprocs=2)


@pytest.mark.parametrize("ranks", [2, 3])
def test_shards_cover_the_keys_and_balance_causal_work(ranks):
    tokens = 12289
    shards = [distributed.shard(tokens, rank, ranks) for rank in range(ranks)]
    assert torch.cat(shards).sort().values.tolist() == list(range(tokens))
    q = torch.zeros(1, 1, tokens, 8)
    counts = [
        lowtri.count(
            q, q[:, :, mine], causal=True, q_positions=torch.cat(shards), key_positions=mine
        )
        for mine in shards
    ]
    fair_share = tokens * (tokens + 1) / 2 / ranks
    assert max(count.allowed_pairs for count in counts) < 1.001 * fair_share
    assert max(count.computed_pairs for count in counts) < 1.15 * fair_share
