"""The C library's passes on plain tensors. Every tensor that goes to C goes through here."""

import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from .. import _native
from . import _cuda, _private

# The keywords of the extension's verbs that describe the operation: layer, eps, and so on.
Op: TypeAlias = dict[str, Any]
# The normalized shape of layer and RMS norm; None for a layer with parameters per channel.
Shape: TypeAlias = tuple[int, ...] | None


class Tensors(NamedTuple):
    """A call's tensors, in the order of the operators' schemas and of extension/tensors.c."""

    x: Tensor
    gamma: Tensor | None = None
    beta: Tensor | None = None
    given_mean: Tensor | None = None
    given_var: Tensor | None = None
    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    skip: Tensor | None = None
    mask: Tensor | None = None


# The same as a plain tuple. Naming the fields adds a tenth to the time of a small inference call.
Unnamed: TypeAlias = tuple[Any, ...]


class Gradients(NamedTuple):
    dx: Tensor | None = None
    dgamma: Tensor | None = None
    dbeta: Tensor | None = None
    dskip: Tensor | None = None

    def by_input(self) -> tuple[Tensor | None, ...]:
        """One for each of Tensors, as autograd wants them."""
        return self.dx, self.dgamma, self.dbeta, None, None, None, None, self.dskip, None


# Picks what belongs to each of Gradients from a sequence in the order of Tensors.
differentiable = operator.itemgetter(*map(Tensors._fields.index, ("x", "gamma", "beta", "skip")))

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
    _private.empty_strided,
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
)

# dense_forward(tensors, shape, op, residual, keep_sum) does a whole forward in C. It gives y; with
# keep_sum, y and the sum; or, if gradients are needed, y and the moments to record. It gives None
# unless the tensors `fit`, x is dense and the library accepts the call, and for a residual with
# gradients. MethodType is as functools.partial, but allocates nothing.
dense_forward = MethodType(_native.dense_forward, _HOOKS)
dense_layer_norm = MethodType(_native.dense_layer_norm, _HOOKS)  # (x, shape, gamma, beta, eps)
# (x, gamma, beta, gate, residual, sum_out, shape, op, quantize), where no gradient is needed.
dense_rows = MethodType(_native.dense_rows, _HOOKS)


def fit(tensors: Tensors, shape: Shape) -> bool:
    """Whether the tensors are plain CPU memory, in shapes and types that PyTorch also accepts."""
    return _native.tensors_fit(_HOOKS, tensors, shape)


def empty_output(op: Op, x: Tensor) -> Tensor:
    """A y in PyTorch's layout, on which `view` depends; but instance norm keeps channels-last."""
    layer = op["layer"]
    if x.is_contiguous() or layer == "layer" or x.dim() not in (4, 5):
        return torch.empty_like(x, memory_format=torch.contiguous_format)
    layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    is_dense = layer in ("batch", "instance") and x.is_contiguous(memory_format=layout)
    if not (is_dense or _suggests_channels_last(x)):
        layout = torch.contiguous_format
    return torch.empty_like(x, memory_format=layout)


def _suggests_channels_last(x: Tensor) -> bool:
    """PyTorch's rule, in which even an axis of extent 1 must have a fitting stride."""
    outwards = (1, *range(x.dim() - 1, 1, -1), 0)
    return x.stride(1) > 0 and all(
        x.stride(inner) * x.shape[inner] <= x.stride(outer) for inner, outer in pairwise(outwards)
    )


def empty_moments(op: Op, x: Tensor) -> Tensor:
    """Room for each group's moments. It uses only x's shape, so it serves fake tensors too."""
    layer = op["layer"]
    if layer == "batch":
        groups = x.shape[1]
    elif layer in ("instance", "group"):
        groups = x.shape[0] * (x.shape[1] if layer == "instance" else max(op["groups"], 0))
    else:
        groups = op.get("groups", 1)
        for extent in x.shape[: -op["last_axes"]]:
            groups *= extent
    return x.new_empty((groups, _native.MOMENTS_WIDTH), dtype=torch.float64)


def empty_gradients(tensors: Tensors, needed: Sequence[bool]) -> Gradients:
    return Gradients._make(
        [
            torch.empty_like(source) if need and source is not None else None
            for source, need in zip(differentiable(tensors), needed, strict=True)
        ]
    )


def forward(
    op: Op,
    tensors: Tensors,
    y: Tensor | None,
    saved_moments: Tensor | None = None,
    given_moments: Tensor | None = None,
    check_only: bool | None = None,
    residual: Tensor | None = None,
    total: Tensor | None = None,
) -> None:
    """Autograd is not told of the write to running statistics."""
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
        residual=residual,
        sum_out=total,
        skip=skip,
        mask=mask,
    )


def backward(
    op: Op,
    tensors: Tensors,
    moments: Tensor | None,
    dy: Tensor,
    gradients: Gradients,
    partial_sums: Tensor | None = None,
    total_sums: Tensor | None = None,
    from_y: bool = False,
) -> None:
    """With `from_y`, y stands in x's place among the tensors."""
    x, gamma, beta, given_mean, given_var, _, _, skip, mask = tensors
    dx, dgamma, dbeta, dskip = gradients
    verb: Callable[..., None] = _cuda.backward if x.is_cuda else _native.backward
    verb(
        op,
        exchange=_EXCHANGE,
        threads=torch.get_num_threads(),
        x=None if from_y else x,
        y=x if from_y else None,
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


def lrn(settings: tuple[int, float, float, float], x: Tensor, *dy: Tensor) -> Tensor:
    """Local response normalization across channels, or with a dy its gradient."""
    out = torch.empty_like(x)
    _native.lrn(*settings, False, False, 1, torch.get_num_threads(), _EXCHANGE, x, out, *dy)
    return out
