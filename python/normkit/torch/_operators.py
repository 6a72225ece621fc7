"""The passes as PyTorch operators, which torch.compile and torch.export can put in a graph.

Autograd needs operators that change no input, so forward returns new running statistics.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _cuda, _fallback, _passes
from ._passes import DIFFERENTIABLE, Gradients, Op, Tensors

_TENSORS = (
    "Tensor x, Tensor? gamma, Tensor? beta, Tensor? given_mean, Tensor? given_var, "
    "Tensor? running_mean, Tensor? running_var, Tensor? skip, Tensor? mask"
)
_OP = (
    "str layer, int groups, int last_axes, float eps, float momentum, bool gamma_plus_one, "
    "str activation, float[] activation_parameters"
)
_FOUR_TENSORS = "(Tensor, Tensor, Tensor, Tensor)"
torch.library.define("normkit::forward", f"({_TENSORS}, *, {_OP}) -> {_FOUR_TENSORS}")
torch.library.define(
    "normkit::backward",
    f"({_TENSORS}, Tensor? moments, Tensor dy, bool[] needed, *, {_OP}) -> {_FOUR_TENSORS}",
)


def keywords_of(op: Op) -> dict[str, Any]:
    name, parameters = _fallback.split_activation(op["activation"])
    return {
        "layer": op["layer"],
        "groups": op.get("groups", 1),
        "last_axes": op.get("last_axes") or 0,
        "eps": op["eps"],
        "momentum": op.get("momentum", 0.0),
        "gamma_plus_one": op.get("gamma_plus_one", False),
        "activation": name,
        "activation_parameters": parameters,
    }


def _op_of(activation: str, activation_parameters: list[float], last_axes: int, **op: Any) -> Op:
    return op | {"activation": (activation, *activation_parameters), "last_axes": last_axes or None}


def _filled(x: Tensor, outputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
    """An operator cannot return None, so an empty tensor stands for it."""
    return tuple(x.new_empty(0) if output is None else output for output in outputs)


def _forward(tensors: Any, op: Op, compute: bool) -> tuple[Tensor, ...]:
    # An operator has no way to carry a tangent, and PyTorch would take it to be 0.
    if torch.autograd.forward_ad._current_level >= 0:
        raise NotImplementedError(
            "an exported normkit layer has no forward-mode gradient; revert the model, then export"
        )
    x = tensors[0]
    y = _passes.empty_output(op, x)
    moments = _passes.empty_moments(op, x) if tensors[3] is None else None
    mean, var = (None if tensor is None else tensor.clone() for tensor in tensors[5:7])
    if compute:
        tensors = (*tensors[:5], mean, var, *tensors[7:])
        _passes.forward(op, tensors, y, moments)
    return _filled(x, [y, moments, mean, var])


def _backward(arguments: Any, op: Op, compute: bool) -> tuple[Tensor, ...]:
    tensors, (moments, dy, needed) = arguments[:-3], arguments[-3:]
    gradients = _passes.empty_gradients(tensors, needed)
    if compute:
        _passes.backward(op, tensors, moments, dy, gradients)
    return _filled(tensors[0], gradients)


def save(ctx: Any, op: Op, tensors: Tensors, moments: Tensor | None) -> None:
    """Keeps what `gradients` needs."""
    ctx.op = op
    # Given statistics are copied, since a training step may update them before this backward.
    mean, var = (None if tensor is None else tensor.clone() for tensor in tensors[3:5])
    ctx.save_for_backward(*tensors[:3], mean, var, None, None, *tensors[7:], moments)


def gradients(ctx: Any, dy: Tensor, needs: Sequence[bool], direct: bool) -> Gradients:
    """A gradient for each of the Tensors that `needs` one. `direct` allows bypassing operators."""
    *saved, moments = ctx.saved_tensors
    tensors: Any = tuple(saved)
    op, needed = ctx.op, [needs[place] for place in DIFFERENTIABLE]
    found: Gradients
    if torch.is_grad_enabled() or _is_batched(dy):
        last_axes = op.get("last_axes")
        shape = tuple(tensors[0].shape[-last_axes:]) if last_axes else None
        found = _fallback.backward(op, shape, tensors, dy, needed)
    elif direct and _passes.fit((dy, *[None] * 8), tuple(dy.shape)):  # type: ignore[arg-type]
        found = _passes.empty_gradients(tensors, needed)
        _passes.backward(op, tensors, moments, dy, found)
    else:
        found = torch.ops.normkit.backward(*tensors, moments, dy, needed, **keywords_of(op))
    results: Gradients = [None] * len(tensors)
    for place, need, gradient in zip(DIFFERENTIABLE, needed, found, strict=True):
        results[place] = gradient if need else None
    return results


def _is_batched(dy: Tensor) -> bool:
    """Whether backward runs under vmap, as for a vectorized Jacobian, or carries a tangent."""
    return is_transformed() or torch._C._functorch.is_legacy_batchedtensor(dy)


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def _setup_context(
    ctx: Any, inputs: Tensors, keyword_only_inputs: dict[str, Any], output: tuple[Tensor, ...]
) -> None:
    ctx.mark_non_differentiable(*output[1:])
    save(ctx, _op_of(**keyword_only_inputs), inputs, output[1] if inputs[3] is None else None)


def _differentiate(ctx: Any, dy: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(gradients(ctx, dy, ctx.needs_input_grad, direct=False))


def _register(name: str, function: Any) -> None:
    torch.library.impl(name, _cuda.DEVICES, lambda *args, **op: function(args, _op_of(**op), True))
    torch.library.register_fake(name, lambda *args, **op: function(args, _op_of(**op), False))


_register("normkit::forward", _forward)
_register("normkit::backward", _backward)
torch.library.register_autograd("normkit::forward", _differentiate, setup_context=_setup_context)


def forward(op: Op, tensors: Tensors) -> Tensor:
    outputs: tuple[Tensor, ...] = torch.ops.normkit.forward(*tensors, **keywords_of(op))
    y, _, *updated = outputs
    for running, new in zip(tensors[5:7], updated, strict=True):
        if running is not None:
            running.copy_(new)
    return y
