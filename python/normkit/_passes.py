"""Forward, backward and their separate passes, for any operation."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Array, Data, Parameter, Result, empty_like
from ._options import BackwardArguments, ForwardArguments, Op, check_keywords
from ._scales import forward_quantized

GradientName: TypeAlias = Literal["dx", "dgamma", "dbeta", "dskip", "partial_sums", "dgate"]
Records: TypeAlias = NDArray[np.float64]

_ACCUMULATE_BITS = {"dx": 1, "dgamma": 2, "dbeta": 4, "dskip": 8, "dgate": 16}
# Those of normkit_moments.
_MOMENTS_FIELDS = ("count", "mean_hi", "mean_lo", "squares_hi", "squares_lo", "exponent")


@dataclass(frozen=True, kw_only=True)
class Gradients:
    """What `backward` computed; None for the rest."""

    dx: Result = None
    dgamma: Result = None
    dbeta: Result = None
    dskip: Result = None
    partial_sums: Result = None
    dgate: Result = None


class Moments:
    """Reads moments by name: those of `measure`, `merge_moments`, `saved_moments`, or a file.

    Each accessor gives a new float64 array with one element for each group.
    """

    def __init__(self, records: ArrayLike) -> None:
        self.records: Records = np.asarray(records, np.float64)
        if self.records.shape[-1:] != (_native.MOMENTS_WIDTH,):
            raise ValueError(
                f"moments have rows of {_native.MOMENTS_WIDTH}, not the shape {self.records.shape}"
            )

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


def _keywords(op: Op) -> Mapping[str, object]:
    if not isinstance(op, Op):
        raise TypeError(f"op must be a normkit.Op, but is {type(op)}")
    return vars(op)


def _empty_records(op: Op, x: object, width: int) -> Records:
    return np.zeros((_native.group_count(_keywords(op), x=x), width))


def empty_moments(op: Op, x: Data) -> Records:
    """The moments of no elements, one row for each group that `op` makes of x."""
    return _empty_records(op, x, _native.MOMENTS_WIDTH)


def forward(
    op: Op,
    x: Data,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    out: Data | None = None,
    **arguments: Unpack[ForwardArguments],
) -> Result:
    """Applies `op` to x. Returns `out`, or a new array in x's type and layout.

    With `quantize` it returns a pair: that array in the quantized type, and its scales.
    """
    check_keywords(arguments, ForwardArguments.__optional_keys__)
    if arguments.get("quantize") is not None:
        return forward_quantized(_keywords(op), x, out, gamma=gamma, beta=beta, **arguments)
    if out is None:
        out = empty_like(x, "x")
    _native.forward(_keywords(op), x=x, out=out, gamma=gamma, beta=beta, **arguments)
    return out


def measure(op: Op, x: Data, **arguments: Unpack[ForwardArguments]) -> Result:
    """Forward's first pass alone. Returns each group's moments, to merge or to normalize with."""
    check_keywords(arguments, ForwardArguments.__optional_keys__)
    if arguments.get("saved_moments") is None:
        arguments["saved_moments"] = empty_moments(op, x)
    _native.forward(_keywords(op), x=x, **arguments)
    return arguments["saved_moments"]


def _merge(merge: Callable[[Records, Array], None], parts: Iterable[Array], width: int) -> Records:
    total = None
    for part in parts:
        if total is None:
            total = np.zeros((*_native.describe(part, "each part")[1][:1], width))
        merge(total, part)
    if total is None:
        raise ValueError("there are no parts to merge")
    return total


def merge_moments(parts: Iterable[Array | Moments]) -> Records:
    """Merges, in order, moments taken over different elements of the same groups."""
    records = (part.records if isinstance(part, Moments) else part for part in parts)
    return _merge(_native.merge_moments, records, _native.MOMENTS_WIDTH)


def merge_sums(parts: Iterable[Array]) -> Records:
    """Merges, in order, backward's sums over different elements of the same groups."""
    return _merge(_native.merge_sums, parts, _native.SUMS_WIDTH)


def _empty_gradient(name: str, op: Op, sources: Mapping[str, object]) -> NDArray[Any]:
    if name == "partial_sums":
        return _empty_records(op, sources["dx"], _native.SUMS_WIDTH)
    if name not in sources:
        raise ValueError(f"{name!r} is not one of dx, dgamma, dbeta, dskip, dgate, partial_sums")
    if sources[name] is None:
        raise ValueError(f"{name} is wanted, but neither {name[1:]} nor its destination is given")
    return empty_like(sources[name], name[1:])


def backward(
    op: Op,
    x: Array | None,
    dy: Array,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    wanted: Collection[GradientName] | None = None,
    out: Gradients | None = None,
    accumulate: Collection[GradientName] = (),
    **arguments: Unpack[BackwardArguments],
) -> Gradients:
    """The gradients of `forward`, given the same operation and inputs.

    `wanted` defaults to dx and the gradient of each of gamma, beta, skip and gate that is given.
    Those in `out` are computed too, into its arrays, and added to them if named in `accumulate`.
    x may be None when `y` is given instead.
    """
    check_keywords(arguments, BackwardArguments.__optional_keys__)
    if isinstance(wanted, str) or isinstance(accumulate, str):
        raise TypeError("wanted and accumulate are collections of names, such as ['dx']")
    if x is None and arguments.get("y") is None:
        raise TypeError("backward needs x, or y in its place")
    sources = {
        "dx": arguments.get("y") if x is None else x,
        "dgamma": gamma,
        "dbeta": beta,
        "dskip": arguments.get("skip"),
        "dgate": arguments.get("gate"),
    }
    if not isinstance(out, Gradients | None):
        raise TypeError(
            f"out must be a normkit.Gradients, such as Gradients(dx=...), not {type(out)}"
        )
    results = dict(vars(out or Gradients()))
    bits = 0
    for name in accumulate:
        if name not in _ACCUMULATE_BITS or results[name] is None:
            raise ValueError(f"accumulate names {name!r}, which is not a gradient given in out")
        bits |= _ACCUMULATE_BITS[name]
    present = [name for name, source in sources.items() if source is not None]
    for missing in present if wanted is None else wanted:
        if results.get(missing) is None:
            results[missing] = _empty_gradient(missing, op, sources)
    _native.backward(
        _keywords(op), x=x, dy=dy, gamma=gamma, beta=beta, accumulate=bits, **results, **arguments
    )
    return Gradients(**results)
