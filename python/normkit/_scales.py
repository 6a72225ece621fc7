"""Forward with `quantize`, which finds a scale for each group."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._arrays import Data, Quantized, Result, empty_like

_TYPE_NAMES = ("int8", "float8_e4m3fn", "float8_e5m2")


def forward_quantized(
    op: Mapping[str, object], x: Data, out: Any, quantize: Any, y_scale: Any = None, **others: Any
) -> Result:
    """q and its scales. `out` and `y_scale` receive them, if they are given."""
    dtype = np.dtype(quantize)
    if dtype.type.__name__ not in _TYPE_NAMES:
        raise TypeError(f"quantize is {dtype} but must be one of {', '.join(_TYPE_NAMES)}")
    if out is None:
        out = empty_like(x, "x", dtype)
    elif not (isinstance(out, np.ndarray) and out.dtype == dtype):
        raise TypeError(f"with quantize, out must be a NumPy array of {dtype}")
    if y_scale is None:
        y_scale = np.empty(_native.statistic_shape(op, x=x), np.float32)
    _native.forward(op, x=x, out=Quantized(out, 1), y_scale=y_scale, **others)
    return out, y_scale
