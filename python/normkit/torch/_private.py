"""Every private name of PyTorch's that the package uses.

A release may drop any of them. Each therefore has a stand-in that is slower but as right: mostly a
question answered with "perhaps", which leaves the call to PyTorch's own operators.
"""

import pkgutil
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad


def _find(name: str, stand_in: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return stand_in


def _perhaps(*_: object) -> bool:
    return True


# ---- What watches or transforms operators ----

has_dispatch_mode = _find("torch._C:_len_torch_dispatch_stack", _perhaps)
has_function_mode = _find("torch._C:_is_torch_function_mode_enabled", _perhaps)
has_function_transform = _find("torch._C:_are_functorch_transforms_active", _perhaps)
is_batched_by_autograd = _find("torch._C._functorch:is_legacy_batchedtensor", _perhaps)
is_tracing = _find("torch.jit._trace:is_tracing", _perhaps)
# Quicker, but torch.compile does not know it.
is_tracing_eagerly = _find("torch._C:_is_tracing", is_tracing)
_proxy_mode = _find("torch.fx.experimental.proxy_tensor:get_proxy_mode", _perhaps)


def is_making_graph() -> bool:
    """Whether make_fx is at work, as it is in torch.export. The first two are quicker to ask."""
    return bool((has_dispatch_mode() or has_function_mode()) and _proxy_mode() is not None)


def is_exporting() -> bool:
    """In PyTorch 2.10 the public function says yes under torch.compile too."""
    flag: bool | None = getattr(torch.compiler, "_is_exporting_flag", None)
    return torch.compiler.is_exporting() if flag is None else flag


def is_known_to_trace() -> bool:
    return is_tracing_eagerly is not _perhaps and is_tracing_eagerly()


def has_dual_level(unknown: bool = True) -> bool:
    """Whether forward-mode differentiation is at work."""
    return getattr(forward_ad, "_current_level", 0 if unknown else -1) >= 0


_function_modes = _find("torch.overrides:_get_current_function_mode_stack")
_DeviceMode = _find("torch.utils._device:DeviceContext")
without_function_modes = _find("torch._C:DisableTorchFunction")


def has_only_device_modes() -> bool:
    """Whether there are function modes, and all of them only set the default device."""
    return bool(
        _function_modes
        and without_function_modes
        and has_function_mode is not _perhaps
        and has_function_mode()
        and {type(mode) for mode in _function_modes()} == {_DeviceMode}
    )


# If this is missing, `enable` fails earlier and says so.
fused_rms_norm: Any = getattr(getattr(torch.ops.aten, "_fused_rms_norm", None), "default", None)

# ---- Tensors ----

PLAIN_TYPES = (Tensor, nn.Parameter)
# With the types that stand for those while compiling or exporting.
TRACEABLE_TYPES = (
    *PLAIN_TYPES,
    _find("torch._subclasses.fake_tensor:FakeTensor", Tensor),
    _find("torch._subclasses.functional_tensor:FunctionalTensor", Tensor),
)

# Inductor's allocator, twice as quick as the public one.
empty_strided = _find(
    "torch._C:_dynamo.guards._empty_strided_cpu",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"),
)

# ---- Modules ----

if TYPE_CHECKING:
    from torch.nn.modules.batchnorm import _BatchNorm
    from torch.nn.modules.instancenorm import _InstanceNorm

    BatchNormBase: TypeAlias = _BatchNorm
    InstanceNormBase: TypeAlias = _InstanceNorm
else:
    BatchNormBase, InstanceNormBase = nn.BatchNorm1d.__base__, nn.InstanceNorm1d.__base__

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_registry: Any = nn.modules.module
_KNOWS_HOOKS = all(hasattr(nn.Module(), h) and hasattr(_registry, f"_global{h}") for h in _HOOKS)


def has_hooks(module: nn.Module) -> bool:
    return not _KNOWS_HOOKS or bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _registry._global_forward_hooks
        or _registry._global_forward_pre_hooks
        or _registry._global_backward_hooks
        or _registry._global_backward_pre_hooks
    )


def children_of(module: nn.Module) -> dict[str, Any]:
    """Unlike `named_children`, it has a child under each of its names."""
    return getattr(module, "_modules", None) or dict(module.named_children())


def tensors_of(module: nn.Module) -> dict[str, Tensor | None]:
    """Its own parameters and buffers, with those that are None."""
    named = dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])
    return {**named, **getattr(module, "_parameters", {}), **getattr(module, "_buffers", {})}
