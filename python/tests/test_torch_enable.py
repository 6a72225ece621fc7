"""`enable`: PyTorch's own operators on normkit, with nothing else about them changed."""

import contextlib
import copy
import itertools
import re
import subprocess
import sys
from pathlib import Path

import bounds
import pytest
import torch
import torch.nn.functional as F
from bounds import assert_within
from hypothesis import given
from hypothesis import strategies as st
from support import library_calls
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import CheckpointError, checkpoint
from torch_support import LAYERS, SHAPE, each_layer, form, leaves, statistics, with_gradients

import normkit
from normkit.torch import disable, enable, is_enabled

aten = torch.ops.aten
FLOATS = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


def runs_on_normkit(expected):
    assert is_enabled() is expected
    with library_calls(int(expected)):
        F.layer_norm(torch.ones(2, 3), [3])


def test_it_acts_at_once_and_a_with_statement_restores_the_state_before():
    runs_on_normkit(False)
    with pytest.raises(KeyError), enable():
        with enable():
            disable()
            runs_on_normkit(False)
        runs_on_normkit(True)
        raise KeyError
    runs_on_normkit(False)
    enable(), enable()
    runs_on_normkit(True)
    disable()
    runs_on_normkit(False)
    disable()


def test_it_prints_nothing_and_leaves_pytorchs_warning_to_others():
    script = """
import sys, warnings, torch, normkit.torch
warnings.simplefilter("error")
normkit.torch.enable()
torch.nn.LayerNorm(3)(torch.ones(2, 3)).sum().backward()
print(normkit.call_count(), end="", file=sys.stderr, flush=True)
normkit.torch.disable()
normkit._native.register_kernels()  # As another library would.
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    before, *warnings = done.stderr.split("[W")
    assert (done.stdout, before) == ("", "2")
    assert len(warnings) == 1 or torch.__version__ >= "2.11"  # Later ones may not warn at all.


@each_layer
@pytest.mark.parametrize("forward_is_enabled", [False, True])
def test_the_state_may_change_between_forward_and_backward(layer, forward_is_enabled):
    inputs, dy = leaves(SHAPE, 4, 4), torch.randn(SHAPE).double()
    with enable() if forward_is_enabled else contextlib.nullcontext():
        y = layer(F, *inputs)
    with contextlib.nullcontext() if forward_is_enabled else enable():
        ours = with_gradients(y, inputs, dy)
    assert_close(ours, with_gradients(layer(F, *inputs), inputs, dy))


def observe(layer, inputs, dy):
    """The results and the saved tensors, or the error."""
    saved = []
    try:
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            y = layer(F, *inputs)
        gradients = torch.autograd.grad(y, inputs, dy, materialize_grads=True)
    except (RuntimeError, ValueError) as error:
        return repr(error), []
    return [y, *gradients], saved


@given(st.sampled_from(list(LAYERS)), st.data())
def test_types_strides_saved_tensors_and_errors_are_pytorchs(name, data):
    torch.manual_seed(0)
    shape = data.draw(st.sampled_from([SHAPE, (1, 4, 1, 4), (2, 4, 2, 3, 4), (3, 4, 4), (5, 4)]))
    dtype = data.draw(st.sampled_from(FLOATS))
    mixed = [] if name == "rms" else [torch.float32]  # Those PyTorch warns of, and composes.
    w, b = leaves(4, 4, dtype=data.draw(st.sampled_from([dtype, *mixed])))

    def laid_out():
        axes = range(len(shape))
        usual = st.sampled_from([[*axes], [0, *axes[2:], 1]])
        order = data.draw(usual | st.permutations(axes))
        step = data.draw(st.sampled_from([1, 1, 2]))
        whole = torch.empty_permuted((*shape[:-1], 4 * step), order, dtype=dtype).normal_()
        return whole[..., ::step]

    inputs, dy = (laid_out().requires_grad_(), w, b), laid_out()
    theirs, their_saved = observe(LAYERS[name], inputs, dy)
    calls = normkit.call_count()
    with enable():
        ours, our_saved = observe(LAYERS[name], inputs, dy)
    is_composed = name == "rms" and normkit.call_count() == calls
    if isinstance(theirs, str):
        assert ours == theirs
        return
    # PyTorch composes RMS norm from elementwise operators, whose gradients have dy's layout.
    compared = 1 if name == "rms" else len(theirs)
    assert list(map(form, ours[:compared])) == list(map(form, theirs[:compared]))
    assert name == "rms" or list(map(form, our_saved)) == list(map(form, their_saved))
    if is_composed:
        assert_close(ours, theirs, rtol=0, atol=0)
    else:
        expected = expectations(name, *inputs, dy)
        assert_within(ours[: len(expected)], expected)


def expectations(name, x, w, b, dy):
    """Of y, dx, dgamma and dbeta from one of LAYERS."""
    layer, _, is_eval = name.partition("_")
    eps, given = 1e-5, statistics(x) if is_eval else None
    if name == "instance_eval":  # PyTorch converts these before it calls the operator.
        given = [statistic.to(w.dtype) for statistic in given]
    if layer == "rms":
        eps, b = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps, None
    return bounds.of_layer(layer, x, w, b, dy, eps, given=given, groups=2)


@each_layer
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)])
def test_both_passes_are_counted(layer, order):
    x, (w, b) = torch.empty_permuted(SHAPE, order).double().normal_(), leaves(4, 4)
    composed = layer is LAYERS["rms"] and x.is_contiguous(memory_format=torch.channels_last)
    with enable(), library_calls(0 if composed else 2):
        layer(F, x.requires_grad_(), w, b).sum().backward()


# Each takes x as 6 groups of 64 elements, and a gamma of ones.
ON_ROWS = {
    "layer": lambda x, w, eps: F.layer_norm(x, [64], w(64), None, eps),
    "group": lambda x, w, eps: F.group_norm(x.view(3, 2, 64), 2, w(2), None, eps).view(6, 64),
    "batch": lambda x, w, eps: F.batch_norm(x.T, None, None, w(6), None, True, eps=eps).T,
    "instance": lambda x, w, eps: F.instance_norm(x[None], weight=w(6), eps=eps)[0],
}


@pytest.mark.parametrize("name", ON_ROWS)
@pytest.mark.parametrize(
    ("dtype", "offset", "spread", "eps"),
    [
        *itertools.product([torch.float32], [0, 7, 30, 1e6], [1], [1e-5]),
        (torch.float32, 1e-3, 1e-7, 1e-5),  # rstd alone does not show how small this spread is.
        (torch.float32, 1e30, 1e25, 1e-5),
        (torch.float64, 1e12, 1, 1e-5),
        (torch.bfloat16, 100, 1, 0.1),
        (torch.float16, 0, 1e-4, 1e-12),
    ],
)
def test_the_accuracy_bounds_hold(name, dtype, offset, spread, eps):
    x = (offset + spread * torch.randn(6, 64).double()).to(dtype).requires_grad_()
    dy, gammas = torch.randn(6, 64).to(dtype), []

    def ones(length):
        gammas.append(torch.ones(length, dtype=dtype, requires_grad=True))
        return gammas[0]

    with enable():
        y = ON_ROWS[name](x, ones, eps)
        dx, dgamma = torch.autograd.grad(y, (x, *gammas), dy)

    # The same groups, as each layer's own input.
    shape = {"layer": (6, 64), "group": (3, 2, 64)}.get(name, (1, 6, 64))
    expected = bounds.of_layer(name, x.view(shape), *gammas, None, dy.view(shape), eps, groups=2)
    assert_within([y.reshape(shape), dx.reshape(shape), dgamma], expected[:3])


def test_the_mean_is_measured_again_though_the_saved_tensors_were_copied():
    x, dy = (1e6 + torch.randn(6, 64)).requires_grad_(), torch.randn(6, 64)
    with enable(), torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t):
        ours = torch.autograd.grad(F.layer_norm(x, [64]), x, dy)
    assert_close(ours, torch.autograd.grad(F.layer_norm(x - 1e6, [64]), x, dy))


def test_a_caller_of_the_bare_operator_gets_the_statistics_that_it_passes():
    x, dy = torch.randn(2, 3, 8)
    arguments = (dy, x, [8], torch.full((3, 1), 50.0), torch.ones(3, 1), None, None)
    expected = aten.native_layer_norm_backward(*arguments, [True, False, False])
    with enable(), library_calls(1):
        dx, *others = aten.native_layer_norm_backward(*arguments, [True, False, False])
    assert others == [None, None]
    assert_close(dx, expected[0], rtol=1e-4, atol=1e-2)


X = torch.arange(24.0).view(2, 4, 3)
PAIR = (torch.zeros(4), torch.ones(4))


@pytest.mark.parametrize(
    "call",
    [
        lambda: F.layer_norm(X, [3], eps=-0.25),
        lambda: F.layer_norm(X[:0], [3]),
        lambda: F.rms_norm(X.cfloat(), [3]),
        lambda: F.group_norm(X, 2, eps=float("inf")),
        lambda: F.batch_norm(X, *copy.deepcopy(PAIR), training=True, momentum=2),
    ],
)
def test_what_normkit_cannot_do_goes_to_pytorch(call):
    expected = call()
    with enable(), library_calls(0):
        assert_close(call(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "x",
    [torch.ones(0, 3), torch.ones(2, 0), X.cfloat(), X.cdouble(), X],
    ids=lambda x: f"{x.dtype}{list(x.shape)}",
)
@pytest.mark.parametrize("eps", [1e-3, -1e-3])
def test_rms_norm_has_a_backward_wherever_it_had_one(x, eps):
    x = x.clone().requires_grad_()
    w = torch.ones(x.shape[-1], dtype=x.dtype, requires_grad=True)
    expected = with_gradients(F.rms_norm(x, x.shape[-1:], w, eps), (x, w), x)
    with enable():
        assert_close(with_gradients(F.rms_norm(x, x.shape[-1:], w, eps), (x, w), x), expected)


def test_any_rank_and_misaligned_weights():
    w = torch.frombuffer(bytearray(9), dtype=torch.float32, offset=1).copy_(torch.randn(2))
    x = torch.randn([2] * 10)
    expected = F.layer_norm(x.double(), [2], w.clone().double()), F.group_norm(x, 2, w.clone())
    with enable(), library_calls(2):
        assert_close((F.layer_norm(x, [2], w), F.group_norm(x, 2, w)), expected, check_dtype=False)


def model_of_every_layer():
    return nn.Sequential(
        nn.BatchNorm2d(4),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        nn.GroupNorm(2, 4),
        nn.LayerNorm(4),
        nn.RMSNorm([5, 4]),
    ).double()


def penalty(model, x):
    (dx,) = torch.autograd.grad(model(x).sin().sum(), x, create_graph=True)
    return dx.square()


def compiled(model, x):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager", fullgraph=True)(x)


def exported(model, x):
    return torch.export.export(model.eval(), (x,)).run_decompositions().module()(x)


@pytest.mark.parametrize(
    "run",
    [
        lambda model, x: checkpoint(model, x, use_reentrant=False),
        lambda model, x: torch.fx.symbolic_trace(model)(x),
        lambda model, x: torch.func.vmap(torch.func.grad(lambda x: model[2:](x).sin().sum()))(
            x[:, None]
        ),
        lambda model, x: torch.func.jvp(model[2:], (x,), (x.cos(),))[1],
        penalty,
        compiled,
        exported,
    ],
    ids=["checkpoint", "fx", "per-sample gradients", "jvp", "create_graph", "compile", "export"],
)
def test_tools_behave_as_they_did(run):
    (x,), results = leaves(SHAPE), []
    for state in (contextlib.nullcontext, enable):
        model = model_of_every_layer()
        with state():
            y = run(model, x)
            results.append((y, torch.autograd.grad(y.cos().sum(), x), model.state_dict()))
    assert_close(*results)


def traced(model, x):
    return make_fx(model)(x)


def decomposed(model, x):
    return torch.export.export(model, (x,)).run_decompositions()


@pytest.mark.parametrize("capture", [traced, decomposed])
def test_graphs_hold_the_operators_that_they_held(capture):
    """Exporters know only the steps of RMS norm, and not the operator that normkit serves."""
    model, (x,) = model_of_every_layer().eval(), leaves(SHAPE)
    expected = [node.target for node in capture(model, x).graph.nodes]
    with enable():
        assert [node.target for node in capture(model, x).graph.nodes] == expected


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_rms_norm_on_another_device_is_traced_as_it_was(device):
    if device == "cuda" and not torch.backends.cuda.is_built():
        pytest.skip("this PyTorch cannot fake a GPU")
    with FakeTensorMode():
        x = torch.empty(3, 8, device=device)
    trace = make_fx(lambda x: F.rms_norm(x, [8]), tracing_mode="fake")
    expected = trace(x).code
    with enable():
        assert trace(x).code == expected


def test_opacus_still_finds_a_batch_norm_and_the_gradient_of_each_sample():
    opacus = pytest.importorskip("opacus")  # The tests on the oldest PyTorch go without it.
    unsafe = nn.Sequential(nn.BatchNorm2d(4, track_running_stats=False))
    x, results = torch.randn(SHAPE), []
    for state in (contextlib.nullcontext, enable):
        model = opacus.GradSampleModule(nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(4)))
        with state():
            assert not opacus.validators.ModuleValidator.is_valid(unsafe)
            model(x.requires_grad_()).sin().sum().backward()
        results.append([parameter.grad_sample for parameter in model.parameters()])
    assert_close(*results, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_it_reaches_the_fast_path_of_transformer_encoder_layer():
    layer, x = nn.TransformerEncoderLayer(8, 2, batch_first=True).eval(), torch.randn(2, 3, 8)
    expected = layer(x)
    with enable(), library_calls(2):
        assert_close(layer(x), expected)


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="it has none")
@pytest.mark.parametrize("package", [F, normkit.torch.functional])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_large_result_asks_for_huge_pages(package, order):
    with enable():
        y = package.layer_norm(torch.empty_permuted((65536, 128), order).zero_(), [128])
    middle = y.data_ptr() + y.nbytes // 2
    mappings = re.findall(
        r"^(\w+)-(\w+) .*?VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    (flags,) = [flags for start, end, flags in mappings if int(start, 16) <= middle < int(end, 16)]
    assert "hg" in flags.split()


def test_a_checkpointed_rms_norm_needs_one_state_in_both_directions():
    norm, x = nn.RMSNorm(8), torch.randn(3, 8, requires_grad=True)
    expected = torch.autograd.grad(norm(x).sin().sum(), x)
    with enable():
        inside, outside = (checkpoint(norm, x, use_reentrant=False).sin().sum() for _ in range(2))
        assert_close(torch.autograd.grad(inside, x), expected)
    with pytest.raises(CheckpointError):
        outside.backward()


def test_a_constant_row_without_eps_gives_the_bias():
    with enable():
        assert F.layer_norm(torch.ones(2), [2], None, torch.ones(2), eps=0).tolist() == [1, 1]
        assert F.rms_norm(torch.zeros(2), [2], eps=0).tolist() == [0, 0]
