"""Chooses how a call runs. From the cheapest way:

straight to C        plain tensors; in one step if x is dense. Autograd is told afterwards.
an operator          while compiling or exporting, or under a mode that watches operators
PyTorch's own        all else: other devices, subclasses, torch.func, jit.trace, ONNX export; and
                     given statistics under torch.compile, which can merge those into a neighbour
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._native import MAX_RANK
from . import _cuda, _fallback, _operators, _passes
from ._operators import is_transformed
from ._passes import Op, Shape, Tensors, Unnamed, dense_forward, differentiable
from ._private import (
    PLAIN_TYPES,
    TRACEABLE_TYPES,
    has_dispatch_mode,
    has_dual_level,
    has_function_mode,
    has_function_transform,
    has_only_device_modes,
    is_exporting,
    is_tracing,
    is_tracing_eagerly,
    without_function_modes,
)

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def is_plain_eager() -> bool:
    """Whether nothing watches or transforms operators, and so would miss a write from C."""
    return not (
        is_dynamo_compiling()
        or has_dispatch_mode()
        or has_function_mode()
        or has_function_transform()
        or has_dual_level()
        or is_tracing_eagerly()
    )


def is_compiling() -> bool:
    """Whether torch.compile is at work, and not torch.export."""
    return is_dynamo_compiling() and not is_exporting()


def needs_pytorchs_operators() -> bool:
    """Whether something is at work that cannot use normkit's."""
    return is_transformed() or is_tracing() or torch.onnx.is_in_onnx_export()


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *_: Tensor | None) -> Any:
        op, tensors, y, moments, is_linear = call
        _operators.save(ctx, op, tensors, moments, is_linear)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_operators.gradients(ctx, dy, ctx.needs_input_grad[1:], is_plain_eager())


def record(
    op: Op, tensors: Tensors, y: Tensor, moments: Tensor | None, keeps_strides: bool = False
) -> Tensor:
    """Tells autograd of a forward that has run."""
    # A hand-written frozen batch norm does not keep its input alive, so neither may this.
    is_frozen = keeps_strides and moments is None
    is_linear = is_frozen and not (op["activation"] or _any_needs_gradient(tensors.gamma))
    call = (op, tensors, y, moments, is_linear)
    return _Normalize.apply(call, *differentiable(tensors))  # type: ignore[no-any-return]


def _fits_operator(op: Op, shape: Shape, tensors: Tensors) -> bool:
    """What `_passes.fit` and the library would check, for tensors that have no memory to show."""
    x, *parameters, skip, mask = tensors
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in TRACEABLE_TYPES
            and tensor.device.type in _cuda.DEVICES
            and tensor.device == x.device
            and tensor.layout == torch.strided
            and not tensor.is_nested
        ):
            return False
    if x.dtype not in _FLOATS or x.dim() > MAX_RANK:
        return False
    # On a GPU autocast widens some norms, and which ones is for PyTorch to say.
    if x.is_cuda and torch.is_autocast_enabled("cuda") and op["layer"] not in ("batch", "instance"):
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


