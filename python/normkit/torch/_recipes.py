"""What a hand-written norm computes, in normkit's terms, and running it so."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, SupportsIndex

import torch
from torch import Tensor, nn

from .._options import Activation, GateActivation
from . import _cuda, _rows
from ._dispatch import normalize
from ._exchange import is_distributed
from ._modules import count_batch, next_batch
from ._private import TRACEABLE_TYPES


class Roles(NamedTuple):
    """The names of a module's tensors."""

    gamma: str | None = None
    beta: str | None = None
    mean: str | None = None
    var: str | None = None


class Form(NamedTuple):
    """The formula. "frozen" is batch norm that always uses its stored statistics."""

    layer: Literal["rms", "layer", "group", "batch", "frozen"]
    axis: int  # Of the channels: 1 or -1.
    roles: Roles
    eps: str | float  # The name of an attribute, or a constant.
    groups: int = 1
    gamma_plus_one: bool = False
    keeps_strides: bool = False
    gate: Literal["first", "last"] | None = None  # Then `groups` cuts the last axis.
    gate_activation: GateActivation = "silu"

    def tensors_of(self, module: nn.Module) -> list[Any]:
        return [None if name is None else getattr(module, name) for name in self.roles]

    def run(
        self,
        module: Any,
        x: Tensor,
        tensors: list[Any],
        result_type: torch.dtype,
        activation: Activation | None = None,
        gate: Tensor | None = None,
    ) -> Tensor:
        if result_type != x.dtype:
            x = x.to(torch.promote_types(x.dtype, result_type))
        gamma, beta, mean, var = [None if t is None else _as_parameter(t, x) for t in tensors]
        op = {
            "layer": "batch" if self.layer == "frozen" else self.layer,
            "eps": getattr(module, self.eps) if isinstance(self.eps, str) else self.eps,
            "gamma_plus_one": self.gamma_plus_one,
            "activation": activation,
        }
        if gate is not None:
            y: Tensor = _rows.normalize(
                op | {"last_axes": 1},
                (x.shape[-1],),
                x,
                gamma,
                beta,
                gate=gate.to(torch.promote_types(gate.dtype, x.dtype)),
                gate_first=self.gate == "first",
                gate_activation=self.gate_activation,
                groups=self.groups,
            )
            return y if result_type == y.dtype else y.to(result_type)
        shape = None
        statistics: tuple[Tensor | None, ...] = (mean, var, None, None)
        is_moved = False
        if self.layer in ("rms", "layer"):
            op["last_axes"], shape, is_moved = 1, (x.shape[self.axis],), self.axis == 1
        elif self.layer == "group":
            op["groups"] = self.groups
        elif self.layer == "frozen":
            op["momentum"] = 0.0
        else:
            mean, var, measures, op["momentum"] = next_batch(module)
            count_batch(module)
            statistics = (None, None, mean, var) if measures else statistics
        unnamed = (x.movedim(1, -1) if is_moved else x, gamma, beta, *statistics, None, None)
        y = normalize(op, shape, unnamed, None, self.keeps_strides)
        y = y.movedim(-1, 1) if is_moved else y
        return y if result_type == y.dtype else y.to(result_type)


def _as_parameter(tensor: Tensor, x: Tensor) -> Tensor:
    if tensor.dtype != x.dtype:
        tensor = tensor.to(torch.promote_types(x.dtype, torch.float32))
    return tensor if tensor.dim() == 1 else tensor.flatten()


def _is_row_major(tensor: Any) -> bool:
    if type(tensor) not in TRACEABLE_TYPES or tensor.is_nested or tensor.layout != torch.strided:
        return False
    strides = list(tensor.stride())
    return bool(tensor.is_contiguous() or (min(strides) > 0 and strides == sorted(strides)[::-1]))


@dataclass(frozen=True)
class Recipe:
    """A form, and the calls for which a probe found that the module computes it."""

    form: Form
    width: int | None  # None if nothing in the module fixes it.
    # By x's rank and type, the type of the module's tensors, and that of the gate.
    result_types: dict[tuple[int, torch.dtype, torch.dtype | None, torch.dtype | None], torch.dtype]
    ignores_autocast: bool
    calls_pytorchs_norm: bool
    forward: object
    settings: dict[str, object]  # The module's other attributes.
    children: tuple[str, ...]  # Called on the result, in this order.
    gate_name: str | None = None  # Of the second argument, if the form has a gate.
    was_distributed: bool = field(default_factory=is_distributed)

    def __deepcopy__(self, memo: object) -> "Recipe":
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """The class may have other code when a pickle is loaded, so it is probed again then.

        The modules that shared this recipe share the dict, in which the first leaves its finding.
        """
        return dict, ()

    def result_type(
        self, module: Any, x: Any, tensors: list[Any], gate: Any = None
    ) -> torch.dtype | None:
        """None for a call that the probe did not cover."""
        if type(x) not in TRACEABLE_TYPES or x.is_nested or x.layout != torch.strided:
            return None
        if self.form.gate and not (
            x.is_cpu and _is_row_major(x) and _is_row_major(gate) and gate.shape == x.shape
        ):
            return None
        device = "cpu" if x.is_cpu else x.device.type
        if device not in _cuda.DEVICES or (
            torch.is_autocast_enabled(device) and not (self.ignores_autocast and device == "cpu")
        ):
            return None
        tensor_type = None
        for name, tensor in zip(self.form.roles, tensors, strict=True):
            if name is None:
                continue
            if type(tensor) not in TRACEABLE_TYPES or tensor.numel() != self.width:
                return None
            if tensor_type not in (None, tensor.dtype):
                return None
            tensor_type = tensor.dtype
        gate_type = None if gate is None else gate.dtype
        found = self.result_types.get((x.dim(), x.dtype, tensor_type, gate_type))
        if found is None or (self.width is not None and x.shape[self.form.axis] != self.width):
            return None
        return found if self._describes(module) else None

    def _describes(self, module: Any) -> bool:
        for name, value in self.settings.items():
            now = getattr(module, name, None)
            if type(now) is not type(value) or now != value:
                return False
        # A batch norm may synchronize once there are other ranks.
        if self.form.layer == "batch" and is_distributed() != self.was_distributed:
            return False
        return module._normkit_original.forward is self.forward
