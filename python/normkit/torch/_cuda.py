"""Sends CUDA tensors to libnormkit_cuda, in a build that has it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _native
from ._private import PLAIN_TYPES

# The device types that the library runs on. PyTorch calls AMD's GPUs "cuda" too.
DEVICES = ("cpu", "cuda") if _native.WITH_CUDA and torch.version.cuda else ("cpu",)


def are_plain(tensors: tuple[Tensor | None, ...]) -> bool:
    """Whether all are ordinary tensors on a GPU that the library runs on."""
    return "cuda" in DEVICES and all(
        tensor is None or (type(tensor) in PLAIN_TYPES and tensor.is_cuda and not tensor.is_neg())
        for tensor in tensors
    )


def _run(verb: Callable[..., None], op: dict[str, Any], *, x: Tensor, **keywords: object) -> None:
    with torch.cuda.device(x.device):
        stream = torch.cuda.current_stream().cuda_stream
        allocate = partial(torch.empty, dtype=torch.uint8, device=x.device)
        verb(op, cuda=(x.__dlpack_device__(), stream, allocate), x=x, **keywords)


forward = partial(_run, _native.forward)
backward = partial(_run, _native.backward)
