"""Bad input to the array interface: each gets an error that names the cause, and no write."""

import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from support import OldDLPack, OnlyDLPack

import normkit

X = np.ones((2, 4, 3), np.float32)
READ_ONLY = np.broadcast_to(X, X.shape)
LAYER = normkit.Op("layer")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": "1 2"}, TypeError, "x must be a NumPy array or have __dlpack__"),
        ({"x": None}, (TypeError, ValueError), "x "),
        ({"x": X.astype(np.int64)}, TypeError, "x has type int64"),
        ({"x": X.astype(np.complex64)}, TypeError, "x has type complex64"),
        ({"x": X.astype(np.uint8)}, TypeError, "x holds integers"),
        ({"x": X.astype(ml_dtypes.float8_e4m3fn)}, TypeError, "x has type float8"),
        ({"x": np.zeros(X.shape, "V2")}, TypeError, "x has type"),
        ({"x": X.astype(">f4")}, TypeError, "byte order"),
        ({"x": np.zeros(X.shape, "f4,u1")["f0"]}, ValueError, "not whole elements"),
        (
            {"out": np.zeros(193, np.uint8)[1:].view("f4")[::2].reshape(X.shape)},
            ValueError,
            "align",
        ),
        ({"x": np.ones([1] * 9)}, ValueError, "rank 9 but the limit is 8"),
        ({"x": normkit.Quantized(X, 1)}, TypeError, "x is Quantized but not"),
        ({"x": normkit.Quantized(X.astype(np.int8), -1)}, ValueError, "scale"),
        ({"x": torch.ones(X.shape, requires_grad=True)}, ValueError, "x cannot be shared"),
        ({"x": torch._neg_view(torch.ones(X.shape))}, ValueError, "negative view"),
        ({"gamma": np.ones(5)}, ValueError, r"gamma has shape \(5\)"),
        ({"x": normkit.Quantized(X.astype(np.int8), "1")}, TypeError, "x must be Quantized"),
        ({"gamma": {1, 2, 3}}, TypeError, "gamma must be a NumPy array"),
        ({"gamma": [1, None, 1]}, TypeError, "gamma is a list of object"),
        ({"gamma": [1, 1j, 1]}, TypeError, "gamma is a list of complex128"),
        ({"gamma": [1, [1, 1]]}, ValueError, "gamma is a list whose rows have different lengths"),
        ({"gamma": [1, 1]}, ValueError, r"gamma has shape \(2\)"),
        ({"mask": [[[1, 0, 1]]]}, TypeError, "a mask must be bool"),
        ({"mask": X.astype(np.int64)}, TypeError, "a mask must be bool"),
        ({"x": normkit.Quantized(X.astype(np.int8), np.ones(2))}, TypeError, "one number as its"),
        ({"saved_mean": [[0.0] * 4] * 2}, TypeError, "saved_mean is written to"),
        ({"out": READ_ONLY}, ValueError, "out is read-only"),
        ({"out": OnlyDLPack(READ_ONLY)}, ValueError, "out is read-only"),
        ({"out": OldDLPack(X.copy())}, ValueError, "out is read-only"),
        ({"out": np.ones((2, 4))}, ValueError, "y "),
        ({"saved_mean": 1.0}, TypeError, "saved_mean is written to"),
        ({"mask": X}, ValueError, "mask"),
        ({"eps": -1}, ValueError, "eps"),
        ({"eps": "small"}, TypeError, "eps must be a number"),
        ({"eps_mode": "under"}, ValueError, "one of inside, outside, floor"),
        ({"axes": 3}, ValueError, "axis|axes"),
        ({"axes": (1, -2)}, ValueError, "twice"),
        ({"axes": 2**32 + 1}, ValueError, "out of range"),
        ({"axes": 1.5}, TypeError, "axes must be an integer"),
        ({"axes": range(9)}, ValueError, "9 axes"),
        ({"activation": "swish"}, ValueError, "one of none, relu"),
        ({"activation": ("relu", 6)}, ValueError, "0 parameters"),
        ({"activation": ("clamp", 6, 0)}, ValueError, "clamp"),
        ({"activation": np.tanh}, TypeError, "activation must be a name"),
        ({"threads": -1}, ValueError, "threads"),
        ({"layer": "rms"}, TypeError, "unexpected keyword argument 'layer'"),
    ],
)
def test_refusal(options, error, message):
    out = np.full_like(X, 7)
    references = sys.getrefcount(out)
    with pytest.raises(error, match=message):
        normkit.layer_norm(**{"x": X, "out": out} | options)
    assert (out == 7).all()
    assert sys.getrefcount(out) == references


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: normkit.layer_norm(np.ma.masked_array(X)), TypeError, "masked array"),
        (lambda: normkit.layer_norm(X, residual=np.ma.masked_array(X)), TypeError, "masked array"),
        (lambda: normkit.batch_norm(X, None, None), ValueError, "needs mean and var"),
        (lambda: normkit.batch_norm(X, 0, 1, training=True), TypeError, "running_mean"),
        (
            lambda: normkit.batch_norm(X, np.float32(0), np.float32(1), training=True),
            TypeError,
            "running_mean is written to",
        ),
        (
            lambda: normkit.forward(normkit.Op("layer", channel_axis=-1), X),
            ValueError,
            "channel_axis cannot go",
        ),
        (
            lambda: normkit.measure(normkit.Op("instance", axes=1, channel_axis=-1), X),
            ValueError,
            "channel_axis cannot go",
        ),
        (
            lambda: normkit.instance_norm(X, channel_axis=-1, parameter_axes=-1),
            ValueError,
            "channel_axis cannot go",
        ),
        (lambda: normkit.group_norm(X, 3), ValueError, "groups"),
        (lambda: normkit.instance_norm(X, channel_axis=3), ValueError, "x has rank 3"),
        (lambda: normkit.instance_norm(X, channel_axis=-3), ValueError, "batch axis"),
        (lambda: normkit.forward("layer", X), TypeError, "normkit.Op"),
        (lambda: normkit.forward(normkit.Op("weight"), X), ValueError, "one of layer"),
        (lambda: normkit.measure(normkit.Op("group", groups=3), X), ValueError, "groups"),
        (lambda: normkit.Op("group"), TypeError, "needs groups"),
        (lambda: normkit.backward(LAYER, X, X, out=X.copy()), TypeError, "normkit.Gradients"),
        (lambda: normkit.backward(LAYER, None, X), TypeError, "needs x"),
        (lambda: normkit.backward(LAYER, X, X, wanted=["dgamma"]), ValueError, "neither gamma"),
        (lambda: normkit.backward(LAYER, X, X, wanted=["dz"]), ValueError, "'dz' is not one"),
        (lambda: normkit.backward(LAYER, X, X, accumulate=["dx"]), ValueError, "given in out"),
        (lambda: normkit.merge_moments([]), ValueError, "no parts"),
        (
            lambda: normkit.merge_moments([np.zeros((2, 6)), np.zeros((3, 6))]),
            ValueError,
            r"shape \(2, 6\)",
        ),
        (lambda: normkit.merge_sums([np.zeros((2, 8))[:, ::2]]), ValueError, "contiguous"),
    ],
)
def test_refusal_of_other_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [kind + size for kind in "iu" for size in "1248"])
@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
@pytest.mark.parametrize("name", ["x", "gamma"])
def test_integers_are_told_to_be_floats(dtype, wrap, name):
    with pytest.raises(TypeError, match=f"^{name} .*; convert it to floats"):
        normkit.layer_norm(**{"x": X, name: wrap(X.astype(dtype))})


