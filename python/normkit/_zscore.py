"""Standard scores, with the meaning of scipy.stats.zscore."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._moments import Moments
from ._options import Axes, Op
from ._passes import forward, measure

NanPolicy: TypeAlias = Literal["propagate", "omit", "raise"]


def _as_floats(x: ArrayLike) -> NDArray[Any]:
    array = np.asarray(x)
    dtype = array.dtype
    if dtype.kind in "biuO":
        return array.astype(np.float64)
    if not ((dtype.kind == "f" and dtype.itemsize <= 8) or dtype.name == "bfloat16"):
        raise TypeError(f"x has type {dtype}, but zscore takes real numbers of up to 64 bits")
    return np.require(array, dtype if dtype.isnative else dtype.newbyteorder(), "A")


def _resolved(axis: Axes | None, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    named = [operator.index(one) for one in (axis if isinstance(axis, Sequence) else [axis])]
    if any(not -rank <= one < rank for one in named):
        raise np.exceptions.AxisError(f"axis is {axis} but x has rank {rank}")
    if len({one % rank for one in named}) < len(named):
        raise ValueError(f"axis is {axis}, which names an axis twice")
    return sorted(one % rank for one in named)


def _scores(x: NDArray[Any], axes: list[int], ddof: float, counted: NDArray[Any] | None) -> Any:
    """The second pass has no mask, so that an omitted NaN stays where it is."""
    if not 1 <= x.ndim <= _native.MAX_RANK:
        order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
        shape = (-1, math.prod(x.shape[axis] for axis in axes))
        rows = x.transpose(order)
        counted = None if counted is None else counted.transpose(order).reshape(shape)
        scores = _scores(rows.reshape(shape), [1], ddof, counted)
        return scores.reshape(rows.shape).transpose(np.argsort(order))
    op = Op("layer", axes=axes, eps=0)
    moments = Moments(measure(op, x, mask=counted))
    # The library gives a constant group 0, but a score of 0 / 0 is NaN.
    is_defined = ~moments._is_constant() & (moments.count > ddof)
    if ddof == 0 and is_defined.all():
        return forward(op, x, given_moments=moments)
    share = np.where(is_defined, (moments.count - ddof) / np.maximum(moments.count, 1), np.nan)
    gamma = np.sqrt(share).reshape([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    return forward(op, x, gamma, given_moments=moments)


def zscore(
    x: ArrayLike, axis: Axes | None = 0, ddof: float = 0, nan_policy: NanPolicy = "propagate"
) -> NDArray[Any]:
    """(x - mean) / std along `axis`, or over all of x for None. The variance divides by n - ddof.

    A NaN makes its group NaN; with "omit" it is left out of the statistics and stays in place; with
    "raise" it is a ValueError. A constant group is NaN. Floats keep their type, and other numbers
    give float64. A masked array gives one, and its masked elements are left out.
    """
    if nan_policy not in get_args(NanPolicy):
        raise ValueError(f"nan_policy is {nan_policy!r} but must be one of propagate, omit, raise")
    if not math.isfinite(ddof):
        raise ValueError(f"ddof is {ddof} but must be finite")
    data = _as_floats(x)
    axes = _resolved(axis, data.ndim)
    hidden = np.ma.getmaskarray(x) if isinstance(x, np.ma.MaskedArray) else None
    counted = None if hidden is None else ~hidden
    if nan_policy != "propagate":
        is_number = np.asarray(data == data)
        if nan_policy == "omit":
            counted = is_number if counted is None else counted & is_number
        elif not (is_number if hidden is None else is_number | hidden).all():
            raise ValueError("x contains NaN, and nan_policy is 'raise'")
    scores: NDArray[Any] = _scores(data, axes, ddof, counted) if data.size else np.empty_like(data)
    return scores if hidden is None else np.ma.MaskedArray(scores, hidden.copy())
