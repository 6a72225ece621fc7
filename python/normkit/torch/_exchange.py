"""Merges a few numbers per channel across the ranks of a torch.distributed group.

No collective can merge moments, and gathering them would cost each rank time in proportion to the
number of ranks. So partners swap and merge in log2(ranks) steps. Both merge the lower rank's
records first, which gives every rank the same bits.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# Keeps these messages apart from the program's own on the same group.
_HEADER_TAG, _RECORDS_TAG = 0x6E6B00, 0x6E6B01
_NONE = -1

Merge = Callable[[Iterable[Any]], Any]


@dataclass(frozen=True)
class _Part:
    """What a set of ranks knows. Once it has a fault, its records no longer matter."""

    records: Tensor
    refused_rank: int = _NONE
    mismatch: bool = False


def _send(part: _Part, peer: int, group: dist.ProcessGroup) -> list[Any]:
    # The shape goes ahead, since a message that does not fit its buffer can abort the receiver.
    header = torch.tensor([*part.records.shape, part.refused_rank, part.mismatch], device="cpu")
    return [
        dist.isend(header, group=group, group_dst=peer, tag=_HEADER_TAG),
        dist.isend(part.records, group=group, group_dst=peer, tag=_RECORDS_TAG),
    ]


def _receive(peer: int, group: dist.ProcessGroup) -> _Part:
    header = torch.empty(4, dtype=torch.int64, device="cpu")
    dist.recv(header, group=group, group_src=peer, tag=_HEADER_TAG)
    channels, width, refused_rank, mismatch = header.tolist()
    records = torch.empty(channels, width, dtype=torch.float64, device="cpu")
    dist.recv(records, group=group, group_src=peer, tag=_RECORDS_TAG)
    return _Part(records, refused_rank, bool(mismatch))


def _merged(lower: _Part, upper: _Part, merge: Merge) -> _Part:
    refused = [part.refused_rank for part in (lower, upper) if part.refused_rank != _NONE]
    if refused:
        return _Part(lower.records, min(refused))
    if lower.mismatch or upper.mismatch or lower.records.shape != upper.records.shape:
        return _Part(lower.records, mismatch=True)
    return _Part(torch.from_numpy(merge([lower.records.numpy(), upper.records.numpy()])))


def _all_merge(part: _Part, merge: Merge, group: dist.ProcessGroup) -> _Part:
    rank, ranks = group.rank(), group.size()
    # Ranks beyond the greatest power of two each go through a partner below it.
    paired = 1 << (ranks.bit_length() - 1)
    if rank >= paired:
        sends = _send(part, rank - paired, group)
        part = _receive(rank - paired, group)
    else:
        sends, has_extra = [], rank + paired < ranks
        if has_extra:
            part = _merged(part, _receive(rank + paired, group), merge)
        for step in range(paired.bit_length() - 1):
            peer = rank ^ (1 << step)
            sends += _send(part, peer, group)
            other = _receive(peer, group)
            part = _merged(part, other, merge) if rank < peer else _merged(other, part, merge)
        if has_extra:
            sends += _send(part, rank + paired, group)
    for send in sends:
        send.wait()
    return part


def exchange(measure: Callable[[], Tensor], merge: Merge, group: dist.ProcessGroup) -> Tensor:
    """Merges what `measure` returns on every rank. If it raises on any, this raises on all."""
    try:
        records = measure()
    except Exception:
        nothing = torch.zeros(1, 1, dtype=torch.float64, device="cpu")
        _all_merge(_Part(nothing, refused_rank=group.rank()), merge, group)
        raise
    total = _all_merge(_Part(records), merge, group)
    if total.refused_rank != _NONE:
        raise RuntimeError(f"SyncBatchNorm's arguments were refused on rank {total.refused_rank}")
    if total.mismatch:
        raise RuntimeError(
            f"SyncBatchNorm has {len(records)} channels on rank {group.rank()}, but another rank "
            "has a different number, or is not in the same pass"
        )
    return total.records
