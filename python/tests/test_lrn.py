"""Local response normalization on arrays, and as PyTorch's layer."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_close, library_calls
from torch import nn

import normkit
import normkit.torch
from normkit.torch.functional import local_response_norm

SETTINGS = {"alpha": 0.7, "beta": 0.6, "k": 2.0}


def with_gradient(layer, x, dy):
    x = torch.as_tensor(x).detach().requires_grad_()
    y = layer(x)
    return y.detach(), torch.autograd.grad(y, x, torch.as_tensor(dy))[0]


@pytest.mark.parametrize("size", [1, 2, 4, 5, 20])
@pytest.mark.parametrize("settings", [{}, SETTINGS], ids=["defaults", "others"])
def test_arrays_agree_with_pytorch(size, settings, rng):
    x, dy = 50 * rng.standard_normal((2, 2, 7, 3, 5))
    y, dx = with_gradient(nn.LocalResponseNorm(size, **settings), x, dy)
    assert_close(normkit.local_response_norm(x, size, **settings), y, 1e-13)
    assert_close(normkit.local_response_norm_backward(x, dy, size, **settings), dx, 1e-13)
    # ONNX's even window is the mirror image of PyTorch's.
    mirrored = normkit.local_response_norm(x[:, ::-1], size, **settings, extra_after=True)
    assert_close(mirrored[:, ::-1], y, 1e-13)


@pytest.mark.parametrize("channel_axis", [1, -1])
def test_within_a_channel_is_an_average_pool(channel_axis, rng):
    def pooled(x):
        return x / (2 + 0.7 * F.avg_pool2d(x * x, 3, stride=1, padding=1)) ** 0.6

    x, dy = rng.standard_normal((2, 2, 3, 6, 5))
    x, dy, y, dx = (
        np.moveaxis(np.asarray(a), 1, channel_axis) for a in (x, dy, *with_gradient(pooled, x, dy))
    )
    options = {**SETTINGS, "within_channel": True, "channel_axis": channel_axis}
    assert_close(normkit.local_response_norm(x, 3, **options), y, 1e-13)
    assert_close(normkit.local_response_norm_backward(x, dy, 3, **options), dx, 1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_result_has_the_type_and_layout_of_x(dtype, rng):
    x = rng.standard_normal((2, 4, 5, 6)).astype(dtype).transpose(0, 3, 1, 2)
    y = normkit.local_response_norm(x, 3, **SETTINGS)
    assert (y.dtype, y.strides) == (x.dtype, x.strides)
    exact = normkit.local_response_norm(x.astype(np.float64), 3, **SETTINGS)
    assert_close(y, exact, 4 * float(ml_dtypes.finfo(dtype).eps))


def test_a_misaligned_output_is_written():
    out = np.zeros(9, np.uint8)[1:].view(np.float32).reshape(1, 2)
    assert normkit.local_response_norm(np.float32([[3, 4]]), 3, 3, 0.5, 0, out=out) is out
    assert_close(out, [[0.6, 0.8]])


def test_bad_input_is_refused_and_nothing_is_written():
    memory = np.ones((3, 4, 2), np.float32)
    x, out = memory[:2], np.full((2, 4, 2), 7, np.float32)
    for options, message in [
        ({"size": 0}, "size is 0 but must be 1 or more"),
        ({"size": 513}, "size is 513 but may be at most 512"),
        ({"k": -1}, "k is -1"),
        ({"channel_axis": 3}, "channel_axis is 3 but x has rank 3"),
        ({"channel_axis": -3, "within_channel": True}, "is the batch axis"),
        ({"out": out[:1]}, r"shape \(1, 4, 2\) but x has \(2, 4, 2\)"),
        ({"out": x}, "cannot work in place"),
        ({"out": memory[1:]}, "out overlaps x"),
    ]:
        with pytest.raises(ValueError, match=message):
            normkit.local_response_norm(x, **{"size": 3, "out": out, **options})
    with pytest.raises(ValueError, match="dy has the type f64 but must have x's, f32"):
        normkit.local_response_norm_backward(x, np.ones(x.shape), 3, out=out)
    with pytest.raises(TypeError, match="dy must be"):
        normkit.local_response_norm_backward(x, None, 3, out=out)
    assert (out == 7).all()
    assert (memory == 1).all()


def before_and_after():
    theirs = nn.Sequential(nn.LocalResponseNorm(4, **SETTINGS), nn.ReLU())
    ours = copy.deepcopy(theirs)
    report = normkit.torch.convert(ours)
    assert (report.changed, report.fused) == ({"0": "LocalResponseNorm"}, {})
    return theirs, ours


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x[:, 1:, :, ::2],
    "transposed": lambda x: x.transpose(0, 2),
    "rank 3": lambda x: x[0],
    "rank 5": lambda x: x[None],
}


@pytest.mark.parametrize("lay_out", LAYOUTS.values(), ids=LAYOUTS)
def test_a_converted_layer_has_the_values_and_strides_that_it_had(lay_out):
    theirs, ours = before_and_after()
    x = lay_out(torch.randn(2, 6, 4, 5))
    dy = torch.randn(x.shape)
    with library_calls(2):
        results = with_gradient(ours, x, dy)
    expected = with_gradient(theirs, x, dy)
    torch.testing.assert_close(results, expected)
    assert results[0].stride() == expected[0].stride()


def test_a_converted_layer_pickles_and_reverts():
    theirs, ours = before_and_after()
    x, ours = torch.randn(2, 6, 4), pickle.loads(pickle.dumps(ours))
    with library_calls(1):
        torch.testing.assert_close(ours(x), theirs(x))
    normkit.torch.revert(ours)
    assert type(ours[0]) is nn.LocalResponseNorm


def test_gradients_of_every_order_and_mode():
    x = torch.randn(1, 5, 2, dtype=torch.float64, requires_grad=True)
    inputs = (x, 4, *SETTINGS.values())
    torch.autograd.gradcheck(
        local_response_norm, inputs, check_forward_ad=True, check_batched_grad=True
    )
    torch.autograd.gradgradcheck(local_response_norm, inputs)


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return model(x.bfloat16())


TOOLS = {
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
    "compile": lambda model, x: torch.compile(model, backend="aot_eager", fullgraph=True)(x),
    "vmap": lambda model, x: torch.vmap(model)(x[None]),
    "meta": lambda model, x: torch.tensor(model(x.to("meta")).shape),
    "empty": lambda model, x: model(x[:0]),
    "autocast": under_autocast,
}


@pytest.mark.parametrize("use", TOOLS.values(), ids=TOOLS)
def test_what_worked_before_convert_works_after(use):
    x = torch.randn(2, 6, 4, 5)
    torch.testing.assert_close(*(use(model, x) for model in before_and_after()))


def test_pytorch_answers_what_the_library_refuses():
    x = torch.randn(1, 6, 2, requires_grad=True)
    with library_calls(0):
        for settings in [(600,), (3, -1e-4), (3, 1e-4, -1.0), (3, torch.tensor(1.0))]:
            expected = F.local_response_norm(x, *settings)
            assert torch.equal(local_response_norm(x, *settings), expected)
    with pytest.raises(ValueError, match="Expected 3D"):
        local_response_norm(x[0], 3)
