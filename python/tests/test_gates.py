"""The gate, groups along a row, `quantize` and backward from y, on NumPy arrays."""

import ml_dtypes
import numpy as np
import pytest
import torch
from support import assert_close, standardized

import normkit

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
LARGEST = {np.int8: 127, E4M3: 448, E5M2: 57344}


def gated(x, gamma, z, groups=1, gate_first=False, gate_activation="silu"):
    """In float64."""
    z = z.astype(np.float64)
    factor = (1 if gate_activation == "sigmoid" else z) / (1 + np.exp(-z))
    runs = (x * factor if gate_first else x).reshape(*x.shape[:-1], groups, -1)
    y = standardized(runs, -1, 1e-6, centre=False).reshape(x.shape) * gamma
    return y if gate_first else y * factor


@pytest.mark.parametrize("shape", [(48,), (5, 48), (2, 3, 48)])
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("gate_first", [False, True])
@pytest.mark.parametrize("gate_activation", ["silu", "sigmoid"])
def test_the_gate_and_its_gradients(rng, shape, groups, gate_first, gate_activation):
    settings = {"groups": groups, "gate_first": gate_first, "gate_activation": gate_activation}
    (x, z, dy), gamma = rng.normal(size=(3, *shape)), rng.normal(size=48)
    y = normkit.rms_norm(x, gamma, gate=z, **settings)
    assert_close(y, gated(x, gamma, z, **settings), 1e-13)

    found = normkit.backward(normkit.Op("rms", **settings), x, dy, gamma, gate=z)
    for place, gradient in enumerate((found.dx, found.dgamma, found.dgate)):
        step, losses = 1e-6 * rng.normal(size=gradient.shape), []
        for sign in (1, -1):
            inputs = [x, gamma, z]
            inputs[place] = inputs[place] + sign * step
            losses.append((gated(*inputs, **settings) * dy).sum())
        assert (gradient * step).sum() == pytest.approx((losses[0] - losses[1]) / 2, rel=1e-6)


def test_a_mask_and_statistics_go_with_groups(rng):
    x, mask = rng.normal(size=(2, 3, 12)), rng.random((2, 3, 1)) < 0.6
    mean = np.empty((2, 3, 4))
    y = normkit.layer_norm(x, groups=4, mask=mask, saved_mean=mean)
    runs = x.reshape(2, 3, 4, 3)
    assert_close(y, standardized(runs, -1).reshape(x.shape) * mask, 1e-13)
    assert_close(mean, runs.mean(-1) * mask, 1e-13)


def rounded(steps, dtype):
    limit = LARGEST[dtype]
    return (np.rint(steps) if dtype is np.int8 else steps).clip(-limit, limit).astype(dtype)


