"""The named layers, forward. Each returns `out`, or a new array in x's type and layout.

With `quantize`, each returns a pair: that array in the quantized type, and its scales.
"""

from collections.abc import Mapping
from typing import Any, Unpack

from numpy.typing import NDArray

from . import _native
from ._arrays import Array, Data, Parameter, Result, empty_like
from ._options import Axes, Method, Options, check_gate_activation, check_keywords
from ._scales import forward_quantized

_OPTIONS = Options.__optional_keys__


def _run(
    op: Mapping[str, object],
    x: Data,
    gamma: Parameter | None,
    beta: Parameter | None,
    out: Data | None,
    options: Mapping[str, object],
) -> Result:
    if options:
        check_keywords(options, _OPTIONS)
        if "gate_activation" in options:
            check_gate_activation(options["gate_activation"])
        if options.get("quantize") is not None:
            return forward_quantized(op, x, out, gamma=gamma, beta=beta, **options)
    if out is None:
        out = empty_like(x, "x")
    _native.forward(op, x=x, out=out, gamma=gamma, beta=beta, **options)
    return out


def batch_norm(
    x: Data,
    mean: Parameter | None,
    var: Parameter | None,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    channel_axis: int = 1,
    out: Data | None = None,
    **options: Unpack[Options],
) -> Result:
    """Normalizes each channel with `mean` and `var`.

    When training it measures the batch instead, and updates `mean` and `var`, which may be None,
    in place.
    """
    op = {"layer": "batch", "momentum": momentum, "eps": eps, "channel_axis": channel_axis}
    if training:
        op["running_mean"], op["running_var"] = mean, var
    elif mean is None and options.get("given_mean") is options.get("given_moments") is None:
        raise ValueError("batch_norm needs mean and var unless training=True")
    else:
        op["given_mean"], op["given_var"] = mean, var
    return _run(op, x, gamma, beta, out, options)


def instance_norm(
    x: Data,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    momentum: float = 0.1,
    eps: float = 1e-5,
    channel_axis: int = 1,
    out: Data | None = None,
    **options: Unpack[Options],
) -> Result:
    """Normalizes each channel of each sample. `momentum` is for running_mean and running_var."""
    op = {"layer": "instance", "momentum": momentum, "eps": eps, "channel_axis": channel_axis}
    return _run(op, x, gamma, beta, out, options)


def group_norm(
    x: Data,
    groups: int,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    eps: float = 1e-5,
    channel_axis: int = 1,
    out: Data | None = None,
    **options: Unpack[Options],
) -> Result:
    """Cuts each sample's channels into `groups` equal runs, and normalizes each."""
    if groups is None:
        raise TypeError("groups must be an integer, not None")
    op = {"layer": "group", "groups": groups, "eps": eps, "channel_axis": channel_axis}
    return _run(op, x, gamma, beta, out, options)


def layer_norm(
    x: Data,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    axes: Axes = -1,
    eps: float = 1e-5,
    out: Data | None = None,
    groups: int | None = None,
    **options: Unpack[Options],
) -> Result:
    """Normalizes over `axes`, along which gamma and beta vary; each row in `groups` runs."""
    op = {"layer": "layer", "axes": axes, "eps": eps, "groups": groups}
    return _run(op, x, gamma, beta, out, options)


def rms_norm(
    x: Data,
    gamma: Parameter | None = None,
    *,
    axes: Axes = -1,
    eps: float = 1e-6,
    out: Data | None = None,
    groups: int | None = None,
    **options: Unpack[Options],
) -> Result:
    """Divides by the root mean square over `axes`, or over each of a row's `groups` runs."""
    op = {"layer": "rms", "axes": axes, "eps": eps, "groups": groups}
    return _run(op, x, gamma, None, out, options)


def l2_norm(
    x: Data,
    gamma: Parameter | None = None,
    *,
    axes: Axes = -1,
    eps: float = 1e-12,
    out: Data | None = None,
    **options: Unpack[Options],
) -> Result:
    """Divides by the Euclidean norm over `axes`, or by eps if that is greater."""
    return _run({"layer": "l2", "axes": axes, "eps": eps}, x, gamma, None, out, options)


def mvn(
    x: Data,
    *,
    across_channels: bool = False,
    normalize_variance: bool = True,
    eps: float = 1e-9,
    channel_axis: int = 1,
    out: Data | None = None,
    **options: Unpack[Options],
) -> Result:
    """Caffe's mean-variance normalization: per sample, with eps outside the root."""
    op: dict[str, object] = {
        "layer": "mvn_across_channels" if across_channels else "mvn",
        "method": "mean_variance" if normalize_variance else "mean_only",
        "eps": eps,
        "channel_axis": channel_axis,
    }
    return _run(op, x, None, None, out, options)


def normalize(
    x: Data,
    axes: Axes,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    method: Method = "mean_variance",
    momentum: float = 0.1,
    eps: float = 1e-5,
    out: Data | None = None,
    **options: Unpack[Options],
) -> Result:
    """Normalizes over any set of axes. gamma and beta vary along them, or `parameter_axes`."""
    if axes is None:
        raise TypeError("axes must be an integer or a sequence of them, not None")
    op = {"layer": "layer", "axes": axes, "method": method, "momentum": momentum, "eps": eps}
    return _run(op, x, gamma, beta, out, options)


def fold_batch_norm(
    weights: Array,
    bias: Array | None,
    mean: Array,
    var: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    *,
    eps: float = 1e-5,
    channel_axis: int = 0,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The weights and bias of a convolution or linear layer with the batch norm after it folded in.

    `channel_axis` is the weights' axis of output channels.
    """
    folded_weights = empty_like(weights, "weights")
    folded_bias = empty_like(mean, "mean") if bias is None else empty_like(bias, "bias")
    if isinstance(mean if bias is None else bias, list | tuple):  # It has no type of its own.
        folded_bias = folded_bias.astype(folded_weights.dtype)
    _native.fold(
        {"layer": "batch", "eps": eps, "channel_axis": channel_axis},
        weights=weights,
        bias=bias,
        mean=mean,
        var=var,
        gamma=gamma,
        beta=beta,
        folded_weights=folded_weights,
        folded_bias=folded_bias,
    )
    return folded_weights, folded_bias
