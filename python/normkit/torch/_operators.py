"""The passes as PyTorch operators, which torch.compile and torch.export can put in a graph.

Autograd needs operators that change no input, so forward returns new running statistics.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _cuda, _fallback, _passes, _private
from ._passes import Gradients, Op, Tensors, Unnamed, differentiable

_TENSORS = (
    "Tensor x, Tensor? gamma, Tensor? beta, Tensor? given_mean, Tensor? given_var, "
    "Tensor? running_mean, Tensor? running_var, Tensor? skip, Tensor? mask"
)
_OP = (
    "str layer, int groups, int last_axes, float eps, float momentum, bool gamma_plus_one, "
    "str activation, float[] activation_parameters"
)
_FOUR_TENSORS = "(Tensor, Tensor, Tensor, Tensor)"
# Otherwise Inductor copies each input back to the layout that it had in eager mode.
_TAGS = (torch.Tag.flexible_layout,)
torch.library.define("normkit::forward", f"({_TENSORS}, *, {_OP}) -> {_FOUR_TENSORS}", tags=_TAGS)
torch.library.define(
    "normkit::backward",
    f"({_TENSORS}, Tensor? moments, Tensor dy, bool[] needed, *, {_OP}) -> {_FOUR_TENSORS}",
    tags=_TAGS,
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
    fused = None if activation == "none" else (activation, *activation_parameters)
    return op | {"activation": fused, "last_axes": last_axes or None}


def _filled(x: Tensor, outputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
    """An operator cannot return None, so an empty tensor stands for it."""
    return tuple(x.new_empty(0) if output is None else output for output in outputs)


def _copy(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.clone()


def _forward(arguments: Unnamed, op: Op, compute: bool) -> tuple[Tensor, ...]:
    # An operator has no way to carry a tangent, and PyTorch would take it to be 0.
    if _private.has_dual_level(unknown=False):
        raise NotImplementedError(
            "an exported normkit layer has no forward-mode gradient; revert the model, then export"
        )
    tensors = Tensors._make(arguments)
    y = _passes.empty_output(op, tensors.x)
    moments = _passes.empty_moments(op, tensors.x) if tensors.given_mean is None else None
    mean, var = _copy(tensors.running_mean), _copy(tensors.running_var)
    if compute:
        _passes.forward(op, tensors._replace(running_mean=mean, running_var=var), y, moments)
    return _filled(tensors.x, [y, moments, mean, var])


def _backward(arguments: Unnamed, op: Op, compute: bool) -> tuple[Tensor, ...]:
    *inputs, moments, dy, needed = arguments
    tensors = Tensors._make(inputs)
    gradients = _passes.empty_gradients(tensors, needed)
    if compute:
        _passes.backward(op, tensors, moments, dy, gradients)
    return _filled(tensors.x, gradients)


def save(
    ctx: Any, op: Op, tensors: Tensors, moments: Tensor | None, is_linear: bool = False
) -> None:
    """Keeps what `restore` needs, which is not x if the gradients depend on dy alone.

    Autograd refuses a saved tensor that has been written to since. So what PyTorch's own layer does
    not save is copied, and so are given statistics, which a training step may update meanwhile.
    """
    x, gamma, beta, mean, var, _, _, skip, mask = tensors
    ctx.op, ctx.gamma, ctx.beta = op, None, None
    if op["layer"] != "layer":
        ctx.beta, beta = beta, _copy(beta)
    if op["layer"] == "instance":
        ctx.gamma, gamma = gamma, _copy(gamma)
    ctx.is_linear = is_linear
    if is_linear:
        x = x.new_zeros(()).expand_as(x).detach().requires_grad_()
    ctx.save_for_backward(x, gamma, beta, _copy(mean), _copy(var), None, None, skip, mask, moments)


def restore(ctx: Any) -> tuple[Tensors, Tensor | None]:
    *tensors, moments = ctx.saved_tensors
    return Tensors._make(tensors), moments


def _reattached(copy: Tensor | None, source: Tensor | None) -> Tensor | None:
    """The copy's values, with gradients that flow to its source."""
    if copy is None or source is None:
        return copy
    with torch.enable_grad():
        return copy.detach() + (source - source.detach())


def gradients(ctx: Any, dy: Tensor, needed: Sequence[bool], direct: bool) -> Gradients:
    """`direct` allows bypassing operators."""
    tensors, moments = restore(ctx)
    op = ctx.op
    if torch.is_grad_enabled() or is_transformed() or _private.is_batched_by_autograd(dy):
        shape = tuple(tensors.x.shape[-op["last_axes"] :]) if op.get("last_axes") else None
        gamma, beta = _reattached(tensors.gamma, ctx.gamma), _reattached(tensors.beta, ctx.beta)
        return _fallback.backward(op, shape, tensors._replace(gamma=gamma, beta=beta), dy, needed)
    if ctx.is_linear:
        tensors = tensors._replace(x=dy)
    if direct and _passes.fit(Tensors(dy), tuple(dy.shape)):
        found = _passes.empty_gradients(tensors, needed)
        _passes.backward(op, tensors, moments, dy, found)
        return found
    filled = torch.ops.normkit.backward(*tensors, moments, dy, needed, **keywords_of(op))
    return Gradients._make(g if need else None for g, need in zip(filled, needed, strict=True))


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return _private.has_function_transform() or _private.has_dual_level()


def _setup_context(
    ctx: Any, inputs: Unnamed, keyword_only_inputs: dict[str, Any], output: tuple[Tensor, ...]
) -> None:
    _, moments, mean, var = output
    ctx.mark_non_differentiable(moments, mean, var)
    tensors = Tensors._make(inputs)
    measured = moments if tensors.given_mean is None else None
    save(ctx, _op_of(**keyword_only_inputs), tensors, measured)


def _differentiate(ctx: Any, dy: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    return gradients(ctx, dy, differentiable(ctx.needs_input_grad), direct=False).by_input()


def _register(name: str, function: Any) -> None:
    torch.library.impl(name, _cuda.DEVICES, lambda *args, **op: function(args, _op_of(**op), True))
    torch.library.register_fake(name, lambda *args, **op: function(args, _op_of(**op), False))


_register("normkit::forward", _forward)
_register("normkit::backward", _backward)
torch.library.register_autograd("normkit::forward", _differentiate, setup_context=_setup_context)


def forward(op: Op, tensors: Tensors) -> Tensor:
    outputs: tuple[Tensor, ...] = torch.ops.normkit.forward(*tensors, **keywords_of(op))
    y, _, mean, var = outputs
    for running, updated in ((tensors.running_mean, mean), (tensors.running_var, var)):
        if running is not None:
            running.copy_(updated)
    return y
