"""Compiling, exporting, tracing and transforming a converted model."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from support import library_calls
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as jit_trace  # No longer public in PyTorch 2.16.
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import LAYERS, SHAPE, Block, each_layer, leaves

import normkit.torch
from normkit.torch import _operators, _passes
from normkit.torch import functional as N

NORM_COUNT = 8
ALWAYS_MEASURING = 3


@pytest.fixture
def models():
    torch.compiler.reset()
    original = nn.Sequential(
        nn.BatchNorm2d(4),
        nn.ReLU(),
        Block(),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        nn.GroupNorm(2, 4),
        nn.SiLU(),
        nn.LayerNorm(4),
        nn.RMSNorm([5, 4], eps=1e-3),
    ).double()
    converted = copy.deepcopy(original)
    normkit.torch.convert(converted)
    return original, converted


def sample(batch=3):
    return torch.randn(batch, *SHAPE[1:], dtype=torch.float64)


def training_step(model, owner, x):
    y = model(x)
    gradients = torch.autograd.grad(y.sin().sum(), list(owner.parameters()))
    return y, gradients, list(owner.buffers())


@pytest.mark.parametrize("training", [True, False])
def test_compile_with_dynamic_shapes(models, training):
    original, converted = (model.train(training) for model in models)
    compiled = torch.compile(converted, fullgraph=True, backend="aot_eager", dynamic=True)
    for x in (sample(3), sample(6)):
        with library_calls(2 * (NORM_COUNT if training else ALWAYS_MEASURING)):
            ours = training_step(compiled, converted, x)
        assert_close(ours, training_step(original, original, x))


def test_leave_to_compiler_hands_over_every_norm_and_only_there(models):
    original, converted = models
    normkit.torch.revert(converted)
    normkit.torch.convert(converted, leave_to_compiler=True)
    x = sample()
    compiled = torch.compile(converted, fullgraph=True, backend="aot_eager")
    for model, calls in [(compiled, 0), (converted, 2 * NORM_COUNT)]:
        with library_calls(calls):
            ours = training_step(model, converted, x)
        assert_close(ours, training_step(original, original, x))


def test_inductor_keeps_its_layout_through_a_norm(monkeypatch):
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.GroupNorm(2, 4), nn.ReLU(), nn.Conv2d(4, 4, 1))
    x, layouts, run = torch.randn(SHAPE), [], _passes.forward
    expected = model(x)
    normkit.torch.convert(model)
    monkeypatch.setattr(_passes, "forward", lambda *a: layouts.append(a[1].x.stride()) or run(*a))
    options = {
        "cpp.vec_isa_ok": True,
        "cpp_cache_precompile_headers": False,
    }  # Saves half a minute.
    with torch.no_grad():
        assert_close(torch.compile(model, fullgraph=True, options=options)(x), expected)
    assert layouts == [x.contiguous(memory_format=torch.channels_last).stride()]


def test_compile_with_inductor_and_a_channels_last_input():
    def function(f, x, mean, var):
        return f.instance_norm(f.batch_norm(x, mean, var, training=True))

    x = sample().contiguous(memory_format=torch.channels_last).requires_grad_()
    dy = sample()
    results = []
    for run, f, calls in [(torch.compile(function, fullgraph=True), N, 4), (function, F, 0)]:
        mean, var = torch.zeros(4).double(), torch.ones(4).double()
        with library_calls(calls):
            y = run(f, x, mean, var)
            results.append((y, torch.autograd.grad(y, x, dy), mean, var))
    assert_close(*results)


@pytest.mark.parametrize("strict", [False, True])
def test_export_saves_and_loads(models, strict):
    original, converted = (model.eval() for model in models)
    shapes = ({0: torch.export.Dim("batch")},)
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(converted, (sample(),), dynamic_shapes=shapes, strict=strict), file
    )
    file.seek(0)
    loaded, x = torch.export.load(file).module(), sample(7)
    with library_calls(NORM_COUNT):
        assert_close(loaded(x), original(x))


class Wrapped(nn.LayerNorm):
    def forward(self, x):
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


GRAPHS = {
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "make_fx": lambda model, x: make_fx(model)(x),
}


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("gradient", [False, True])
def test_a_graph_does_not_depend_on_enable(models, graph, gradient):
    model, x = models[1].append(Wrapped(4).double()).eval(), sample()
    normkit.torch.convert(model)
    with torch.set_grad_enabled(gradient):
        expected = GRAPHS[graph](model, x).code
        with normkit.torch.enable():
            assert GRAPHS[graph](model, x).code == expected
    assert expected.count("torch.ops.normkit.forward") == NORM_COUNT + 1


def test_an_exported_program_maps_but_refuses_a_tangent():
    xs = torch.randn(2, 3, 4)
    exported = torch.export.export(normkit.torch.LayerNorm(4), (xs[0],)).module()
    assert_close(torch.func.vmap(exported)(xs), F.layer_norm(xs, [4]))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(exported, (xs[0],), (xs[1],))


def test_symbolic_trace_gives_the_graph_that_it_gave_before(models):
    original, converted = map(torch.fx.symbolic_trace, models)
    assert converted.code == original.code
    for training in (True, False):
        x = sample()
        with library_calls(NORM_COUNT):
            assert_close(converted.train(training)(x), original.train(training)(x))


def test_symbolic_trace_applies_a_hook_or_a_subclass_once():
    class Shifted(normkit.torch.LayerNorm):
        def forward(self, input):
            return super().forward(input) + 1

    model, x = nn.Sequential(normkit.torch.LayerNorm(4), Shifted(4, eps=1)), torch.randn(3, 4)
    model[0].register_forward_hook(lambda module, inputs, y: 2 * y)
    assert_close(torch.fx.symbolic_trace(model)(x), model(x))
    assert_close(torch.fx.symbolic_trace(model[1])(x), model[1](x))


@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_export_uses_standard_operators(models, dynamo, tmp_path):
    import onnxruntime  # The tests on the oldest PyTorch go without it.

    original, converted = (model[:-1].float().eval() for model in models)
    path, x = tmp_path / "model.onnx", sample().float()
    torch.onnx.export(converted, (sample().float(),), path, input_names=["x"], dynamo=dynamo)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), original(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("trace", [jit_trace, lambda model, x: make_fx(model)(x)])
@pytest.mark.parametrize("gradient", [False, True])
def test_a_trace_holds_for_other_inputs(models, trace, gradient):
    original, converted = (model.eval() for model in models)
    with torch.set_grad_enabled(gradient):
        traced, x = trace(converted, sample()), sample()
        assert_close(traced(x), original(x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint(models, reentrant):
    x = sample().requires_grad_()
    for model in models:
        checkpoint(model, x, use_reentrant=reentrant).sin().sum().backward()
    assert_close(*([p.grad for p in model.parameters()] for model in models))


def test_a_default_device_does_not_cost_the_direct_way(models, monkeypatch):
    original, converted = models
    x = sample()
    monkeypatch.delattr(_operators, "forward")
    with torch.device("cpu"), library_calls(2 * NORM_COUNT):
        ours = training_step(converted, converted, x)
    assert_close(ours, training_step(original, original, x))


@each_layer
def test_function_transforms(layer):
    xs, w, b = (t.detach() for t in leaves((2, *SHAPE), 4, 4))

    def results(f):
        per_sample = torch.func.vmap(
            torch.func.grad(lambda w, x: layer(f, x, w, b).sin().sum()), (None, 0)
        )
        return per_sample(w, xs), torch.func.jvp(lambda x: layer(f, x, w, b), (xs[0],), (xs[1],))

    assert_close(results(N), results(F))


def test_compiled_vmap():
    xs = sample()
    mapped = torch.func.vmap(lambda x: LAYERS["layer"](N, x, None, None))
    compiled = torch.compile(mapped, fullgraph=True, backend="aot_eager")
    assert_close(compiled(xs), F.layer_norm(xs, [4]))


@pytest.mark.parametrize(
    ("op", "statistics"),
    [
        ({"layer": "batch", "momentum": 0.1}, "running"),
        ({"layer": "instance"}, "given"),
        ({"layer": "group", "groups": 2}, None),
        ({"layer": "rms", "last_axes": 1, "gamma_plus_one": True}, None),
    ],
)
def test_opcheck(op, statistics):
    x, gamma, skip = leaves(SHAPE, 4, SHAPE)
    x = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    pair, none = (torch.zeros(4).double(), torch.ones(4).double()), (None, None)
    placed = {"given": pair + none, "running": none + pair, None: none + none}[statistics]
    tensors = (x, gamma, None, *placed, skip, torch.rand(3, 1, 5, 4) < 0.8)
    keywords = _operators.keywords_of(op | {"eps": 1e-5, "activation": ("leaky_relu", 0.2)})
    torch.library.opcheck(torch.ops.normkit.forward.default, tensors, keywords)

    y, moments, _, _ = torch.ops.normkit.forward(*tensors, **keywords)
    detached = [None if tensor is None else tensor.detach() for tensor in tensors]
    rest = (None if statistics == "given" else moments, y.detach(), [True, True, False, True])
    torch.library.opcheck(torch.ops.normkit.backward.default, (*detached, *rest), keywords)


def test_leave_to_compiler_reaches_the_selected_norms_converted_before():
    model = nn.Sequential(nn.LayerNorm(4), nn.LayerNorm(4), normkit.torch.BatchRenorm(4)).eval()
    normkit.torch.convert(model)
    report = normkit.torch.convert(model, leave_to_compiler=True, select=lambda n, _: n != "1")
    assert list(report.changed) == ["0"]
    torch.compiler.reset()
    with library_calls(1):
        torch.compile(model, fullgraph=True, backend="eager")(torch.randn(3, 4))
    normkit.torch.revert(model)
    assert vars(model[0]).keys() == vars(nn.LayerNorm(4)).keys()


@pytest.mark.parametrize("make", [nn.RMSNorm, nn.LayerNorm])
def test_fx_traces_a_norm_that_is_the_root(make):
    norm, x = make(8), torch.randn(3, 8)
    normkit.torch.convert(norm)
    traced = torch.fx.symbolic_trace(norm)
    assert_close(traced(x), make(8)(x))
    with pytest.raises(TypeError, match="activation"):
        traced(x, activation="relu")
