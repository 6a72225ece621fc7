"""torch.nn.functional's normalization functions, with the same arguments, and four more.

Each computes activation(norm(input + residual) + skip). `mask` is a bool tensor of the input's rank
that broadcasts to it; where it is false an element stays out of the statistics and its result is 0.
`local_response_norm` takes PyTorch's arguments alone.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict, Unpack, overload

import torch
from torch import Tensor

from .._options import Activation, GateActivation
from . import _rows
from ._dispatch import add_and_normalize, is_plain_eager, normalize, record
from ._lrn import local_response_norm
from ._passes import Op, Shape, Tensors, dense_layer_norm

__all__ = [
    "Fused",
    "add_layer_norm",
    "add_rms_norm",
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "rms_norm",
]

# The given mean and var, then the running ones.
_Statistics: TypeAlias = tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None]
_NO_STATISTICS = (None, None, None, None)


class Fused(TypedDict, total=False):
    """The keywords that these functions, and the modules when called, take beside PyTorch's."""

    activation: Activation | None
    residual: Tensor | None
    skip: Tensor | None
    mask: Tensor | None


class RowFused(Fused, total=False):
    """Those of layer and RMS norm, which with `quantize` too return q and its scales."""

    gate: Tensor | None
    gate_first: bool
    gate_activation: GateActivation
    groups: int | None
    from_y: bool
    sum_out: Tensor | None


def _layer(
    op: Op,
    shape: Shape,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    statistics: _Statistics,
    /,
    *,
    activation: Activation | None = None,
    residual: Tensor | None = None,
    skip: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    op["activation"] = activation
    return normalize(op, shape, (x, weight, bias, *statistics, skip, mask), residual)


def _statistics(mean: Tensor | None, var: Tensor | None, measures: bool) -> _Statistics:
    """The pair as the given statistics, or as the running ones."""
    if not measures and (mean is None or var is None):
        raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
    if (mean is None) != (var is None):
        raise ValueError("running_mean and running_var must both be given, or both be None")
    return (None, None, mean, var) if measures else (mean, var, None, None)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    **fused: Unpack[Fused],
) -> Tensor:
    """As torch.nn.functional.batch_norm."""
    op = {"layer": "batch", "momentum": momentum, "eps": eps}
    statistics = _statistics(running_mean, running_var, training)
    return _layer(op, None, input, weight, bias, statistics, **fused)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    **fused: Unpack[Fused],
) -> Tensor:
    """As torch.nn.functional.instance_norm, but a channels-last input gives a channels-last y."""
    op = {"layer": "instance", "momentum": momentum, "eps": eps}
    statistics = _statistics(running_mean, running_var, use_input_stats)
    return _layer(op, None, input, weight, bias, statistics, **fused)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    **fused: Unpack[Fused],
) -> Tensor:
    """As torch.nn.functional.group_norm."""
    op = {"layer": "group", "groups": num_groups, "eps": eps}
    return _layer(op, None, input, weight, bias, _NO_STATISTICS, **fused)


@overload
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    quantize: torch.dtype,
    **fused: Unpack[RowFused],
) -> tuple[Tensor, Tensor]: ...
@overload
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    **fused: Unpack[RowFused],
) -> Tensor: ...
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    **fused: Any,
) -> Any:
    """As torch.nn.functional.layer_norm."""
    shape = tuple(normalized_shape)
    is_simple = not fused and is_plain_eager()
    done = dense_layer_norm(input, shape, weight, bias, eps) if is_simple else None
    if type(done) is Tensor:
        return done
    op = {"layer": "layer", "last_axes": len(shape), "eps": eps, "activation": None}
    if done is not None:
        return record(op, Tensors(input, weight, bias), *done)
    if _rows.takes(fused):
        return _rows.normalize(op, shape, input, weight, bias, **fused)
    return _layer(op, shape, input, weight, bias, _NO_STATISTICS, **fused)


def _rms_op(input: Tensor, rank: int, eps: float | None) -> Op:
    if eps is None and isinstance(input, Tensor) and input.is_floating_point():
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return {"layer": "rms", "last_axes": rank, "eps": eps, "activation": None}


@overload
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    quantize: torch.dtype,
    **fused: Unpack[RowFused],
) -> tuple[Tensor, Tensor]: ...
@overload
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    **fused: Unpack[RowFused],
) -> Tensor: ...
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    **fused: Any,
) -> Any:
    """As torch.nn.functional.rms_norm."""
    shape = tuple(normalized_shape)
    op = _rms_op(input, len(shape), eps)
    if fused and _rows.takes(fused):
        return _rows.normalize(op, shape, input, weight, None, **fused)
    return _layer(op, shape, input, weight, None, _NO_STATISTICS, **fused)


def add_layer_norm(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """The layer norm of input + residual, and that sum, as a pre-norm transformer needs."""
    shape = tuple(normalized_shape)
    op = {"layer": "layer", "last_axes": len(shape), "eps": eps, "activation": None}
    tensors = (input, weight, bias, None, None, None, None, None, None)
    return add_and_normalize(op, shape, tensors, residual)


def add_rms_norm(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The RMS norm of input + residual, and that sum."""
    shape = tuple(normalized_shape)
    tensors = (input, weight, None, None, None, None, None, None, None)
    op = _rms_op(input, len(shape), eps)
    return add_and_normalize(op, shape, tensors, residual)
