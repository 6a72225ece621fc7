"""Exact results of the layers, in long double, each with its bound from docs/accuracy.md."""

from typing import NamedTuple

import numpy as np
import torch


class Expected(NamedTuple):
    exact: np.ndarray
    bound: np.ndarray


def wide(tensor):
    return tensor.detach().double().numpy().astype(np.longdouble)


def unit(dtype):
    return {torch.float64: 2**-53, torch.float32: 2**-24}.get(dtype, 2**-18)


def rounding(exact, dtype):
    limits = torch.finfo(dtype)
    return np.maximum(abs(exact), limits.tiny) * limits.eps / 2


def of_layer(layer, x, gamma, beta, dy, eps, given=None, groups=1):
    """y, dx, dgamma and, with a beta, dbeta. Layer and RMS norm are over the last axis."""
    u, shape, gamma_type = unit(x.dtype), x.shape, gamma.dtype
    channel = len(shape) - 1 if layer in ("layer", "rms") else 1
    others = tuple(axis for axis in range(len(shape)) if axis != channel)

    def along(vector):
        return np.expand_dims(wide(vector), others)

    def mean(values):
        if layer == "group":
            means = values.reshape(shape[0], groups, -1).mean(2)
            return np.expand_dims(means.repeat(shape[1] // groups, 1), others[1:])
        return values.mean({"batch": others, "instance": others[1:]}.get(layer, -1), keepdims=True)

    x, dy, scale, shift = wide(x), wide(dy), along(gamma), 0 if beta is None else along(beta)
    g = scale * dy
    if given is None:
        for _ in range(0 if layer == "rms" else 2):  # The second takes out the first's rounding.
            x = x - mean(x)
        rstd = 1 / np.sqrt(mean(x * x) + eps)
        xhat = x * rstd
        h = abs(xhat) + np.sqrt(mean(xhat * xhat))
        dx = rstd * (g - (0 if layer == "rms" else mean(g)) - xhat * mean(g * xhat))
    else:
        rstd = 1 / np.sqrt(along(given[1]) + eps)
        xhat = (x - along(given[0])) * rstd
        h, dx = abs(xhat), rstd * g

    def summed(terms, sizes):
        bound = 32 * u * sizes.sum(others)
        if layer == "instance":  # PyTorch adds up the samples' results, each already rounded.
            bound += len(terms) * rounding(terms.sum(others[1:]), gamma_type).sum(0)
        return Expected(terms.sum(others), bound)

    return [
        Expected(xhat * scale + shift, 8 * u * (abs(scale) * h + abs(shift))),
        Expected(dx, 32 * u * rstd * (abs(g) + mean(abs(g)) + h * mean(abs(g) * h))),
        summed(dy * xhat, abs(dy) * h),
        *([] if beta is None else [summed(dy, abs(dy))]),
    ]


def assert_within(results, expected):
    """Each bound gains the rounding to its result's type."""
    for place, (result, (exact, bound)) in enumerate(zip(results, expected, strict=True)):
        assert result.shape == exact.shape
        excess = abs(wide(result) - exact) - bound - rounding(exact, result.dtype)
        assert (excess <= 0).all(), f"result {place} is {excess.max()} beyond its bound"
