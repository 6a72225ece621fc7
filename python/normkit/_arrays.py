"""What counts as an array, and how results are allocated."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class Quantized:
    """int8, uint8, int16 or float8 data in which q means (q - zero_point) * scale."""

    array: NDArray[Any] | SupportsDLPack
    scale: float
    zero_point: int = 0

    def _fields(self) -> tuple[object, float, int]:
        """What the extension reads."""
        return self.array, self.scale, self.zero_point


Array: TypeAlias = NDArray[Any] | SupportsDLPack | list[Any] | tuple[Any, ...]
Data: TypeAlias = Array | Quantized
Parameter: TypeAlias = Data | np.floating[Any] | float
# A new NumPy array, unless the caller gave the destination: then that very object.
Result: TypeAlias = NDArray[Any] | Any

_NUMPY_TYPES = {"f16": np.float16, "f64": np.float64}


def from_list(values: list[Any] | tuple[Any, ...], name: str) -> NDArray[Any]:
    """For the extension. Numbers become float64, and truth values stay as they are for a mask."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} is a list whose rows have different lengths") from None
    if not np.can_cast(array.dtype, np.float64):
        raise TypeError(f"{name} is a list of {array.dtype}, not of real numbers")
    return array if name == "mask" else array.astype(np.float64)


def _result_type(type_name: str) -> DTypeLike:
    if type_name != "bf16":
        return _NUMPY_TYPES.get(type_name, np.float32)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("NumPy has no bfloat16: install ml_dtypes, or give the output") from None
    bfloat16: type = ml_dtypes.bfloat16
    return bfloat16


def empty_like(array: object, name: str, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A NumPy array of the same shape and layout; by default in the same type, or else float32."""
    if type(array) is np.ndarray:
        return np.empty_like(array, dtype)
    type_name, shape, strides = _native.describe(array, name)
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    dtype = _result_type(type_name) if dtype is None else dtype
    stored = np.empty([shape[axis] for axis in order], dtype)
    return stored.transpose([order.index(axis) for axis in range(len(shape))])