def _any_needs_gradient(*tensors: Tensor | None) -> bool:
    return any(tensor is not None and tensor.requires_grad for tensor in tensors)


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether autograd would follow an operator on these."""
    return torch.is_grad_enabled() and _any_needs_gradient(*tensors)


def _statistics_need_gradient(t: Tensors) -> bool:
    return _any_needs_gradient(t.given_mean, t.given_var, t.running_mean, t.running_var)


def _pytorch_may_refuse(op: Op, tensors: Unnamed) -> bool:
    """PyTorch will not measure a lone value in a channel, though the library would."""
    x, _, _, given_mean, *_ = tensors
    if given_mean is not None:
        return False
    if not isinstance(x, Tensor) or x.is_nested or is_tracing() or x.dim() < 2:
        return True
    layer, elements = op["layer"], x.numel()
    if layer == "batch":
        return bool(op["eps"] <= 0 or 0 < elements == x.shape[1])
    return bool(0 < elements == (op["groups"] if layer == "group" else x.shape[0] * x.shape[1]))


def _eager(op: Op, shape: Shape, tensors: Tensors, keeps_strides: bool) -> Tensor | None:
    fits = _passes.fit(tensors, shape) or (
        _cuda.are_plain(tensors) and _fits_operator(op, shape, tensors)
    )
    if not fits or _statistics_need_gradient(tensors):
        return None
    y = torch.empty_like(tensors.x) if keeps_strides else _passes.empty_output(op, tensors.x)
    records = is_recorded(*tensors)
    # A refusal comes before any write, so PyTorch can still answer, or raise.
    try:
        moments = _passes.empty_moments(op, y) if records and tensors.given_mean is None else None
        _passes.forward(op, tensors, y, moments)
    except ValueError:
        return None
    return record(op, tensors, y, moments, keeps_strides) if records else y


def _fuse_on_gpu(
    op: Op, shape: Shape, tensors: Tensors, residual: Tensor, keeps_sum: bool
) -> tuple[Tensor, Tensor | None] | None:
    """y and the sum, in the cases in which `dense_forward` adds a residual on the CPU."""
    x = tensors.x
    if not (
        _cuda.are_plain((*tensors, residual))
        and _fits_operator(op, shape, tensors)
        and (residual.device, residual.dtype, residual.layout) == (x.device, x.dtype, x.layout)
        and not residual.is_nested
        and (residual.shape, residual.stride()) == (x.shape, x.stride())
    ) or is_recorded(*tensors, residual):
        return None
    y, total = _passes.empty_output(op, x), torch.empty_like(x) if keeps_sum else None
    try:
        _passes.forward(op, tensors, y, residual=residual, total=total)
    except ValueError:
        return None
    return y, total


def _takes_operator(op: Op, shape: Shape, tensors: Tensors) -> bool:
    return (
        not (needs_pytorchs_operators() or (tensors.given_mean is not None and is_compiling()))
        and _fits_operator(op, shape, tensors)
        and not _statistics_need_gradient(tensors)
    )


def _note_update(tensors: Tensors) -> None:
    """PyTorch's instance norm tells autograd of the write to running statistics.

    Its batch norm does not, and cannot: it saves them, so a second call would spoil the first.
    """
    for running in (tensors.running_mean, tensors.running_var):
        if isinstance(running, Tensor):
            torch.autograd.graph.increment_version(running)


def _may_ignore_modes(*tensors: object) -> bool:
    """A default device is a function mode, but it concerns only the making of tensors."""
    return (
        not is_dynamo_compiling()
        and has_only_device_modes()
        and all(tensor is None or type(tensor) in PLAIN_TYPES for tensor in tensors)
    )


def normalize(
    op: Op,
    shape: Shape,
    unnamed: Unnamed,
    residual: Tensor | None = None,
    keeps_strides: bool = False,
) -> Tensor:
    """`keeps_strides` lays y out as an elementwise operator would, and not as PyTorch's layer."""
    is_plain = is_plain_eager()
    if not is_plain and _may_ignore_modes(*unnamed, residual):
        with without_function_modes():
            return normalize(op, shape, unnamed, residual, keeps_strides)
    is_doubtful = shape is None and _pytorch_may_refuse(op, unnamed)
    is_direct = is_plain and not is_doubtful
    done = dense_forward(unnamed, shape, op, residual, False) if is_direct else None
    if is_direct and op["layer"] == "instance":
        _note_update(Tensors(*unnamed))
    if type(done) is Tensor:
        return done
    if done is not None:
        y, moments = done
        return record(op, Tensors(*unnamed), y, moments, keeps_strides)
    tensors = Tensors(*unnamed)
    if residual is not None:
        if is_direct and (fused := _fuse_on_gpu(op, shape, tensors, residual, False)):
            return fused[0]
        return normalize(op, shape, tensors._replace(x=tensors.x + residual))
    if is_direct and (done := _eager(op, shape, tensors, keeps_strides)) is not None:
        return done
    if not (is_plain or is_doubtful) and _takes_operator(op, shape, tensors):
        y = _operators.forward(op, tensors)
    else:
        y = _fallback.forward(op, shape, tensors)
    if keeps_strides and not tensors.x.is_contiguous():
        return torch.empty_like(tensors.x).copy_(y)
    return y


def add_and_normalize(
    op: Op, shape: Shape, unnamed: Unnamed, residual: Tensor
) -> tuple[Tensor, Tensor]:
    """y, and x + residual."""
    if is_plain_eager():
        pair: tuple[Tensor, Tensor] | None = dense_forward(unnamed, shape, op, residual, True)
        if pair is not None:
            return pair
        if fused := _fuse_on_gpu(op, shape, Tensors(*unnamed), residual, True):
            return fused  # type: ignore[return-value]
    x, *others = unnamed
    total = x + residual
    return normalize(op, shape, (total, *others)), total