def test_an_integer_mask_is_told_to_be_bool():
    with pytest.raises(TypeError, match="mask holds integers; convert it to bool"):
        normkit.layer_norm(X, mask=X.astype(np.uint8))


def test_an_output_is_refused_just_where_it_shares_shifted_memory_with_an_input(rng):
    base = rng.standard_normal((40, 64)).astype(np.float32)
    before, outcomes = base.copy(), set()
    with pytest.raises(ValueError, match="out overlaps x"):
        normkit.layer_norm(base[:32, :60], out=base[1:33, :60])
    for _ in range(500):
        starts, steps = rng.integers(0, 12, (2, 2)), rng.choice([1, 2, 3, -1, -2], (2, 2))
        # Equal bits are promised for one layout, so the output that lies apart has out's.
        x, out, apart = (
            array[:: steps[i, 0], :: steps[i, 1]][starts[i, 0] :, starts[i, 1] :][:3, :10]
            for array, i in ((base, 0), (base, 1), (np.empty_like(base), 1))
        )
        if x.strides == out.strides and x.ctypes.data == out.ctypes.data:
            continue
        outcomes.add(shared := np.shares_memory(x, out))
        if shared:
            with pytest.raises(ValueError, match="overlap"):
                normkit.layer_norm(x, out=out)
        else:
            assert (normkit.layer_norm(x, out=out) == normkit.layer_norm(x, out=apart)).all()
            out[...] = 0
            before = base.copy()
        assert (base == before).all()
    assert outcomes == {False, True}
