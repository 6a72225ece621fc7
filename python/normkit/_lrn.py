"""Local response normalization. Each function returns `out`, or a new array like x."""

from . import _native
from ._arrays import Array, Result, empty_like


def local_response_norm(
    x: Array,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    within_channel: bool = False,
    extra_after: bool = False,
    channel_axis: int = 1,
    out: Array | None = None,
    threads: int | None = None,
) -> Result:
    """x / (k + alpha * mean(x ** 2)) ** beta, with the mean over a window around each element.

    The window spans `size` channels, or with `within_channel` that many places along each spatial
    axis. Places outside x count as 0. An even window has its extra place before the element, as in
    PyTorch, or with `extra_after` after it, as in ONNX. `out` may not overlap x.
    """
    if out is None:
        out = empty_like(x, "x")
    settings = (size, alpha, beta, k, within_channel, extra_after, channel_axis, threads or 0)
    _native.lrn(*settings, None, x, out)
    return out


def local_response_norm_backward(
    x: Array,
    dy: Array,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    within_channel: bool = False,
    extra_after: bool = False,
    channel_axis: int = 1,
    out: Array | None = None,
    threads: int | None = None,
) -> Result:
    """The gradient of x, from that of `local_response_norm`'s result, which has x's type."""
    if out is None:
        out = empty_like(x, "x")
    settings = (size, alpha, beta, k, within_channel, extra_after, channel_axis, threads or 0)
    _native.lrn(*settings, None, x, out, dy)
    return out
