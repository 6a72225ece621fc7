"""Chooses how a call runs. From the cheapest way:

straight to C        plain CPU tensors, no gradient needed; in one step if x is dense
autograd.Function    the same, with gradients
an operator          while compiling or exporting, or under a mode that watches operators
PyTorch's own        all else: other devices, subclasses, torch.func, jit.trace, ONNX export
"""

import contextlib
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.jit._trace import is_tracing  # Slower than _is_tracing, but torch.compile knows it.

from . import _cuda, _fallback, _operators, _passes
from ._operators import is_transformed
from ._passes import Op, Shape, Tensors, infer

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_TRACEABLE = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
_MAX_RANK = 8


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Op, *arguments: Any) -> Tensor:
        tensors: Any = arguments
        y = _passes.empty_output(op, tensors[0])
        moments = _passes.empty_moments(op, tensors[0]) if tensors[3] is None else None
        _passes.forward(op, tensors, y, moments)
        _operators.save(ctx, op, tensors, moments)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_operators.gradients(ctx, dy, ctx.needs_input_grad[1:], is_plain_eager())


def _fits_operator(op: Op, shape: Shape, tensors: Tensors) -> bool:
    """What `_passes.fit` and the library would check, for tensors that have no memory to show."""
    x, *parameters, skip, mask = tensors
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in _TRACEABLE
            and tensor.device.type in _cuda.DEVICES
            and tensor.device == x.device
            and tensor.layout == torch.strided
            and not tensor.is_nested
        ):
            return False
    if x.dtype not in _FLOATS or x.dim() > _MAX_RANK:
        return False
    if shape is None:
        groups = op.get("groups", 1)
        if x.dim() < 2 or groups < 1 or x.shape[1] % groups != 0:
            return False
    elif len(shape) == 0 or tuple(x.shape[-len(shape) :]) != shape:
        return False
    types = (x.dtype, torch.promote_types(x.dtype, torch.float32))
    along = shape or (x.shape[1],)
    return (
        all(p is None or (p.dtype in types and tuple(p.shape) == along) for p in parameters)
        and (skip is None or (skip.dtype == x.dtype and skip.shape == x.shape))
        and (mask is None or (mask.dtype == torch.bool and mask.dim() == x.dim()))
    )


def _needs_gradient(tensors: tuple[Tensor | None, ...]) -> bool:
    return any(tensor is not None and tensor.requires_grad for tensor in tensors)


def is_plain_eager() -> bool:
    """Whether nothing watches or transforms operators, and so would miss a write from C."""
    return not (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _is_tracing()
    )


def _eager(op: Op, tensors: Tensors) -> Tensor:
    if torch.is_grad_enabled() and _needs_gradient(tensors):
        return _Normalize.apply(op, *tensors)  # type: ignore[no-any-return]
    y = _passes.empty_output(op, tensors[0])
    _passes.forward(op, tensors, y)
    return y


def _general(op: Op, shape: Shape, tensors: Tensors) -> Tensor:
    if is_plain_eager():
        fits = _passes.fit(tensors, shape) or (
            _cuda.are_plain(tensors) and _fits_operator(op, shape, tensors)
        )
        if fits and not _needs_gradient(tensors[3:7]):
            # A refusal comes before any write, so PyTorch can still answer, or raise.
            with contextlib.suppress(ValueError):
                return _eager(op, tensors)
    elif (
        not (is_transformed() or is_tracing() or torch.onnx.is_in_onnx_export())
        and _fits_operator(op, shape, tensors)
        and not _needs_gradient(tensors[3:7])
    ):
        return _operators.forward(op, tensors)
    return _fallback.forward(op, shape, tensors)


def normalize(op: Op, shape: Shape, tensors: Tensors, residual: Tensor | None = None) -> Tensor:
    """Only inference fuses the residual: backward reads one stored sum faster than two terms."""
    y: Tensor | None = infer(tensors, shape, op, residual, False) if is_plain_eager() else None
    if y is not None:
        return y
    if residual is not None:
        tensors = (tensors[0] + residual, *tensors[1:])
    return _general(op, shape, tensors)


def add_and_normalize(
    op: Op, shape: Shape, tensors: Tensors, residual: Tensor
) -> tuple[Tensor, Tensor]:
    """y, and x + residual."""
    if is_plain_eager():
        pair: tuple[Tensor, Tensor] | None = infer(tensors, shape, op, residual, True)
        if pair is not None:
            return pair
    total = tensors[0] + residual
    return _general(op, shape, (total, *tensors[1:])), total
