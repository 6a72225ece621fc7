"""The C library's passes on plain tensors. Every tensor that goes to C goes through here."""

import operator
from collections.abc import Sequence
from itertools import pairwise
from types import MethodType
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _native
from . import _cuda

# The keywords of the extension's verbs that describe the operation: layer, eps, and so on.
Op: TypeAlias = dict[str, Any]
# The normalized shape of layer and RMS norm; None for a layer with parameters per channel.
Shape: TypeAlias = tuple[int, ...] | None
# x, gamma, beta, given mean and var, running mean and var, skip, mask. A named tuple would add a
# tenth to the time of a small call.
Tensors: TypeAlias = tuple[
    Tensor,
    Tensor | None,
    Tensor | None,
    Tensor | None,
    Tensor | None,
    Tensor | None,
    Tensor | None,
    Tensor | None,
    Tensor | None,
]
# Where x, gamma, beta and skip stand in Tensors.
DIFFERENTIABLE = (0, 1, 2, 7)
Gradients: TypeAlias = list[Tensor | None]

try:
    _EXCHANGE = Tensor.__dlpack_c_exchange_api__
except AttributeError:
    raise ImportError(f"normkit.torch needs PyTorch 2.10, not {torch.__version__}") from None
# What extension/tensors.c needs of PyTorch, in the order of its HOOK_ constants.
_HOOKS = (
    _EXCHANGE,
    Tensor,
    torch.nn.Parameter,
    Tensor.is_neg,
    operator.attrgetter("requires_grad"),
    torch.is_grad_enabled,
    # Inductor's allocator, twice as quick as empty_like.
    torch._C._dynamo.guards._empty_strided_cpu,  # type: ignore[attr-defined]
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
)

# infer(tensors, shape, op, residual, keep_sum) does a whole inference call in C: it gives y, or
# with keep_sum y and the sum. It gives None unless the tensors `fit`, need no gradient, have no
# running statistics and a dense x, and the library accepts the call.
infer = MethodType(_native.infer, _HOOKS)  # As functools.partial, but it allocates nothing.
infer_layer_norm = MethodType(_native.infer_layer_norm, _HOOKS)  # (x, shape, gamma, beta, eps)


def fit(tensors: Tensors, shape: Shape) -> bool:
    """Whether the tensors are plain CPU memory, in shapes and types that PyTorch also accepts."""
    return _native.tensors_fit(_HOOKS, tensors, shape)


def empty_output(op: Op, x: Tensor) -> Tensor:
    """A y in PyTorch's layout, on which `view` depends; but instance norm keeps channels-last."""
    if x.is_contiguous():
        return torch.empty_like(x)
    layout = torch.contiguous_format
    if op["layer"] != "layer" and x.dim() in (4, 5):
        outwards = [
            x.stride(axis) for axis in (1, *range(x.dim() - 1, 1, -1), 0) if x.shape[axis] > 1
        ]
        if all(0 < inner <= outer for inner, outer in pairwise(outwards)):
            layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    return torch.empty_like(x, memory_format=layout)


def empty_moments(op: Op, x: Tensor) -> Tensor:
    """Room for each group's moments. It uses only x's shape, so it serves fake tensors too."""
    layer = op["layer"]
    if layer == "batch":
        groups = x.shape[1]
    elif layer in ("instance", "group"):
        groups = x.shape[0] * (x.shape[1] if layer == "instance" else max(op["groups"], 0))
    else:
        groups = 1
        for extent in x.shape[: -op["last_axes"]]:
            groups *= extent
    return x.new_empty((groups, _native.MOMENTS_WIDTH), dtype=torch.float64)


def empty_gradients(tensors: Tensors, needed: Sequence[bool]) -> Gradients:
    sources = [tensors[place] for place in DIFFERENTIABLE]
    return [
        torch.empty_like(source) if need and source is not None else None
        for source, need in zip(sources, needed, strict=True)
    ]


def forward(
    op: Op,
    tensors: Tensors,
    y: Tensor | None,
    saved_moments: Tensor | None = None,
    given_moments: Tensor | None = None,
    check_only: bool | None = None,
) -> None:
    x, gamma, beta, given_mean, given_var, running_mean, running_var, skip, mask = tensors
    (_cuda.forward if x.is_cuda else _native.forward)(
        op,
        exchange=_EXCHANGE,
        threads=torch.get_num_threads(),
        x=x,
        out=y,
        gamma=gamma,
        beta=beta,
        given_mean=given_mean,
        given_var=given_var,
        given_moments=given_moments,
        saved_moments=saved_moments,
        running_mean=running_mean,
        running_var=running_var,
        check_only=check_only,
        skip=skip,
        mask=mask,
    )
    # Autograd cannot see a write from C, and must if it has saved the tensor.
    if running_mean is not None and running_var is not None and not check_only:
        torch.autograd.graph.increment_version((running_mean, running_var))


def backward(
    op: Op,
    tensors: Tensors,
    moments: Tensor | None,
    dy: Tensor,
    gradients: Gradients,
    partial_sums: Tensor | None = None,
    total_sums: Tensor | None = None,
) -> None:
    x, gamma, beta, given_mean, given_var, _, _, skip, mask = tensors
    dx, dgamma, dbeta, dskip = gradients
    (_cuda.backward if x.is_cuda else _native.backward)(
        op,
        exchange=_EXCHANGE,
        threads=torch.get_num_threads(),
        x=x,
        dy=dy,
        gamma=gamma,
        beta=beta,
        given_mean=given_mean,
        given_var=given_var,
        saved_moments=moments,
        skip=skip,
        mask=mask,
        dx=dx,
        dgamma=dgamma,
        dbeta=dbeta,
        dskip=dskip,
        partial_sums=partial_sums,
        total_sums=total_sums,
    )