@pytest.mark.parametrize("dtype", LARGEST)
@pytest.mark.parametrize("x_type", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("groups", [1, 2])
def test_quantize_with_a_residual_and_a_gate(rng, dtype, x_type, groups):
    x, residual, z = rng.normal(size=(3, 2, 5, 64)).astype(x_type)
    gamma, total = rng.normal(size=64).astype(x_type), np.empty_like(x)
    q, scale = normkit.rms_norm(
        x, gamma, residual=residual, sum_out=total, gate=z, groups=groups, quantize=dtype
    )
    assert (q.dtype, q.shape, scale.dtype) == (dtype, x.shape, np.float32)
    assert scale.shape == ((2, 5) if groups == 1 else (2, 5, 2))
    np.testing.assert_array_equal(total, x + residual)
    y = gated(total.astype(np.float64), gamma.astype(np.float64), z, groups).reshape(
        *scale.shape, -1
    )
    np.testing.assert_allclose(scale, np.abs(y).max(-1) / LARGEST[dtype], rtol=1e-5)
    steps = (y / scale[..., None]).reshape(x.shape)
    assert ((q == rounded(steps * 0.99999, dtype)) | (q == rounded(steps * 1.00001, dtype))).all()


@pytest.mark.parametrize("dtype", LARGEST)
def test_rows_of_zeros_and_of_nan(dtype):
    out, scale_out = np.empty((3, 2), dtype), np.empty(3, np.float32)
    x = np.float32([[0, 0], [1, np.nan], [-3, 3]])
    q, scale = normkit.forward(
        normkit.Op("rms", eps=0), x, out=out, quantize=dtype, scale_out=scale_out
    )
    assert q is out and scale is scale_out
    limit, nan = LARGEST[dtype], 0 if dtype is np.int8 else np.nan
    np.testing.assert_array_equal(scale, np.float32([0, np.nan, 1 / limit]))
    np.testing.assert_array_equal(q.astype(np.float32), [[0, 0], [nan, nan], [-limit, limit]])


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_8_bit_float_is_that_of_ml_dtypes_and_of_pytorch(dtype):
    def copy(x, out=None):
        return normkit.normalize(x, 0, method="mean_only", given_mean=0.0, out=out)

    every = np.arange(256, dtype=np.uint8).view(dtype)
    tensor = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype.__name__))
    for array in (every, tensor):
        np.testing.assert_array_equal(copy(normkit.Quantized(array, 1)), every.astype(np.float32))

    # These hold every value and every tie.
    x = np.arange(65536, dtype=np.uint16).view(np.float16).astype(np.float32)
    q = copy(x, normkit.Quantized(np.empty(x.shape, dtype), 1)).array
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(q.astype(np.float32), rounded(x, dtype).astype(np.float32))


def test_backward_from_y_with_gamma_and_beta(rng):
    (x, dy), (gamma, beta) = rng.normal(size=(2, 6, 5)), 1 + rng.random((2, 5))
    for op in (normkit.Op("layer"), normkit.Op("batch", gamma_plus_one=True)):
        moments = normkit.empty_moments(op, x)
        y = normkit.forward(op, x, gamma, beta, saved_moments=moments)
        found = normkit.backward(op, None, dy, gamma, beta, y=y, saved_moments=moments)
        expected = normkit.backward(op, x, dy, gamma, beta)
        for name in ("dx", "dgamma", "dbeta"):
            assert_close(getattr(found, name), getattr(expected, name), 1e-13)


X = np.ones((2, 3, 8), np.float32)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"gate": X[..., :7]}, ValueError, r"gate has shape \(2, 3, 7\) but x has \(2, 3, 8\)"),
        ({"gate": X[..., :4], "groups": 2}, ValueError, "gate has rows of 4 but x has 8"),
        ({"groups": 3}, ValueError, "rows of 8, cannot be cut into 3 groups"),
        (
            {"scale_out": np.empty(5, np.float32)},
            ValueError,
            r"y_scale has shape \(5\) .* \(2, 3\)",
        ),
        ({"scale_out": np.empty((2, 3))}, ValueError, "y_scale has the type f64"),
        ({"quantize": np.uint8}, TypeError, "quantize is uint8 but must be one of int8"),
        ({"quantize": True}, TypeError, "quantize is True but must be one of int8"),
        ({"quantize": "fp8"}, TypeError, "quantize is 'fp8' but"),
        ({"quantize": torch.int8}, TypeError, "quantize is torch.int8 but .* NumPy"),
        ({"quantize": E4M3}, TypeError, "out must be a NumPy array of float8_e4m3fn"),
    ],
)
def test_refusals_write_nothing(keywords, error, words):
    out = np.full(X.shape, 7, np.int8)
    with pytest.raises(error, match=words):
        normkit.rms_norm(X, out=out, **{"quantize": np.int8} | keywords)
    assert (out == 7).all()


@pytest.mark.parametrize("value", ["relu", True, None])
def test_an_unknown_gate_activation_is_refused(value):
    with pytest.raises(ValueError, match="must be 'silu' or 'sigmoid'"):
        normkit.rms_norm(X, gate=X, gate_activation=value)
    with pytest.raises(ValueError, match="must be 'silu' or 'sigmoid'"):
        normkit.Op("rms", gate_activation=value)
