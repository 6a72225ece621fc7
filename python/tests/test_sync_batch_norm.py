"""SyncBatchNorm on one to four gloo processes, against one process that holds everything."""

import copy
import datetime
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support import library_calls
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import Block

import normkit.torch
from normkit.torch import SyncBatchNorm, _exchange

CHANNELS = 5


def shard_sizes(ranks):
    return [[3, 3, 3, 3][:ranks], [2, 7, 1, 4][:ranks], [5, 0, 0, 1][:ranks], [0, 0, 0, 6][-ranks:]]


def assert_same_bits_everywhere(tensor, group=None):
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, tensor.detach(), group)
    assert all(torch.equal(other, tensor) for other in gathered)


def check_against_the_whole_batch(sizes, dtype, group=None, fused=False, momentum=0.1):
    """The bounds are the library's, from an f64 computation on the whole batch."""
    rank = dist.get_rank(group)
    torch.manual_seed(0)
    apart = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).view(-1, 1, 1)
    x, skip, dy = torch.randn(3, sum(sizes), CHANNELS, 6)
    x, skip, dy = (t.to(dtype) for t in (x + 1e3 + 100 * apart, skip, dy))
    mask = torch.rand(sum(sizes), 1, 6) < 0.8 if fused else torch.ones(sum(sizes), 1, 6).bool()
    mine = slice(sum(sizes[:rank]), sum(sizes[: rank + 1]))

    ours = SyncBatchNorm(CHANNELS, momentum=momentum, process_group=group)
    nn.init.normal_(ours.weight), nn.init.normal_(ours.bias)
    whole = nn.BatchNorm1d(CHANNELS, momentum=momentum).double()
    whole.load_state_dict(ours.state_dict())

    part, part_skip = (t[mine].clone().requires_grad_() for t in (x, skip))
    options = {"skip": part_skip, "mask": mask[mine], "activation": "relu"} if fused else {}
    y = ours(part, **options)
    y.backward(dy[mine])

    x, skip = (t.double().requires_grad_() for t in (x, skip))
    valid = mask[:, 0]
    rows = whole(x.mT[valid])
    rows = (rows + skip.mT[valid]).relu() if fused else rows
    expected = torch.zeros_like(x.mT).index_put((valid,), rows).mT
    expected.backward(dy.double())

    tolerance = 8 * 2**-24 if dtype == torch.float32 else 2**-8
    close = {"rtol": tolerance, "atol": 4 * tolerance, "check_dtype": False}
    assert_close((y, part.grad), (expected[mine], x.grad[mine]), **close)
    if fused:
        assert_close(part_skip.grad, skip.grad[mine], **close)
    assert_close(ours.state_dict(), whole.state_dict(), **close)
    assert_same_bits_everywhere(torch.cat([ours.running_mean, ours.running_var]), group)
    for share, total in zip(ours.parameters(), whole.parameters(), strict=True):
        dist.all_reduce(share.grad, group=group)
        assert_close(share.grad, total.grad, **close | {"atol": 32 * tolerance})


def check_shards(rank, ranks):
    for sizes in shard_sizes(ranks):
        check_against_the_whole_batch(sizes, torch.float32)
        check_against_the_whole_batch(sizes, torch.float32, fused=True, momentum=None)
    check_against_the_whole_batch(shard_sizes(ranks)[1], torch.bfloat16)


def check_subgroup(rank, ranks):
    group = dist.new_group([0, ranks - 1])
    if rank in (0, ranks - 1):
        check_against_the_whole_batch([2, 5], torch.float32, group)


def check_eval_mode_exchanges_nothing(rank, ranks):
    if rank == 0:
        x = torch.randn(3, CHANNELS)
        with library_calls(1):
            assert_close(SyncBatchNorm(CHANNELS).eval()(x), nn.BatchNorm1d(CHANNELS).eval()(x))


def check_faults_reach_every_rank(rank, ranks):
    good = torch.randn(3, CHANNELS)
    for culprit in (0, ranks - 1):
        for x, options, error in [
            (torch.randn(3, CHANNELS + 1), {}, ValueError),
            (torch.randn(3), {}, ValueError),
            (good, {"activation": ("clamp", 1, 0)}, ValueError),
            (good, {"mask": torch.ones(2, 1).bool()}, ValueError),
            (good, {"masks": torch.ones(3, 1).bool()}, TypeError),
            (None, {}, TypeError),
        ]:
            norm = SyncBatchNorm(CHANNELS)
            if rank == culprit:
                with pytest.raises(error):
                    norm(x, **options)
            else:
                with pytest.raises(RuntimeError, match=f"refused on rank {culprit}"):
                    norm(good)
            assert_close(norm.state_dict(), SyncBatchNorm(CHANNELS).state_dict(), rtol=0, atol=0)
    check_against_the_whole_batch([2] * ranks, torch.float32)


