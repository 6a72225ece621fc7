"""Moments, read by name."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

Records: TypeAlias = NDArray[np.float64]

# Those of normkit_moments.
_MOMENTS_FIELDS = ("count", "mean_hi", "mean_lo", "squares_hi", "squares_lo", "exponent")


class Moments:
    """Reads moments by name: those of `measure`, `merge_moments`, `saved_moments`, or a file.

    Each accessor gives a new float64 array with one element for each group. The object stands
    for its `records` wherever moments are taken, and in `numpy.asarray` and `numpy.save`.
    """

    def __init__(self, records: "ArrayLike | Moments") -> None:
        self.records: Records = np.asarray(records, np.float64)
        if self.records.shape[-1:] != (_native.MOMENTS_WIDTH,):
            raise ValueError(
                f"moments have rows of {_native.MOMENTS_WIDTH}, not the shape {self.records.shape}"
            )

    @property
    def __array_struct__(self) -> object:
        """NumPy and the extension both find an array's memory through this."""
        return self.records.__array_struct__

    def __repr__(self) -> str:
        return f"Moments(count={self.count}, mean={self.mean}, var={self.var})"

    def _field(self, name: str) -> NDArray[np.float64]:
        return self.records[..., _MOMENTS_FIELDS.index(name)]

    def _scaled(self, values: NDArray[np.float64], power: int) -> NDArray[np.float64]:
        exponent = self._field("exponent")
        with np.errstate(over="ignore"):
            return np.ldexp(values, power * exponent.astype(np.intc)) if exponent.any() else values

    def _is_constant(self) -> NDArray[np.bool_]:
        """Unlike `var`, this cannot underflow."""
        return np.equal(self._field("squares_hi"), 0)

    @property
    def count(self) -> NDArray[np.float64]:
        """The number of elements, without those that a mask left out."""
        return self._field("count").copy()

    @property
    def mean(self) -> NDArray[np.float64]:
        """0 for RMS and L2 norm, and for a group of no elements."""
        return self._scaled(self._field("mean_hi") + self._field("mean_lo"), 1)

    @property
    def var(self) -> NDArray[np.float64]:
        """The mean square of x - mean, so it divides by `count`. 0 for a group of no elements."""
        squares = self._field("squares_hi") + self._field("squares_lo")
        return self._scaled(squares / np.maximum(self._field("count"), 1), 2)
