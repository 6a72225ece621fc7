"""A case's tensors and their check, which native/problem.c provides to every contender alike."""

import ctypes
import math
import statistics
import timeit
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from .cases import ELEMENT_BYTES, Case

# In the order of bench_tensor.
DATA = ("x", "dy", "residual", "sum", "output", "mask")
PER_CHANNEL = ("gamma", "beta", "mean", "var", "dgamma", "dbeta")
DTYPE_NAMES = {1: "f32", 2: "f64", 3: "f16", 4: "bf16", 5: "s8", 6: "u8", 8: "bool"}


class View(ctypes.Structure):
    """normkit_view."""

    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * 8),
        ("strides", c_int64 * 8),
        ("scale", c_double),
        ("zero_point", c_int32),
        ("reserved", c_int32 * 3),
    )


class Tensor(NamedTuple):
    memory: memoryview
    dtype: str
    shape: list[int]
    strides: list[int]
    scale: float
    zero_point: int


def tensor_of(view: View) -> Tensor:
    dtype, shape, strides = (
        DTYPE_NAMES[view.dtype],
        view.shape[: view.rank],
        view.strides[: view.rank],
    )
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * ((last + 1) * ELEMENT_BYTES[dtype])).from_address(view.data)
    return Tensor(memoryview(memory), dtype, shape, strides, view.scale, view.zero_point)


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "bench_open_row": (c_void_p, c_char_p),
    "bench_row_has_twin": (c_bool, c_char_p),
    "bench_open_twin": (c_void_p, c_char_p),
    "bench_close_problem": (None, c_void_p),
    "bench_view": (POINTER(View), c_void_p, c_int),
    "bench_eps": (c_double, c_void_p),
    "bench_outputs_are_right": (c_bool, c_void_p),
    "bench_time_contender": (c_double, c_void_p, c_double),
    "bench_time_floor": (c_double, c_char_p, c_int, c_double),
    "contender_version": (c_char_p,),
    "contender_prepare": (c_void_p, c_void_p, c_int),
    "contender_run": (None, c_void_p),
    "contender_release": (None, c_void_p),
}


class MissingError(Exception):
    """The contender is not installed, or not in a state that is fair to time."""


class LacksCaseError(Exception):
    """The contender does not offer this layer, layout or type."""


def load_module(build: Path, contender: str) -> ctypes.CDLL:
    try:
        module = ctypes.CDLL(str(build / f"libbench_{contender}.so"))
    except OSError as error:
        raise MissingError(str(error)) from None
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(module, name)
        function.restype, function.argtypes = result, arguments
    return module


class Problem:
    """The memory of `tensors` lasts until `close`."""

    def __init__(self, module: ctypes.CDLL, case: Case, twin: bool) -> None:
        self.module, self.case = module, case
        if twin and not module.bench_row_has_twin(case.row):
            raise LacksCaseError
        self.handle: int = (module.bench_open_twin if twin else module.bench_open_row)(case.row)
        if not self.handle:
            raise RuntimeError("the row is wrong, or memory ran out")
        self.eps: float = module.bench_eps(self.handle)
        self.tensors = {
            name: tensor_of(view.contents)
            for index, name in enumerate(DATA + PER_CHANNEL)
            if (view := module.bench_view(self.handle, index))
        }

    def outputs_are_right(self) -> bool:
        return bool(self.module.bench_outputs_are_right(self.handle))

    def close(self) -> None:
        self.module.bench_close_problem(self.handle)


class PythonCall:
    """A prepared call, timed as the native loop would: the median over batches."""

    def __init__(self, run: Callable[[], object]) -> None:
        self.run = run

    def measure(self, seconds: float) -> float:
        timer = timeit.Timer(self.run)
        once = timer.timeit(1)
        calls = math.ceil(seconds / 64 / once)
        batches = max(3, round(seconds / (calls * once)))
        return statistics.median(timer.repeat(batches, calls)) / calls

    def close(self) -> None:
        del self.run


class NativeCall:
    """A prepared call of the contender in the problem's own module."""

    def __init__(self, problem: Problem, threads: int) -> None:
        self.module = problem.module
        self.prepared: int = self.module.contender_prepare(problem.handle, threads)
        if not self.prepared:
            raise LacksCaseError

    def run(self) -> None:
        self.module.contender_run(self.prepared)

    def measure(self, seconds: float) -> float:
        return float(self.module.bench_time_contender(self.prepared, seconds))

    def close(self) -> None:
        self.module.contender_release(self.prepared)
