"""Layer and RMS norm with a gate, groups, a quantized result, or backward from y.

Plain CPU tensors in eager mode go to C. All else is composed of PyTorch's own operators, which a
compiler can fuse and an exporter can store.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._options import Activation, GateActivation, check_gate_activation
from . import _fallback, _passes, _private
from ._dispatch import is_plain_eager, is_recorded
from ._passes import Gradients, Op, Tensors

_KEYWORDS = frozenset(
    ("gate", "gate_first", "gate_activation", "groups", "from_y", "sum_out", "quantize")
)
_LARGEST = {torch.int8: 127, torch.float8_e4m3fn: 448, torch.float8_e5m2: 57344}
_LEAST_SCALE = 2.0**-126


def takes(keywords: Iterable[str]) -> bool:
    return not _KEYWORDS.isdisjoint(keywords)


def _check(
    op: Op, shape: tuple[int, ...], tensors: Tensors, like_x: dict[str, Tensor | None]
) -> None:
    """What PyTorch's operators would broadcast in silence."""
    x, groups = tensors.x, op["groups"]
    if not x.is_floating_point():
        raise TypeError(f"the input has type {x.dtype} but must be floating-point")
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"normalized_shape is {shape} but the input has shape {tuple(x.shape)}")
    if groups != 1 and (groups < 1 or len(shape) != 1 or shape[0] % groups):
        raise ValueError(f"rows of shape {shape} cannot be cut into {groups} groups")
    for name, tensor in (("weight", tensors.gamma), ("bias", tensors.beta)):
        if tensor is not None and tensor.shape != shape:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)} but must have {shape}")
    for name, tensor in like_x.items():
        if tensor is not None and tensor.shape != x.shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)} but the input has {tuple(x.shape)}"
            )


def _composed(op: Op, shape: tuple[int, ...], tensors: Tensors, gate: Tensor | None) -> Tensor:
    """y, in float32 or wider."""
    x, gamma, beta, *_, skip, mask = tensors
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    factor = None
    if mask is not None:
        mask = mask.expand_as(x)
        x = torch.where(mask, x, 0)
    if gate is not None:
        gate = (gate if mask is None else torch.where(mask, gate, 0)).to(x.dtype)
        factor = torch.sigmoid(gate) if op["gate_activation"] == "sigmoid" else F.silu(gate)
        if op["gate_first"]:
            x, factor = x * factor, None

    def as_runs(data: Tensor) -> Tensor:
        return torch.unflatten(data.flatten(-len(shape)), -1, (op["groups"], -1))

    runs = Tensors(as_runs(x), mask=None if mask is None else as_runs(mask))
    y = _fallback.forward(op | {"activation": None}, (runs.x.shape[-1],), runs).reshape(x.shape)
    if gamma is not None:
        y = y * (1 + gamma.to(y.dtype) if op.get("gamma_plus_one") else gamma)
    y = y if beta is None else y + beta
    if skip is not None and mask is not None:
        skip = torch.where(mask, skip, 0)
    y = _fallback.finish(y, op["activation"], skip)
    y = y if factor is None else y * factor
    return y if mask is None else torch.where(mask, y, 0)


def _scale_shape(op: Op, x: Tensor) -> tuple[int, ...]:
    return (*x.shape[: -op["last_axes"]], *([op["groups"]] if op["groups"] > 1 else []))


def _quantized(op: Op, y: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    limit = _LARGEST[dtype]
    runs = y.detach().flatten(-op["last_axes"]).unflatten(-1, (op["groups"], -1))
    largest = runs.abs().amax(-1, keepdim=True)
    scale = (largest / limit).float()
    scale = torch.where(largest > 0, scale.clamp(min=_LEAST_SCALE), scale)
    scale = torch.where(scale.isfinite(), scale, torch.nan)
    q = (runs / torch.where(scale == 0, 1, scale)).clamp(-limit, limit)
    q = q if dtype.is_floating_point else q.nan_to_num(0).round()
    return q.to(dtype).reshape(y.shape), scale.reshape(_scale_shape(op, y))


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor | None) -> Any:
        ctx.op, ctx.shape, ctx.from_y, y, moments, mask = call
        x, *others = inputs
        ctx.save_for_backward(y if ctx.from_y else x, *others, mask, moments)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, mask, moments = ctx.saved_tensors
        needed = ctx.needs_input_grad[1:]
        is_direct = is_plain_eager() and not _private.is_batched_by_autograd(dy)
        if torch.is_grad_enabled() or not (is_direct and _passes.fit(Tensors(dy), tuple(dy.shape))):
            return None, *_composed_gradients(ctx, inputs, mask, dy, needed)
        *found, dgate = [
            torch.empty_like(t) if need else None for t, need in zip(inputs, needed, strict=True)
        ]
        x, gamma, beta, skip, gate = inputs
        op = ctx.op | {"gate": gate, "dgate": dgate}
        tensors = Tensors(x, gamma, beta, skip=skip, mask=mask)
        _passes.backward(op, tensors, moments, dy, Gradients(*found), from_y=ctx.from_y)
        return None, *found, dgate


