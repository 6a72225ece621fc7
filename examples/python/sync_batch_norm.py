"""Trains on four processes with synchronized batch norm, beside one model on the whole batch."""

import copy
import tempfile

import torch
import torch.distributed as dist
from torch import nn

import normkit.torch

RANKS = 4


def step(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
    model.zero_grad()
    loss: torch.Tensor = (model(x) - x[:, :1].sin()).square().mean()
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.05 * parameter.grad
    return loss.detach()


def run_rank(rank: int, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", world_size=RANKS, rank=rank)
    torch.manual_seed(0)
    single = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 1))
    batch = torch.randn(2 * RANKS, 4)

    model = copy.deepcopy(single)
    normkit.torch.convert(model, sync_batch_norm=True)
    parallel = nn.parallel.DistributedDataParallel(model)

    for _ in range(8):
        loss = step(parallel, batch.chunk(RANKS)[rank])
        dist.all_reduce(loss)
        if rank == 0:
            print(f"loss on {RANKS} ranks {loss / RANKS:.6f}, on one {step(single, batch):.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        arguments = (f"{directory}/store",)
        torch.multiprocessing.start_processes(run_rank, arguments, RANKS, start_method="fork")
