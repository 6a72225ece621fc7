"""Fuses a norm with the activation after it, by changing the module that calls the two.

The norm and the activation themselves are untouched, so sharing one, calling one directly or
slicing a Sequential gives what it gave before. Each call checks again that nothing, a hook for
one, could see the value between them.
"""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn.modules import module as module_globals

from .._options import Activation
from . import _modules
from ._override import Override
from ._sync import SyncBatchNorm

NORMS = frozenset(
    {
        _modules.BatchNorm1d,
        _modules.BatchNorm2d,
        _modules.BatchNorm3d,
        _modules.InstanceNorm1d,
        _modules.InstanceNorm2d,
        _modules.InstanceNorm3d,
        _modules.GroupNorm,
        _modules.LayerNorm,
        _modules.RMSNorm,
        SyncBatchNorm,
    }
)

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


def is_unobserved(module: nn.Module) -> bool:
    """Whether calling the module runs its class's `forward` and nothing else."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module_globals._global_forward_hooks
        or module_globals._global_forward_pre_hooks
        or module_globals._global_backward_hooks
        or module_globals._global_backward_pre_hooks
        or "forward" in module.__dict__
    )


def can_fuse(norm: nn.Module, activation: nn.Module) -> bool:
    return (
        type(norm) in NORMS
        and type(activation) in ACTIVATIONS
        and is_unobserved(norm)
        and is_unobserved(activation)
    )


class FusingSequential(Override, nn.Sequential):
    def forward(self, input: Any) -> Any:
        modules = list(self)
        place = 0
        while place < len(modules):
            module = modules[place]
            place += 1
            if place < len(modules) and can_fuse(module, modules[place]):
                following = modules[place]
                input = module(input, activation=ACTIVATIONS[type(following)](following))
                place += 1
            else:
                input = module(input)
        return input
