"""normkit.torch.functional against torch.nn.functional, run eagerly."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import library_calls, run_python
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_support import LAYERS, SHAPE, Subclass, each_layer, leaves, statistics, with_gradients

from normkit.torch import _dispatch, _fallback, _passes
from normkit.torch import functional as N

ACTIVATIONS = [None, ("clamp", 0, 1), ("leaky_relu", 0.2), ("elu", 0.5), *_fallback._ACTIVATIONS]


@pytest.mark.parametrize("name", ["batch", "instance", "group", "layer", "rms"])
def test_signature(name):
    ours, theirs = (inspect.signature(getattr(f, f"{name}_norm")).parameters for f in (N, F))
    positional = [(p.name, p.default) for p in ours.values() if p.kind != p.VAR_KEYWORD]
    assert positional == [(p.name, p.default) for p in theirs.values()]


@given(st.sampled_from(list(LAYERS)), st.permutations(range(4)), st.data())
def test_any_layout_of_x_and_dy(name, order, data):
    torch.manual_seed(0)
    x, w, b = leaves(SHAPE, 4, 4)
    stored = x.permute(order).contiguous().permute(torch.tensor(order).argsort().tolist())
    dy = data.draw(
        st.sampled_from([lambda t: t, lambda t: t.mT.contiguous().mT, lambda t: t[:1, :, :1]])
    )(torch.randn_like(x)).expand(SHAPE)
    with library_calls(2):
        ours = with_gradients(LAYERS[name](N, stored, w, b), (x, w, b), dy)
    assert_close(ours, with_gradients(LAYERS[name](F, x, w, b), (x, w, b), dy.contiguous()))
    if LAYERS[name](F, stored, w, b).is_contiguous() and not name.startswith("instance"):
        assert ours[0].is_contiguous()


@given(st.sampled_from(list(LAYERS)), st.permutations(range(4)), st.data())
def test_inference_gives_the_bits_and_layout_of_training(name, order, data):
    shape = data.draw(st.sampled_from([SHAPE, (1, 4, 1, 4), (2, 4, 600, 4)]))
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64, torch.half, torch.bfloat16]))
    x = torch.empty_permuted(shape, order, dtype=dtype).normal_()
    w, b = leaves(4, 4, dtype=dtype)
    with library_calls(3):
        expected = LAYERS[name](N, x, w, b, eps=0.1)
        frozen = LAYERS[name](N, x, w.detach(), b.detach(), eps=0.1)
        with torch.inference_mode():
            inferred = LAYERS[name](N, x, w, b, eps=0.1)
    assert expected.requires_grad
    assert inferred.is_inference()
    for y in (frozen, inferred):
        assert torch.equal(y, expected)
        assert y.is_contiguous() == expected.is_contiguous()


@each_layer
@pytest.mark.parametrize("gradient", [False, True])
def test_misaligned_weights_as_mapped_from_a_file(layer, gradient):
    w = torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1).copy_(torch.randn(4))
    x = torch.randn(SHAPE, requires_grad=gradient)
    with library_calls(1):
        assert_close(layer(N, x, w, w), layer(F, x, w.clone(), w.clone()))


@pytest.mark.parametrize("name", ["batch", "batch_eval", "instance", "group"])
@pytest.mark.parametrize(
    ("shape", "layout"), [(SHAPE, torch.channels_last), ((*SHAPE, 2), torch.channels_last_3d)]
)
def test_channels_last_in_and_out(name, shape, layout):
    x = torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
    y, (dx,) = with_gradients(LAYERS[name](N, x, None, None), x, torch.randn(shape))
    assert y.stride() == dx.stride() == x.stride()


@each_layer
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_keeps_16_bit_data_and_f32_parameters(layer, dtype):
    x, w, b = leaves(SHAPE, dtype=dtype) + leaves(4, 4, dtype=torch.float32)
    dy = torch.randn_like(x)
    with torch.autocast("cpu", dtype), library_calls(2):
        y, (dx, dw) = with_gradients(layer(N, x, w, b), (x, w), dy)
    exact, (exact_dx, exact_dw) = with_gradients(layer(F, x.float(), w, b), (x, w), dy.float())
    assert_close((y, dx), (exact.to(dtype), exact_dx))
    assert_close(dw, exact_dw, rtol=1e-4, atol=1e-4)


@each_layer
def test_gradcheck_with_everything_fused(layer):
    small = (2, 4, 1, 4)
    mask = torch.tensor([True, True, False, True]).view(1, 1, 1, 4)

    def function(x, w, b, residual, skip):
        return layer(N, x, w, b, activation="silu", residual=residual, skip=skip, mask=mask)

    inputs = leaves(small, 4, 4, small, small)
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@each_layer
def test_double_backward_when_skip_is_x(layer):
    def penalty(y):
        (dx,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return dx, torch.autograd.grad(dx.square().sum(), (x, w))

    x, w, b = leaves(SHAPE, 4, 4)
    assert_close(penalty(layer(N, x, w, b, skip=x)), penalty(layer(F, x, w, b) + x))


@given(st.sampled_from(list(LAYERS)), st.sampled_from(ACTIVATIONS), st.data())
def test_library_and_fallback_agree_on_fused_calls(name, activation, data):
    torch.manual_seed(0)
    x, w, b, residual, skip = inputs = leaves(SHAPE, 4, 4, SHAPE, SHAPE)
    options = {"activation": activation, "residual": residual, "skip": skip}
    if data.draw(st.booleans()):
        options["mask"] = torch.rand([data.draw(st.sampled_from([1, n])) for n in SHAPE]) < 0.7
        x = x.masked_fill(~options["mask"], torch.nan)
    dy = torch.randn_like(x)

    def call(x):
        return with_gradients(LAYERS[name](N, x, w, b, **options), inputs, dy)

    with library_calls(3):
        ours = call(x)
        with torch.no_grad():
            assert torch.equal(LAYERS[name](N, x, w, b, **options), ours[0])
    with library_calls(0):
        y, gradients = call(x.as_subclass(Subclass))
    assert_close(ours, (y.as_subclass(torch.Tensor), gradients), allow_subclasses=True)


@pytest.mark.parametrize("function", [N.batch_norm, N.instance_norm])
@pytest.mark.parametrize("kind", [torch.Tensor, Subclass])
def test_masked_statistics_are_those_of_the_valid_frames(function, kind):
    x = torch.randn(3, 4, 9)
    ours, theirs = statistics(x), statistics(x)
    mask = (torch.arange(9) < 6).view(1, 1, 9)
    y = function(x.as_subclass(kind), *ours, None, None, True, mask=mask)
    expected = getattr(F, function.__name__)(x[..., :6], *theirs, None, None, True)
    assert_close(y.as_subclass(torch.Tensor), F.pad(expected, (0, 3)))
    assert_close(ours, theirs)


@pytest.mark.parametrize("gradient", [False, True])
def test_add_and_normalize_returns_the_sum(gradient):
    x, residual, w = leaves(SHAPE, SHAPE, 4)
    with torch.set_grad_enabled(gradient), library_calls(2):
        ours = N.add_layer_norm(x, residual, [4], w), N.add_rms_norm(x, residual, [4], w)
    total = x + residual
    assert_close(ours, ((F.layer_norm(total, [4], w), total), (F.rms_norm(total, [4], w), total)))
    assert gradcheck(lambda a, b: N.add_rms_norm(a, b, [4]), leaves((2, 4), (2, 4)))
    with pytest.raises(TypeError):
        N.add_rms_norm(x, None, [4])


def test_residual_and_skip_broadcast_and_promote():
    x, other = torch.randn(3, 4).bfloat16(), torch.randn(4)
    assert_close(N.layer_norm(x, [4], residual=other), F.layer_norm(x + other, [4]))
    assert_close(N.layer_norm(x, [4], skip=other), F.layer_norm(x, [4]) + other)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_default_eps_of_rms_norm(dtype):
    x = torch.full((1, 4), 1e-8 if dtype == torch.float64 else 1e-3, dtype=dtype)
    assert_close(N.rms_norm(x, [4]), F.rms_norm(x, [4]))


@each_layer
def test_views_that_dlpack_misdescribes(layer):
    x, w, b = leaves(SHAPE, 4, 4)
    negated = torch._neg_view
    for gradient in (False, True):
        with torch.set_grad_enabled(gradient):
            assert_close(layer(N, negated(x), w, b), layer(F, -x, w, b))
            assert_close(layer(N, x, negated(w), b), layer(F, x, -w, b))
    dy = torch.randn_like(x)
    for odd, plain in [
        (negated(dy), -dy),
        (torch._efficientzerotensor(SHAPE, dtype=x.dtype), 0 * dy),
    ]:
        assert_close(
            with_gradients(layer(N, x, w, b), x, odd), with_gradients(layer(F, x, w, b), x, plain)
        )


@each_layer
def test_empty_batch(layer):
    x, w, b = leaves((0, 4, 5, 4), 4, 4)
    y, (dx, dw) = with_gradients(layer(N, x, w, b), (x, w), torch.empty_like(x))
    assert y.shape == dx.shape == x.shape
    assert not dw.any()


@pytest.mark.parametrize("f", [F, N], ids=["pytorch", "normkit"])
@pytest.mark.parametrize("x", [torch.eye(4)[None], torch.eye(4)[None].mT], ids=["dense", "strided"])
def test_autograd_notices_updated_running_statistics_just_where_it_does_in_pytorch(f, x):
    mean, var = torch.zeros(4), torch.ones(4)
    loss = (var * torch.ones(4, requires_grad=True)).sum()
    f.batch_norm(x, mean, var, training=True)
    loss.backward(retain_graph=True)
    f.instance_norm(x, mean, var)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_training_step_between_forward_and_backward_changes_no_gradient():
    (x,), mean, var = leaves((5, 4)), torch.zeros(4).double(), torch.ones(4).double()
    y = N.batch_norm(x, mean, var, eps=0)
    N.batch_norm(10 * x, mean, var, training=True)
    assert_close(torch.autograd.grad(y.sum(), x)[0], torch.ones_like(x))


def test_inference_mode():
    with torch.inference_mode(), library_calls(1):
        x, ours, theirs = torch.randn(SHAPE), *(statistics(torch.empty(0)) for _ in range(2))
        assert_close(N.batch_norm(x, *ours, training=True), F.batch_norm(x, *theirs, training=True))
        assert_close(ours, theirs)


X = torch.ones(SHAPE)


@pytest.mark.parametrize(
    "call",
    [
        lambda f: f.layer_norm(X, [5]),
        lambda f: f.layer_norm(X, []),
        lambda f: f.layer_norm(X, 4),
        lambda f: f.layer_norm(X, [4], torch.ones(())),
        lambda f: f.layer_norm(X, [4], torch.ones(4).double()),
        lambda f: f.layer_norm(X.long(), [4]),
        lambda f: f.layer_norm(X.numpy(), [4]),
        lambda f: f.rms_norm(X, [4], torch.ones(5)),
        lambda f: f.group_norm(X, 3),
        lambda f: f.group_norm(X, 0),
        lambda f: f.group_norm(torch.ones(4), 2),
        lambda f: f.group_norm(torch.ones(1, 4), 4),
        lambda f: f.batch_norm(X, None, None),
        lambda f: f.batch_norm(X, torch.ones(4), None, training=True),
        lambda f: f.batch_norm(X, torch.ones(5), torch.ones(5)),
        lambda f: f.batch_norm(X, torch.ones(4, requires_grad=True), torch.ones(4), X[0, 0, 0]),
        lambda f: f.batch_norm(torch.ones(1, 4), None, None, training=True),
        lambda f: f.batch_norm(X, None, None, training=True, eps=0),
        lambda f: f.batch_norm(X, torch.ones(4), torch.ones(4), eps=-1),
        lambda f: f.instance_norm(torch.ones(2, 4, 1)),
    ],
)
def test_what_pytorch_refuses_raises_the_same_kind_of_error(call):
    with pytest.raises(Exception) as theirs:
        call(F)
    with pytest.raises(theirs.type):
        call(N)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "swish"}, "one of none, relu"),
        ({"activation": ("relu", 6)}, "too many parameters"),
        ({"mask": X}, "must be bool"),
        ({"mask": torch.ones(4, dtype=torch.bool)}, "mask has rank 1"),
    ],
)
def test_bad_keywords(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        N.layer_norm(X, [4], **options)


def test_calls_beyond_the_library_go_to_pytorch():
    nine_axes = torch.randn([2] * 9)
    nested = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=torch.jagged)
    with library_calls(0):
        assert_close(N.layer_norm(nine_axes, [2]), F.layer_norm(nine_axes, [2]))
        assert_close(N.layer_norm(nested, [4]).values(), F.layer_norm(nested.values(), [4]))
        assert N.group_norm(X.to("meta"), 2, activation="relu").is_meta


@given(st.data())
def test_eager_and_compiled_calls_accept_the_same_tensors(data):
    def tensor(shapes):
        dtype = data.draw(st.sampled_from([torch.float32] * 4 + [torch.bfloat16, torch.bool]))
        shape = data.draw(st.sampled_from(shapes))
        return None if shape is None else torch.empty(shape, dtype=dtype)

    x, gamma = tensor([(2, 4, 3), (3,)]), tensor([None, (4,), (3,), (4, 3)])
    tensors = _passes.Tensors(x, gamma, skip=tensor([None, None, x.shape, (1, 3)]))
    shape = data.draw(st.sampled_from([None, (), (3,), (4, 3)]))
    assert _passes.fit(tensors, shape) == _dispatch._fits_operator({}, shape, tensors)


@pytest.mark.parametrize("imports", ["normkit, torch", "torch, normkit"])
def test_follows_set_num_threads_on_one_pool(imports):
    script = f"""
import os, re, {imports}, normkit.torch
def threads_after(count):
    torch.set_num_threads(count)
    before = len(os.listdir("/proc/self/task"))
    normkit.torch.functional.layer_norm(x, [1024])
    return len(os.listdir("/proc/self/task")) - before
torch.set_num_threads(1)
x = torch.ones(4096, 1024)
runtimes = {{line.split()[-1] for line in open("/proc/self/maps") if re.search("/libg?omp", line)}}
print(threads_after(1), threads_after(3), len(runtimes))
"""
    assert run_python("-c", script).split() == ["0", "2", "1"]
