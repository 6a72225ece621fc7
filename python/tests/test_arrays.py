"""The named layers on NumPy and DLPack arrays."""

import math
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import OldDLPack, OnlyDLPack, assert_close, standardized

import normkit

UNIT_ROUNDOFF = {np.float64: 2**-53, np.float32: 2**-24, np.float16: 2**-11}
UNIT_ROUNDOFF[ml_dtypes.bfloat16] = 2**-8


@st.composite
def arrays(draw, min_rank):
    """Any type, stored in any order of axes, with gaps and reversals."""
    shape = draw(st.lists(st.integers(1, 5), min_size=min_rank, max_size=5))
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    values = np.random.default_rng(draw(st.integers(0, 99))).normal(
        3, 2, [shape[axis] * abs(steps[axis]) for axis in order]
    )
    stored = values.astype(draw(st.sampled_from(list(UNIT_ROUNDOFF))))
    return stored.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


def assert_result_for(x, y, expected):
    assert y.dtype == x.dtype
    assert_close(y, expected, max(16 * UNIT_ROUNDOFF[x.dtype.type], 1e-12))
    long_axes = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
    assert sorted(long_axes, key=lambda a: y.strides[a]) == sorted(
        long_axes, key=lambda a: abs(x.strides[a])
    )


@given(arrays(1), st.data())
def test_normalize_over_any_axes(x, data):
    axes = data.draw(st.lists(st.integers(0, x.ndim - 1), min_size=1, unique=True))
    along = [x.shape[axis] if axis in axes else 1 for axis in range(x.ndim)]
    gamma = np.linspace(0.5, 1.5, math.prod(along)).reshape([x.shape[a] for a in sorted(axes)])
    y = normkit.normalize(x, [axis - x.ndim for axis in axes], gamma, 0.25)
    assert_result_for(x, y, standardized(x, tuple(axes)) * gamma.reshape(along) + 0.25)


@given(arrays(3), st.data())
def test_layers_with_channels_on_any_axis(x, data):
    axis = data.draw(st.integers(1, x.ndim - 1))
    channels = x.shape[axis]
    groups = data.draw(st.sampled_from([g for g in range(1, 6) if channels % g == 0]))
    gamma = np.linspace(0.5, 1.5, channels, dtype=np.float32)
    first = np.moveaxis(x, axis, 1)
    space = tuple(range(2, x.ndim))
    options = {"channel_axis": data.draw(st.sampled_from([axis, axis - x.ndim]))}
    for y, xhat in [
        (
            normkit.batch_norm(x, None, None, gamma, training=True, **options),
            standardized(first, (0, *space)),
        ),
        (normkit.instance_norm(x, gamma, **options), standardized(first, space)),
        (
            normkit.group_norm(x, groups, gamma, **options),
            standardized(first.reshape(len(x), groups, -1), 2).reshape(first.shape),
        ),
    ]:
        assert_result_for(x, y, np.moveaxis(np.moveaxis(xhat, 1, -1) * gamma, -1, axis))


@given(arrays(1))
def test_in_place_gives_the_same_values(x):
    expected = standardized(x, -1)
    assert normkit.layer_norm(x, out=x) is x
    assert_result_for(np.empty_like(x), x.copy("K"), expected)


def test_each_layer_has_its_own_eps(rng):
    x = rng.normal(0, 1e-3, (2, 3, 4, 5))
    assert_close(normkit.layer_norm(x), standardized(x, -1, 1e-5))
    assert_close(normkit.rms_norm(x), standardized(x, -1, 1e-6, centre=False))
    assert_close(normkit.l2_norm(x, axes=1), x / np.linalg.norm(x, axis=1, keepdims=True))
    assert_close(normkit.l2_norm(x * 1e-12), x)
    assert_close(
        normkit.layer_norm(x, eps=1e-3, eps_mode="outside"),
        (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 1e-3),
    )


@pytest.mark.parametrize("across_channels", [False, True])
@pytest.mark.parametrize("normalize_variance", [False, True])
def test_mvn(rng, across_channels, normalize_variance):
    x = rng.normal(0, 1e-8, (2, 3, 4, 5))
    axes = (1, 2, 3) if across_channels else (2, 3)
    expected = x - x.mean(axes, keepdims=True)
    if normalize_variance:
        expected /= x.std(axes, keepdims=True) + 1e-9
    y = normkit.mvn(x, across_channels=across_channels, normalize_variance=normalize_variance)
    np.testing.assert_allclose(y, expected, rtol=1e-9)


def test_batch_norm_reads_or_updates_its_statistics(rng):
    x = rng.normal(2, 3, (6, 3))
    mean, var = np.ones(3), np.full(3, 4.0)
    assert_close(normkit.batch_norm(x, mean, var, eps=0), (x - 1) / 2)
    assert_close(normkit.batch_norm(x, mean, None, given_rstd=0.5), (x - 1) / 2)
    assert_close(normkit.batch_norm(x.T, mean, var, eps=0, channel_axis=0), (x.T - 1) / 2)
    normkit.batch_norm(x, mean, var, training=True, momentum=0.25)
    assert_close(mean, 0.75 + 0.25 * x.mean(0))
    assert_close(var, 3 + 0.25 * x.var(0, ddof=1))
    normkit.batch_norm(x, mean, var, training=True, momentum=1, biased_running_var=True)
    assert_close(var, x.var(0))
    x[0, 0] = np.inf
    kept = mean[0]
    normkit.batch_norm(x, mean, var, training=True, skip_nonfinite=True)
    assert mean[0] == kept


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("none", lambda z: z),
        ("relu", lambda z: np.maximum(z, 0)),
        ("clamp", lambda z: np.clip(z, -1, 1)),
        (("clamp", 0, 0.5), lambda z: np.clip(z, 0, 0.5)),
        (("leaky_relu",), lambda z: np.where(z > 0, z, 0.01 * z)),
        (("leaky_relu", 0.2), lambda z: np.where(z > 0, z, 0.2 * z)),
        (("selu", 2, 3), lambda z: 3 * np.where(z > 0, z, 2 * np.expm1(z))),
        ("tanh", np.tanh),
    ],
)
def test_activation(rng, activation, function):
    x = rng.normal(size=(3, 9))
    assert_close(normkit.layer_norm(x, activation=activation), function(standardized(x, -1)))