def check_disagreements_reach_every_rank(rank, ranks):
    for culprit in (0, ranks - 1):
        for odd, words in [
            ({"num_features": 6}, "the number of channels: some have 5 and some 6"),
            ({"num_features": 5000}, "the number of channels: some have 5 and some 5000"),
            ({"eps": 1e-3}, "eps: some have 1e-05 and some 0.001"),
            ({"momentum": 0.5}, "momentum: some have 0.1 and some 0.5"),
            ({"momentum": None}, "momentum: some have 0.1 and some 1"),
        ]:
            norm = SyncBatchNorm(**{"num_features": CHANNELS} | (odd if rank == culprit else {}))
            with pytest.raises(RuntimeError, match=f"ranks disagree on {words}"):
                norm(torch.randn(3, norm.num_features))
            assert not norm.running_mean.any()
            assert norm.num_batches_tracked == 0
    # Momentum means nothing to a rank that keeps no running statistics.
    x = torch.randn(3, CHANNELS)
    norm = SyncBatchNorm(CHANNELS, momentum=0.1 if rank else 0.5, track_running_stats=rank > 0)
    assert torch.equal(norm(x), SyncBatchNorm(CHANNELS)(x))


def check_faults_in_backward_reach_every_rank(rank, ranks):
    norm, x = SyncBatchNorm(CHANNELS), torch.randn(3, CHANNELS)
    y = norm(x)
    if rank == 0:
        x.add_(1)
    with pytest.raises(RuntimeError, match="refused on rank 0" if rank else "inplace operation"):
        y.sum().backward()
    y = norm(x)
    with pytest.raises(RuntimeError, match="disagree on the pass"):
        norm(x) if rank else y.sum().backward()
    assert norm.weight.grad is None


def check_more_channels_than_one_message_holds(rank, ranks):
    torch.manual_seed(0)
    for channels in (4096, 4097, 7000):
        x, dy = torch.randn(2, ranks, 2, channels, dtype=torch.float64)
        part, whole = x[rank].clone().requires_grad_(), x.flatten(0, 1).requires_grad_()
        y = SyncBatchNorm(channels).double()(part)
        expected = nn.BatchNorm1d(channels).double()(whole)
        torch.autograd.backward((y, expected), (dy[rank], dy.flatten(0, 1)))
        assert_close((y, part.grad), (expected.view_as(x)[rank], whole.grad.view_as(x)[rank]))


def check_traffic(rank, ranks):
    steps = ranks.bit_length() - 1
    inner = 1 << steps
    messages = 1 if rank >= inner else steps + (rank + inner < ranks)
    for width in (1, 2000):
        with mock.patch.object(dist, "isend", wraps=dist.isend) as isend:
            SyncBatchNorm(CHANNELS)(torch.randn(2, CHANNELS, width)).sum().backward()
        sent = [call.args[0].nbytes for call in isend.call_args_list]
        assert sent == [88 + 48 * CHANNELS] * messages + [88 + 32 * CHANNELS] * messages


def check_threads_with_their_own_groups_do_not_wait_for_each_other(rank, ranks):
    norms = [SyncBatchNorm(CHANNELS, process_group=dist.new_group()) for _ in range(2)]
    x = torch.randn(3, CHANNELS)
    if rank == 0:
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(lambda norm: norm(x), norms)
    else:
        second, first = norms[1](x), norms[0](x)
    assert torch.equal(first, second)


def check_a_forked_child_has_a_messenger_of_its_own(rank, ranks):
    SyncBatchNorm(CHANNELS)(torch.randn(3, CHANNELS))
    with mock.patch.object(_exchange, "_all_merge", lambda *_: "merged"):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(_exchange._messenger.all_merge(None, None, None) != "merged")
    assert os.waitpid(child, 0)[1] == 0


def check_a_hook_on_one_rank_changes_nothing(rank, ranks):
    torch.manual_seed(0)
    whole, x = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), Block()), torch.randn(ranks, 4, 3, 3)
    model = copy.deepcopy(whole)
    normkit.torch.convert(model, sync_batch_norm=True)
    if rank == 0:
        model[1].register_forward_hook(lambda *_: None)
    assert_close(model(x[rank, None]), whole(x)[rank, None])


def check_compiled_model(rank, ranks):
    model = nn.Sequential(nn.BatchNorm1d(CHANNELS), nn.ReLU())
    normkit.torch.convert(model, sync_batch_norm=True)
    x = torch.randn(3, CHANNELS) + rank
    assert torch.equal(torch.compile(copy.deepcopy(model), backend="eager")(x), model(x))


