"""Runs a module's `forward` on a copy, where it can change nothing else."""

import contextlib
import random
import warnings
from collections.abc import Iterator
from enum import Enum
from numbers import Number
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ._private import BatchNormBase, tensors_of

_IMMUTABLE_TYPES = (Number, str, Enum, torch.Size, torch.dtype, torch.device, type(None))


class Mismatch(Exception):
    """Says how a module differs from a form."""


class Marker(nn.Module):
    """Stands in for a child. No two commute, so the result shows where each was called."""

    def __init__(self, place: int) -> None:
        super().__init__()
        self.factor = place + 2

    def forward(self, value: Tensor) -> Tensor:
        return value * self.factor + 1


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


class Watch(TorchFunctionMode):
    """Stops what no experiment can vouch for, and notes the use of PyTorch's own norms.

    A counter is a module's tensor of integers or truth values. No trials could find every count at
    which the module changes its ways, so a counter may only be advanced.
    """

    _READS = ("__bool__", "__float__", "__int__", "item", "tolist", "numpy", "__array__")
    _NORMS = ("batch_norm", "group_norm", "layer_norm", "rms_norm")
    _KEEPS_COUNT = ("__get__", "__add__", "__iadd__", "add", "add_")
    saw_pytorchs_norm = False

    def follow(self, module: nn.Module) -> Self:
        tensors = {n: v for n, v in attributes_of(module).items() if isinstance(v, Tensor)}
        self.counters = {id(t): t for t in tensors.values() if not t.is_floating_point()}
        # Without a momentum, batch norm divides by its count.
        self.averages = isinstance(module, BatchNormBase) and vars(module).get("momentum") is None
        return self

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, package = getattr(func, "__name__", ""), getattr(func, "__module__", None) or ""
        if "distributed" in package or "c10d" in package:
            raise Mismatch("it communicates with other ranks")
        kwargs = kwargs or {}
        values = [*args, *kwargs.values()]
        if any(id(leaf) in self.counters for leaf in _leaves(values)):
            advances = name in self._KEEPS_COUNT and sum(map(torch.is_tensor, values)) == 1
            if not (advances or (self.averages and name in self._READS)):
                raise Mismatch("it depends on the value of an integer or bool tensor")
            result = func(*args, **kwargs)
            if isinstance(result, Tensor):
                self.counters[id(result)] = result
            return result
        if name in self._READS:
            raise Mismatch("it reads the values of a tensor in Python")
        self.saw_pytorchs_norm |= name in self._NORMS
        return func(*args, **kwargs)


class _Sealed:
    """Stands in for an object that a copy would share with the module, and so could change."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Mismatch("it uses an attribute that is not a number, a tensor or a child")

    __getattr__ = __setattr__ = __call__ = __bool__ = __getitem__ = __setitem__ = _refuse


_SEALED = _Sealed()


def _unshared(value: object) -> object:
    """It has its own containers, in case `forward` adds to one."""
    if type(value) is dict:
        return {key: _unshared(item) for key, item in value.items()}
    if isinstance(value, list | set | tuple) and type(value) in (list, set, tuple):
        return type(value)(map(_unshared, value))
    return value if isinstance(value, _IMMUTABLE_TYPES) else _SEALED


_COMMON_ATTRIBUTES = frozenset(vars(nn.Module()))


def attributes_of(module: nn.Module) -> dict[str, Any]:
    own = {name: value for name, value in vars(module).items() if name not in _COMMON_ATTRIBUTES}
    return {n: v for n, v in (own | tensors_of(module)).items() if not n.startswith("_normkit")}


def bare_copy(kind: type[nn.Module], attributes: dict[str, Any], training: bool) -> nn.Module:
    """It has no hooks. The tensors among `attributes` must be the probe's own."""
    module = object.__new__(kind)
    nn.Module.__init__(module)
    for name, value in attributes.items():
        vars(module)[name] = value if isinstance(value, Tensor) else _unshared(value)
    module.training = training
    return module


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """The caller's modes do not reach in, and no warning or random draw reaches out."""
    pythons, numpys = random.getstate(), np.random.get_state(legacy=False)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.random.fork_rng(devices=[]),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