def test_residual_skip_and_mask_follow_the_channel_axis(rng):
    x, residual, skip = rng.normal(size=(3, 2, 7, 4))
    total, mean = np.empty_like(x), np.empty((2, 1, 4))
    mask = (np.arange(7) < 5).reshape(1, 7, 1)
    y = normkit.instance_norm(
        x, channel_axis=-1, residual=residual, sum_out=total, skip=skip, mask=mask, saved_mean=mean
    )
    assert_close(total, x + residual)
    assert_close(mean, total[:, :5].mean(1, keepdims=True))
    assert_close(y[:, :5], standardized(total[:, :5], 1) + skip[:, :5])
    assert not y[:, 5:].any()


def test_parameter_options(rng):
    x = rng.normal(size=(2, 4, 5))
    gamma = rng.normal(size=5)
    assert_close(normkit.rms_norm(x, gamma, gamma_plus_one=True), normkit.rms_norm(x, 1 + gamma))
    assert_close(
        normkit.group_norm(x, 2, gamma[:2], parameters_per_group=True),
        normkit.group_norm(x, 2, gamma[:2].repeat(2)),
    )
    assert_close(
        normkit.normalize(x, (1, 2), gamma, parameter_axes=2), standardized(x, (1, 2)) * gamma
    )


def test_quantized(rng):
    q = rng.integers(0, 256, (4, 16), dtype=np.uint8)
    expected = standardized((q - 128.0) * 0.5, -1)
    y = normkit.layer_norm(normkit.Quantized(q, 0.5, 128))
    assert y.dtype == np.float32
    assert_close(y, expected)
    out = normkit.Quantized(np.empty(q.shape, np.int8), 1 / 32)
    assert normkit.layer_norm(normkit.Quantized(q, 0.5, 128), out=out) is out
    np.testing.assert_array_equal(out.array, np.rint(expected * 32))


def test_empty_broadcast_and_read_only_inputs():
    assert normkit.layer_norm(np.empty((0, 4), np.float32)).shape == (0, 4)
    x = np.broadcast_to(np.arange(4.0), (3, 4))
    assert_close(normkit.layer_norm(x), standardized(x, -1))


def test_misaligned_arrays_as_mapped_from_a_file(rng):
    x, mean, var = np.split(np.zeros(1 + 4 * 24, np.uint8)[1:].view(np.float32), [18, 21])
    x = x.reshape(6, 3)[::-1]
    x[...] = original = rng.normal(size=x.shape).astype(np.float32)
    assert_close(normkit.layer_norm(x[::2]), standardized(original[::2], -1))
    normkit.batch_norm(x, mean, var, training=True, momentum=1, out=x)
    assert_close(x, standardized(original, 0))
    assert_close(mean, original.mean(0))


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack, torch.from_numpy])
def test_dlpack_input_gives_numpy_in_its_layout(rng, wrap):
    x = rng.normal(size=(2, 5, 6, 3)).astype(np.float32).transpose(0, 3, 1, 2)
    references = sys.getrefcount(x)
    y = normkit.instance_norm(wrap(x))
    assert y.strides == x.strides
    np.testing.assert_array_equal(y, normkit.instance_norm(x))
    assert sys.getrefcount(x) == references


def test_dlpack_output_and_bfloat16():
    x = torch.randn(3, 8).bfloat16()
    y = normkit.layer_norm(x)
    assert y.dtype == ml_dtypes.bfloat16
    assert normkit.layer_norm(x, out=x) is x
    np.testing.assert_array_equal(x.float().numpy(), y.astype(np.float32))


def test_fold_batch_norm(rng):
    x, weights = rng.normal(size=(5, 4)), rng.normal(size=(4, 3))
    bias, mean, gamma, beta = rng.normal(size=(4, 3))
    var = rng.uniform(1, 2, 3)
    for given_bias, added in [(bias, bias), (None, 0)]:
        w, b = normkit.fold_batch_norm(weights, given_bias, mean, var, gamma, beta, channel_axis=-1)
        assert_close(x @ w + b, (x @ weights + added - mean) / np.sqrt(var + 1e-5) * gamma + beta)


def test_threads_change_no_bit(rng):
    x = rng.normal(size=(8, 32, 32, 16)).astype(np.float32)
    one, three = (
        normkit.batch_norm(x, None, None, training=True, channel_axis=-1, threads=threads)
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(one, three)


def test_another_thread_runs_during_a_call():
    """With switching turned off, the other thread can run only if the call releases the GIL."""
    x = np.ones((1024, 1024), np.float32)
    start, ran = threading.Lock(), []
    start.acquire()
    other = threading.Thread(target=lambda: (start.acquire(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e4)
    try:
        other.start()
        start.release()
        for _ in range(5000):
            if not ran:
                normkit.layer_norm(x, out=x, threads=1)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()