def _composed_gradients(
    ctx: Any, inputs: list[Any], mask: Tensor | None, dy: Tensor, needed: Sequence[bool]
) -> list[Tensor | None]:
    """They can be differentiated again, and take a dy of any kind."""
    if ctx.from_y:
        raise RuntimeError("with from_y the input is not kept, so only a plain backward works")
    records = torch.is_grad_enabled()
    with torch.enable_grad():
        # Each gets a node of its own, since the gate may be x, or depend on it.
        own: list[Any] = [t if t is None else t.view_as(t) for t in inputs]
        x, gamma, beta, skip, gate = own
        y = _composed(ctx.op, ctx.shape, Tensors(x, gamma, beta, skip=skip, mask=mask), gate)
    sources = [t for t, need in zip(own, needed, strict=True) if need]
    found = iter(torch.autograd.grad(y, sources, dy.to(y.dtype), create_graph=records))
    return [next(found) if need else None for need in needed]


def _is_plain_data(tensor: Tensor | None, shape: tuple[int, ...]) -> bool:
    return tensor is None or _passes.fit(Tensors(tensor), shape)


def _note_write(tensor: Tensor) -> None:
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


def normalize(
    op: Op,
    shape: tuple[int, ...],
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    /,
    *,
    activation: Activation | None = None,
    residual: Tensor | None = None,
    skip: Tensor | None = None,
    mask: Tensor | None = None,
    gate: Tensor | None = None,
    gate_first: bool = False,
    gate_activation: GateActivation = "silu",
    groups: int | None = None,
    from_y: bool = False,
    sum_out: Tensor | None = None,
    quantize: torch.dtype | None = None,
) -> Any:
    """y; or with `quantize`, q and its scales."""
    check_gate_activation(gate_activation)
    op["activation"], op["groups"] = activation, 1 if groups is None else groups
    op["gate_first"], op["gate_activation"] = gate_first, gate_activation
    is_eager = is_plain_eager()
    # On one token, the steps below would take several times as long as the work.
    if is_eager and skip is None and mask is None and not from_y:
        done = _passes.dense_rows(x, gamma, beta, gate, residual, sum_out, shape, op, quantize)
        if done is not None:
            if sum_out is not None:
                _note_write(sum_out)
            return done

    tensors = Tensors(x, gamma, beta, None, None, None, None, skip, mask)
    _check(op, shape, tensors, {"gate": gate, "residual": residual, "sum_out": sum_out})
    if quantize is not None and quantize not in _LARGEST:
        raise TypeError(f"quantize is {quantize} but must be one of {list(_LARGEST)}")
    if from_y and not (activation is None and skip is None and gate is None):
        raise ValueError("from_y cannot undo an activation, a skip or a gate")
    if sum_out is not None and (
        residual is None or sum_out.dtype != torch.promote_types(x.dtype, residual.dtype)
    ):
        raise ValueError("sum_out needs a residual, and the type of its sum with the input")
    is_direct = is_eager and _passes.fit(tensors, shape) and _is_plain_data(gate, shape)
    records = quantize is None and is_recorded(x, gamma, beta, skip, gate, residual)
    if residual is not None and (
        records
        or not (is_direct and _is_plain_data(residual, shape) and _is_plain_data(sum_out, shape))
        or residual.dtype != x.dtype
        or (sum_out is not None and is_recorded(x, residual, sum_out))
    ):
        x = x + residual if sum_out is None else sum_out.copy_(x + residual)
        tensors, residual, sum_out = tensors._replace(x=x), None, None
        is_direct = is_direct and _passes.fit(tensors, shape)
    if not is_direct:
        y = _composed(op, shape, tensors, gate)
        return y.to(x.dtype) if quantize is None else _quantized(op, y, quantize)

    y = torch.empty_like(x, dtype=quantize, memory_format=torch.contiguous_format)
    scale = None if quantize is None else x.new_empty(_scale_shape(op, x), dtype=torch.float32)
    moments = _passes.empty_moments(op, x) if records else None
    views = {"gate": gate, "scale_out": scale}
    _passes.forward(op | views, tensors, y, moments, residual=residual, total=sum_out)
    if sum_out is not None:
        _note_write(sum_out)
    if records:
        return _Normalize.apply((op, shape, from_y, y, moments, mask), x, gamma, beta, skip, gate)
    return y if scale is None else (y, scale)
