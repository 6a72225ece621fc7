"""Makes normkit the CPU kernel of PyTorch's own norm operators, and undoes that."""

import os
import warnings
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _native
from ._private import fused_rms_norm, is_making_graph

# The extension also borrows PyTorch's threads through this library, whether enabled or not.
_missing = _native.find_pytorch(os.fsencode(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
is_on = False


def is_reached_by_enable(input: Tensor) -> bool:
    """Whether PyTorch's own layer runs on normkit, and at less cost than a call from Python.

    Never for a call that goes into a graph, which may run after `disable`, or in another process.
    """
    return not is_dynamo_compiling() and is_on and input.is_cpu and not is_making_graph()


def _register_quietly() -> str | None:
    """Gives None, or the name of what PyTorch lacks.

    PyTorch warns when a kernel is displaced: on stderr, unless Python has called into it. Hence
    the detour through `apply_`. Warning always saves its one warning for another library's doing.
    """
    missing: list[str | None] = []

    def register(element: float) -> float:
        missing.append(_native.register_kernels())
        return element

    warned_always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.zeros(1, device="cpu").apply_(register)
    finally:
        torch.set_warn_always(warned_always)
    return missing[0]


@cache
def _keep_rms_norm_in_steps() -> torch.library.Library:
    """Tracers go on seeing RMS norm as PyTorch's steps, which exporters know.

    They would not once its operator has a CPU kernel. A call passes these two keys, one before
    autograd and one after, only while a mode or a tensor subclass watches operators.
    """
    library = torch.library.Library("aten", "IMPL")

    def run(displaced: Any, keys: object, input: Tensor, *others: object) -> Any:
        if is_on and input.is_cpu:
            return fused_rms_norm.decompose(input, *others)
        return displaced.call_boxed(keys, input, *others)

    for key in ("PythonTLSSnapshot", "Python"):
        kernel = partial(run, torch.library.get_kernel(fused_rms_norm, key))
        library.impl(fused_rms_norm, kernel, key, with_keyset=True)
    return library


def enable() -> AbstractContextManager[object]:
    """Runs PyTorch's batch, instance, group, layer and RMS norm on normkit, for CPU tensors.

    It acts at once and for the whole process, so call it while no other thread is in a norm. The
    result may be used in a `with` statement, which ends by restoring the state before this call.
    """
    global is_on
    restore = ExitStack()
    if not is_on:
        if missing := _missing or _register_quietly():
            raise RuntimeError(f"normkit cannot find {missing} in PyTorch {torch.__version__}")
        _keep_rms_norm_in_steps()
        is_on = True
        restore.callback(disable)
    else:
        restore.callback(enable)
    return restore


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return is_on


def disable() -> None:
    """Gives PyTorch's operators their own kernels back. Converted modules stay on normkit."""
    global is_on
    _native.remove_kernels()
    is_on = False
