"""Merges a few numbers per channel across the ranks of a torch.distributed group.

No collective can merge moments, and gathering them would cost each rank time in proportion to the
number of ranks. So partners swap and merge in log2(ranks) steps. Both merge the lower rank's
records first, which gives every rank the same bits.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .._moments import Records


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


class Terms(NamedTuple):
    """What ranks must agree on. NaN agrees with anything."""

    backward: float = math.nan
    channels: float = math.nan
    eps: float = math.nan
    momentum: float = math.nan


_TERM_NAMES = ("the pass (0 is forward)", "the number of channels", "eps", "momentum")

# Keeps these messages apart from the program's own on the same group.
_TAG = 0x6E6B00
# A header holds the lowest refused rank, each term's least value, and minus its greatest, so that
# the minimum merges two. A message is the records' shape, a header, and the records.
_LEAST, _MOST = 1, 1 + len(Terms._fields)
_RECORDS_START = 2 + _MOST + len(Terms._fields)
# A message may be shorter than its buffer, but a longer one aborts the receiver. So the first has
# a bounded size, enough for 4,096 channels, and tells of any rest.
_CAPACITY = _RECORDS_START + 4096 * 6
_NO_RECORDS = np.empty((0, 0))

Merge = Callable[[Iterable[Any]], Records]


class _Part(NamedTuple):
    """What a set of ranks knows. Once it has a fault, it has no records."""

    header: Records
    records: Records


def _header(terms: Terms, refused_rank: float = math.nan) -> Records:
    return np.array([refused_rank, *terms, *(-term for term in terms)], np.float64)


def _fault(header: Records) -> str | None:
    values = header.tolist()
    if not math.isnan(values[0]):
        return f"arguments were refused on rank {values[0]:.0f}"
    for name, least, minus_most in zip(
        _TERM_NAMES, values[_LEAST:_MOST], values[_MOST:], strict=True
    ):
        if least < -minus_most:
            return f"ranks disagree on {name}: some have {least:.15g} and some {-minus_most:.15g}"
    return None


def _send(part: _Part, peer: int, group: dist.ProcessGroup) -> list[Any]:
    message = np.concatenate([part.records.shape, part.header, part.records.ravel()])
    return [
        dist.isend(torch.from_numpy(piece), group=group, group_dst=peer, tag=_TAG)
        for piece in (message[:_CAPACITY], message[_CAPACITY:])
        if len(piece)
    ]


def _receive(peer: int, group: dist.ProcessGroup) -> _Part:
    def piece(size: int) -> Records:
        dist.recv(torch.from_numpy(buffer := np.empty(size)), group=group, group_src=peer, tag=_TAG)
        return buffer

    message = piece(_CAPACITY)
    channels, width = int(message[0]), int(message[1])
    end = _RECORDS_START + channels * width
    if end > _CAPACITY:
        message = np.concatenate([message, piece(end - _CAPACITY)])
    return _Part(message[2:_RECORDS_START], message[_RECORDS_START:end].reshape(channels, width))


def _merged(lower: _Part, upper: _Part, merge: Merge) -> _Part:
    header = np.fmin(lower.header, upper.header)
    return _Part(header, _NO_RECORDS if _fault(header) else merge([lower.records, upper.records]))


def _all_merge(part: _Part, merge: Merge, group: dist.ProcessGroup) -> _Part:
    rank, ranks = group.rank(), group.size()
    # Ranks beyond the greatest power of two each go through a partner below it.
    paired = 1 << (ranks.bit_length() - 1)
    if rank >= paired:
        sends = _send(part, rank - paired, group)
        header, records = _receive(rank - paired, group)
        part = _Part(header, records.copy())  # Autograd would keep the whole buffer.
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


class _Messenger(threading.local):
    """Makes a thread's exchanges on a second thread, which otherwise sleeps.

    gloo's I/O thread spins on a lock that senders and receivers hold. If it wakes on the holder's
    core and preempts it, both lose a whole time slice. Linux readily preempts a thread that has
    been computing, but seldom one that has just woken.
    """

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._executor = ThreadPoolExecutor(1, "normkit")

    def all_merge(self, part: _Part, merge: Merge, group: dist.ProcessGroup) -> _Part:
        try:
            future = self._executor.submit(_all_merge, part, merge, group)
        except RuntimeError:  # Executors take no work once the main thread has ended.
            return _all_merge(part, merge, group)
        return future.result()


_messenger = _Messenger()
os.register_at_fork(after_in_child=_messenger.renew)


def exchange(
    measure: Callable[[], tuple[Tensor, Terms]], merge: Merge, group: dist.ProcessGroup
) -> Tensor:
    """Merges the records that `measure` returns on each rank. If it raises on any, all raise."""
    try:
        records, terms = measure()
        own = _Part(_header(terms), records.numpy())
    except Exception:
        _messenger.all_merge(_Part(_header(Terms(), group.rank()), _NO_RECORDS), merge, group)
        raise
    total = _messenger.all_merge(own, merge, group)
    if fault := _fault(total.header):
        raise RuntimeError(f"SyncBatchNorm: {fault}")
    return torch.from_numpy(total.records)