def check_tracing_and_checkpoints(rank, ranks):
    x = torch.randn(3, CHANNELS, requires_grad=True)
    model = nn.Sequential(SyncBatchNorm(CHANNELS, momentum=None))
    with pytest.raises(RuntimeError, match="cannot be traced while it is training"):
        make_fx(model)(x)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))
    y = checkpoint(model, x, use_reentrant=False)
    y.sum().backward()
    assert model[0].num_batches_tracked == 4
    y = model(x)
    model[0].bias.detach().add_(1)
    y.sum().backward()


def check_training_follows_one_process(rank, ranks):
    torch.manual_seed(0)
    layers = [nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.Conv1d(8, 8, 3)]
    whole = nn.Sequential(*layers, nn.BatchNorm1d(8), nn.Flatten(), nn.Linear(32, 1))
    model = copy.deepcopy(whole)
    normkit.torch.convert(model, sync_batch_norm=True)
    model = nn.parallel.DistributedDataParallel(model)
    optimizers = [torch.optim.SGD(m.parameters(), lr=0.02) for m in (model, whole)]
    x = torch.randn(12, 3, 8) + torch.arange(12).view(-1, 1, 1)
    target = x[:, 0, :1].sin()
    curve = []
    for _ in range(20):
        loss = (model(x.chunk(ranks)[rank]) - target.chunk(ranks)[rank]).square().mean()
        expected = (whole(x) - target).square().mean()
        for value, optimizer in zip((loss, expected), optimizers, strict=True):
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
        dist.all_reduce(total := loss.detach())
        curve.append(total.item() / ranks)
        assert curve[-1] == pytest.approx(expected.item(), rel=1e-4)
    assert curve[-1] < curve[0] / 2


def check_survivors_get_an_error_when_a_rank_dies(rank, ranks):
    norm = SyncBatchNorm(CHANNELS)
    dist.barrier()
    if rank == ranks - 1:
        os._exit(0)
    with pytest.raises(RuntimeError, match=r"closed|reset|Broken pipe"):
        norm(torch.randn(3, CHANNELS))
    assert not norm.running_mean.any()


def run_rank(rank, ranks, store, checks):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, ranks, rank)
    for check in checks:
        check(rank, ranks)
    dist.destroy_process_group()


ALWAYS = [check_shards, check_eval_mode_exchanges_nothing, check_training_follows_one_process]
SEVERAL = [
    *ALWAYS,
    check_subgroup,
    check_faults_reach_every_rank,
    check_disagreements_reach_every_rank,
    check_faults_in_backward_reach_every_rank,
    check_more_channels_than_one_message_holds,
    check_traffic,
]
ON_TWO = [
    check_compiled_model,
    check_tracing_and_checkpoints,
    check_a_hook_on_one_rank_changes_nothing,
    check_threads_with_their_own_groups_do_not_wait_for_each_other,
    check_a_forked_child_has_a_messenger_of_its_own,
]


@pytest.mark.parametrize(
    ("ranks", "checks"),
    [
        (1, ALWAYS),
        (2, [*SEVERAL, *ON_TWO]),
        (3, SEVERAL),
        (4, SEVERAL),
        (4, [check_survivors_get_an_error_when_a_rank_dies]),
    ],
    ids=["1", "2", "3", "4", "one dies"],
)
def test_ranks(ranks, checks, tmp_path):
    # The server imports PyTorch once, and not once for each rank.
    multiprocessing.set_forkserver_preload(["torch._dynamo", "normkit.torch", "pytest"])
    arguments = (ranks, tmp_path / "store", checks)
    torch.multiprocessing.start_processes(run_rank, arguments, ranks, start_method="forkserver")


def test_convert_sync_batchnorm_leaves_no_batch_norm_out():
    model = nn.Sequential(nn.BatchNorm2d(4), nn.LayerNorm(4))
    assert SyncBatchNorm.convert_sync_batchnorm(model) is model
    assert [type(module) for module in model] == [SyncBatchNorm, nn.LayerNorm]
    model = nn.Sequential(nn.BatchNorm2d(4), nn.LazyBatchNorm2d())
    with pytest.raises(TypeError, match="1 cannot be synchronized: it is lazy"):
        SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(model[0]) is nn.BatchNorm2d


def test_pytorchs_sync_batch_norm_is_converted_and_keeps_its_group():
    group = object()
    model = nn.Sequential(nn.SyncBatchNorm(4, process_group=group))
    assert "sync_batch_norm=True" in normkit.torch.convert(model).skipped["0"]
    assert normkit.torch.convert(model, sync_batch_norm=True).changed == {"0": "SyncBatchNorm"}
    assert (type(model[0]), model[0].process_group) == (SyncBatchNorm, group)
    normkit.torch.revert(model)
    assert (type(model[0]), model[0].process_group) == (nn.SyncBatchNorm, group)
    assert type(SyncBatchNorm.convert_sync_batchnorm(model)[0]) is SyncBatchNorm
