"""Forward, backward and their separate passes, for any operation."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, Data, Parameter, Result, empty_like
from ._moments import Moments, Records
from ._options import BackwardArguments, ForwardArguments, Op, check_keywords
from ._scales import forward_quantized

GradientName: TypeAlias = Literal["dx", "dgamma", "dbeta", "dskip", "partial_sums", "dgate"]

_ACCUMULATE_BITS = {"dx": 1, "dgamma": 2, "dbeta": 4, "dskip": 8, "dgate": 16}


@dataclass(frozen=True, kw_only=True)
class Gradients:
    """What `backward` computed; None for the rest."""

    dx: Result = None
    dgamma: Result = None
    dbeta: Result = None
    dskip: Result = None
    partial_sums: Result = None
    dgate: Result = None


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


def _merge(merge: Callable[[Records, Any], None], parts: Iterable[object], width: int) -> Records:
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
    return _merge(_native.merge_moments, parts, _native.MOMENTS_WIDTH)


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
