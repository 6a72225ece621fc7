"""Forward with `quantize`, which finds a scale for each group."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._arrays import Data, Quantized, Result, empty_like

_TYPE_NAMES = ("int8", "float8_e4m3fn", "float8_e5m2")
_EXPECTED = f"one of {', '.join(_TYPE_NAMES)}, as a type of NumPy or ml_dtypes"


def _quantized_type(quantize: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(quantize)
    except (TypeError, ValueError):
        raise TypeError(f"quantize is {quantize!r} but must be {_EXPECTED}") from None
    if dtype.type.__name__ not in _TYPE_NAMES:
        raise TypeError(f"quantize is {dtype} but must be {_EXPECTED}")
    return dtype


def forward_quantized(
    op: Mapping[str, object], x: Data, out: Any, quantize: Any, scale_out: Any = None, **others: Any
) -> Result:
    """q and its scales. `out` and `scale_out` receive them, if they are given."""
    dtype = _quantized_type(quantize)
    if out is None:
        out = empty_like(x, "x", dtype)
    elif not (isinstance(out, np.ndarray) and out.dtype == dtype):
        raise TypeError(f"with quantize, out must be a NumPy array of {dtype}")
    if scale_out is None:
        scale_out = np.empty(_native.statistic_shape(op, x=x), np.float32)
    _native.forward(op, x=x, out=Quantized(out, 1), scale_out=scale_out, **others)
    return out, scale_out
