"""Times batch norm's forward plus backward on two ranks of one thread, with and without syncing."""

import argparse
import os
import statistics
import tempfile
import time

import torch
import torch.distributed as dist

import normkit.torch

RANKS = 2
SHAPE = (32, 64, 56, 56)


def slowest_rank_seconds(norm: torch.nn.Module, x: torch.Tensor, dy: torch.Tensor) -> float:
    dist.barrier()
    start = time.perf_counter()
    torch.autograd.grad(norm(x), [x, *norm.parameters()], dy)
    elapsed = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return elapsed.item()


def run_rank(rank: int, store: str, rounds: int) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", world_size=RANKS, rank=rank)
    kinds = (torch.nn.BatchNorm2d, normkit.torch.BatchNorm2d, normkit.torch.SyncBatchNorm)
    norms = [kind(SHAPE[1]) for kind in kinds]
    for name, layout in [("NCHW", torch.contiguous_format), ("NHWC", torch.channels_last)]:
        x, dy = (torch.randn(SHAPE).contiguous(memory_format=layout) for _ in range(2))
        x.requires_grad_()
        times = [[slowest_rank_seconds(norm, x, dy) for norm in norms] for _ in range(rounds)]
        columns = list(zip(*times, strict=True))
        medians = [f"{statistics.median(column) * 1e3:.1f} ms" for column in columns]
        ratio = statistics.median(synced / alone for _, alone, synced in times)
        # A median hides the rounds in which gloo stalls.
        overall = sum(columns[2]) / sum(columns[1])
        if rank == 0:
            print(f"| {name} | {' | '.join(medians)} | {ratio:.2f}x | {overall:.2f}x |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    rounds = parser.parse_args().rounds
    print(
        "| layout | PyTorch, unsynchronized | unsynchronized | synchronized | ratio | of totals |"
    )
    print("|---|---|---|---|---|---|", flush=True)
    # Otherwise glibc returns freed tensors to the system for some contenders and not for others,
    # and the page faults that follow take longer than the layer.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(32 << 20)
    os.environ["MALLOC_TRIM_THRESHOLD_"] = str(1 << 30)
    with tempfile.TemporaryDirectory() as directory:
        torch.multiprocessing.spawn(run_rank, (f"{directory}/store", rounds), RANKS)


if __name__ == "__main__":
    main()
