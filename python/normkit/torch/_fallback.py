"""The same layers from PyTorch's own operators, for every call that the C library cannot take.

Wrong arguments come here too, so that they raise just what PyTorch raises.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .._options import Activation
from ._passes import Gradients, Op, Shape, Tensors, differentiable


def _selu(
    z: Tensor, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805
) -> Tensor:
    return scale * F.elu(z, alpha)


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "none": lambda z: z,
    "relu": F.relu,
    "clamp": F.hardtanh,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "selu": _selu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda z: F.gelu(z, approximate="tanh"),
    "hard_swish": F.hardswish,
}
_PARAMETER_COUNTS = {"clamp": 2, "leaky_relu": 1, "elu": 1, "selu": 2}


def split_activation(activation: Activation | None) -> tuple[str, list[float]]:
    """The name and the parameters."""
    if activation is None:
        return "none", []
    name, *parameters = activation if isinstance(activation, tuple) else (activation,)
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        raise ValueError(f"activation is {name!r} but must be one of {', '.join(_ACTIVATIONS)}")
    if len(parameters) > _PARAMETER_COUNTS.get(name, 0):
        raise ValueError(f"activation {name!r} was given too many parameters: {parameters}")
    return name, [float(parameter) for parameter in parameters]


def finish(z: Tensor, activation: Activation | None, skip: Tensor | None) -> Tensor:
    name, parameters = split_activation(activation)
    return _ACTIVATIONS[name](z if skip is None else z + skip, *parameters)


def _widened(tensors: Tensors) -> Tensors:
    """With float32 in place of each 16-bit type."""
    narrow = (torch.float16, torch.bfloat16)
    return Tensors._make(t.float() if t is not None and t.dtype in narrow else t for t in tensors)


def _unmasked(op: Op, shape: Shape, tensors: Tensors) -> Tensor:
    x, gamma, beta, given_mean, given_var, mean, var, _, _ = tensors
    layer, eps = op["layer"], op["eps"]
    if op.get("gamma_plus_one") and gamma is not None:
        wide = _widened(tensors)
        wide = wide._replace(gamma=1 + gamma.to(wide.x.dtype))
        return _unmasked(op | {"gamma_plus_one": False}, shape, wide).to(x.dtype)
    if shape is not None:
        if layer == "layer":
            return F.layer_norm(x, shape, gamma, beta, eps)
        y = F.rms_norm(x, list(shape), gamma, eps)
        return y if beta is None else (y + beta).to(x.dtype)
    if layer == "group":
        return F.group_norm(x, op["groups"], gamma, beta, eps)
    measures = given_mean is None
    if not measures:
        mean, var = given_mean, given_var
    function = F.batch_norm if layer == "batch" else F.instance_norm
    return function(x, mean, var, gamma, beta, measures, op["momentum"], eps)


def _update(running: Tensor, measured: Tensor, count: Tensor, momentum: float) -> None:
    """Averages over the samples, leaving out groups with no elements."""
    present = count.flatten(1) > 0
    samples = present.sum(0)
    average = torch.where(present, measured.detach().flatten(1), 0).sum(0) / samples.clamp(min=1)
    running.copy_(torch.where(samples > 0, running * (1 - momentum) + average * momentum, running))


def _masked(op: Op, shape: Shape, tensors: Tensors, mask: Tensor) -> Tensor:
    """Measures only where the mask is true, which no layer of PyTorch's can."""
    x, gamma, beta, _, _, running_mean, running_var, _, _ = tensors
    layer = op["layer"]
    data = x.to(torch.promote_types(x.dtype, torch.float32))
    mask = mask.expand_as(x)
    if layer == "group":
        data, mask = (t.unflatten(1, (op["groups"], -1)) for t in (data, mask))
    if shape is not None:
        if tuple(x.shape[-len(shape) :]) != shape:
            raise RuntimeError(f"normalized_shape is {shape} but the input has shape {x.shape}")
        axes = list(range(-len(shape), 0))
    else:
        axes = [*([0] if layer == "batch" else []), *range(2, data.dim())]
    count = mask.sum(axes, keepdim=True)
    mean = data.sum(axes, keepdim=True) / count.clamp(min=1)
    centred = data if layer == "rms" else torch.where(mask, data - mean, 0)
    squares = centred.square().sum(axes, keepdim=True)
    if running_mean is not None and running_var is not None:
        _update(running_mean, mean, count, op["momentum"])
        _update(running_var, squares / (count - 1).clamp(min=1), count, op["momentum"])
    spread = squares / count.clamp(min=1) + op["eps"]
    z = (centred * torch.where(spread == 0, 1, spread).rsqrt()).reshape(x.shape)
    along = (-1, *[1] * (x.dim() - 2)) if shape is None else shape
    if gamma is not None:
        z = z * gamma.reshape(along)
    return (z if beta is None else z + beta.reshape(along)).to(x.dtype)


def forward(op: Op, shape: Shape, tensors: Tensors) -> Tensor:
    x, _, _, given_mean, _, _, _, skip, mask = tensors
    if mask is None:
        return finish(_unmasked(op, shape, tensors), op["activation"], skip)
    if mask.dtype != torch.bool:
        raise TypeError(f"mask has type {mask.dtype} but must be bool")
    if mask.dim() != x.dim():
        raise ValueError(f"mask has rank {mask.dim()} but x has rank {x.dim()}")
    # Zeroing first keeps a NaN under the mask out of the gradients too.
    mask = mask.expand_as(x)
    tensors = tensors._replace(x=torch.where(mask, x, 0))
    z = _masked(op, shape, tensors, mask) if given_mean is None else _unmasked(op, shape, tensors)
    skip = None if skip is None else torch.where(mask, skip, 0)
    return torch.where(mask, finish(z, op["activation"], skip), 0)


def backward(
    op: Op, shape: Shape, tensors: Tensors, dy: Tensor, needed: Sequence[bool]
) -> Gradients:
    """Gradients that can be differentiated again, for a dy of any kind."""
    records = torch.is_grad_enabled()
    with torch.enable_grad():
        # Each gets a node of its own, since skip may be x, or depend on it. The statistics are
        # copied because PyTorch 2.10's instance norm writes to them even when it only uses them.
        own = Tensors._make(None if t is None else t.view_as(t) for t in tensors)
        if own.given_mean is not None and own.given_var is not None:
            own = own._replace(given_mean=own.given_mean.clone(), given_var=own.given_var.clone())
        # PyTorch's kernels would add up 16-bit parameter gradients in 16 bits.
        y = forward(op, shape, _widened(own))
    inputs = [source for source, need in zip(differentiable(own), needed, strict=True) if need]
    found = iter(torch.autograd.grad(y, inputs, dy.to(y.dtype), create_graph=records))
    return Gradients._make(next(found) if need else None for need in needed)
