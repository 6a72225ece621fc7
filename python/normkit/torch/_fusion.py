"""Fuses a norm with the activation after it, by changing the module that calls the two.

The norm and the activation themselves are untouched, so sharing one, calling one directly or
slicing a Sequential gives what it gave before. Each call checks again that nothing, a hook for
one, could see the value between them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._options import Activation
from ._dispatch import is_compiling, is_recorded
from ._kernels import is_reached_by_enable
from ._modules import REPLACEMENTS, Converted, LocalResponseNorm
from ._override import Override
from ._private import TRACEABLE_TYPES, has_hooks
from ._sync import SyncBatchNorm

NORMS = frozenset({*REPLACEMENTS.values(), SyncBatchNorm})
_FUSING_NORMS = NORMS - {LocalResponseNorm}

ACTIVATIONS: dict[type, Callable[[Any], Activation]] = {
    nn.ReLU: lambda _: "relu",
    nn.ReLU6: lambda module: ("clamp", module.min_val, module.max_val),
    nn.Hardtanh: lambda module: ("clamp", module.min_val, module.max_val),
    nn.LeakyReLU: lambda module: ("leaky_relu", module.negative_slope),
    nn.ELU: lambda module: ("elu", module.alpha),
    nn.SELU: lambda _: "selu",
    nn.Tanh: lambda _: "tanh",
    nn.Sigmoid: lambda _: "sigmoid",
    nn.SiLU: lambda _: "silu",
    nn.GELU: lambda module: "gelu_tanh" if module.approximate == "tanh" else "gelu",
    nn.Hardswish: lambda _: "hard_swish",
}


# Below this many elements, recording gradients from Python costs more than fusing saves.
_WORTH_RECORDING = 1 << 17


def is_unobserved(module: nn.Module) -> bool:
    """Whether calling the module runs its class's `forward` and nothing else."""
    return not (has_hooks(module) or "forward" in module.__dict__)


def activation_of(module: nn.Module) -> Activation | None:
    """What a norm may compute in the module's place."""
    describe = ACTIVATIONS.get(type(module))
    return describe(module) if describe and is_unobserved(module) else None


def fusible(norm: nn.Module, following: nn.Module) -> Activation | None:
    can_fuse = type(norm) in _FUSING_NORMS and is_unobserved(norm)
    return activation_of(following) if can_fuse else None


def _has_quick_layout(input: Any) -> bool:
    if input.dim() <= 2:
        return True
    if is_compiling():  # Inductor chooses the layout.
        return False
    is_f32 = input.dtype is torch.float32
    return bool(input.is_contiguous() or (is_f32 and input.movedim(1, -1).is_contiguous()))


def _is_backward_slower_fused(norm: Converted, input: Any, activation: Activation) -> bool:
    """Than through the two layers apart: by up to four times with stored statistics, which take
    a slope in f64, and otherwise by up to two."""
    if activation == "relu" or activation[0] == "clamp":
        return False
    size = input.dtype.itemsize
    if size <= 4 and not is_compiling() and norm._uses_stored_statistics():
        return is_recorded(input, *norm.parameters())
    return activation != "silu" and (size < 4 or not _has_quick_layout(input))


def gains_by_fusing(norm: Converted, input: Any, activation: Activation) -> bool:
    if type(input) not in TRACEABLE_TYPES or norm._is_left_to_compiler():
        return False
    if not torch.is_grad_enabled():
        return True
    if _is_backward_slower_fused(norm, input, activation):
        return False
    return not is_reached_by_enable(input) or input.numel() >= _WORTH_RECORDING


class FusingSequential(Override, nn.Sequential):
    def forward(self, input: Any) -> Any:
        modules: list[Any] = list(self)
        place = 0
        while place < len(modules):
            module = modules[place]
            place += 1
            activation = fusible(module, modules[place]) if place < len(modules) else None
            if activation is not None and gains_by_fusing(module, input, activation):
                input = module(input, activation=activation)
                place += 1
            else:
                input = module(input)
        return input
