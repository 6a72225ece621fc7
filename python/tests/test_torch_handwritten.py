"""Norms that are not PyTorch's classes: which the probe takes, which it refuses, and `register`."""

import collections
import copy
import pickle
import random

import numpy as np
import pytest
import timm.layers
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torchvision
from diffusers.models import normalization as diffusers
from support import library_calls
from torch import nn
from torch.testing import assert_close
from torch_support import assert_same_behaviour, converted_copy, form, hugging_face

from normkit.torch import _handwritten, convert, enable, register, revert
from normkit.torch import functional as N

Llama = hugging_face("llama", "LlamaRMSNorm")
SHAPE = (3, 8, 5, 8)
KNOWN = {
    "llama": lambda: Llama(8, eps=0.01),
    "gemma": lambda: hugging_face("gemma", "GemmaRMSNorm")(8),
    "t5": lambda: hugging_face("t5", "T5LayerNorm")(8),
    "olmo2": lambda: hugging_face("olmo2", "Olmo2RMSNorm")(8),
    "olmo": lambda: hugging_face("olmo", "OlmoLayerNorm")(8),
    "cohere": lambda: hugging_face("cohere", "CohereLayerNorm")(8),
    "detr frozen": lambda: hugging_face("detr", "DetrFrozenBatchNorm2d")(8),
    "convnext": lambda: hugging_face("convnext", "ConvNextLayerNorm")(
        8, data_format="channels_first"
    ),
    "diffusers": lambda: diffusers.RMSNorm(8, 1e-6, bias=True),
    "diffusers bare": lambda: diffusers.RMSNorm(8, 1e-6, elementwise_affine=False),
    "torchvision frozen": lambda: torchvision.ops.FrozenBatchNorm2d(8),
    "timm channels first": lambda: timm.layers.LayerNorm2d(8),
    "timm rms": lambda: timm.layers.RmsNorm2d(8),
    "timm batch": lambda: timm.layers.BatchNormAct2d(8, act_layer="silu"),
    "timm group": lambda: timm.layers.GroupNormAct(8, 2, act_layer="silu"),
}


@pytest.mark.parametrize("make", KNOWN.values(), ids=KNOWN)
def test_known_norms_keep_their_values_gradients_types_and_strides(make):
    original = make()
    for tensor in original.state_dict().values():
        tensor.copy_(0.5 + torch.rand(tensor.shape))
    converted = copy.deepcopy(original)
    assert convert(converted).changed == {"": type(original).__name__}
    assert isinstance(converted, type(original))
    f32, bf16 = torch.float32, torch.bfloat16
    for x_type, tensor_type in [(f32, f32), (bf16, f32), (bf16, bf16)]:
        for order in [(0, 1, 2, 3), (0, 2, 3, 1), (3, 0, 2, 1)]:
            x = torch.empty_permuted(SHAPE, order, dtype=x_type).normal_().requires_grad_()
            dy, results = torch.randn(SHAPE), []
            for norm, calls in [(converted, 2), (original, 0)]:
                with library_calls(calls):
                    y = norm.to(tensor_type)(x)
                    gradients = torch.autograd.grad(y, (x, *norm.parameters()), dy.to(y.dtype))
                results.append((y, gradients[0], norm.state_dict(), gradients[1:]))
            ours, theirs = results
            assert form(ours[0]) == form(theirs[0])
            # The originals round at each step, and so sum 16-bit parameter gradients badly.
            tolerance, compared = (2e-5, 4) if x_type == f32 else (4e-2, 3)
            assert_close(ours[:compared], theirs[:compared], rtol=tolerance, atol=tolerance)


class Written(nn.Module):
    """Its name does not give it away."""

    def __init__(self, width=512):
        super().__init__()
        self.g, self.b = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.tiny, self.history = 1e-5, []

    def centred(self, x):
        return x - x.mean(-1, keepdim=True)

    def var(self, x):
        return self.centred(x).square().mean(-1, keepdim=True)

    def xhat(self, x):
        return self.centred(x) / (self.var(x) + self.tiny).sqrt()

    def forward(self, x):
        return self.xhat(x) * self.g + self.b


def variant(**methods):
    return type("Variant", (Written,), methods)


forward, var, xhat = Written.forward, Written.var, Written.xhat
NEAR_MISSES = {
    "unbiased": (variant(var=lambda m, x: x.var(-1, keepdim=True)), "values differ"),
    "eps outside": (
        variant(xhat=lambda m, x: m.centred(x) / (m.var(x).sqrt() + m.tiny)),
        "values differ",
    ),
    "eps as a floor": (
        variant(xhat=lambda m, x: m.centred(x) * m.var(x).clamp(min=m.tiny).rsqrt()),
        "on small inputs",
    ),
    "eps doubled": (variant(var=lambda m, x: var(m, x) + m.tiny), "on small inputs"),
    "scaled a little": (variant(xhat=lambda m, x: xhat(m, x) * 1.0001), "values differ"),
    "input clamped": (
        variant(forward=lambda m, x: forward(m, x.clamp(-65504, 65504))),
        "on large inputs",
    ),
    "xhat clamped": (variant(xhat=lambda m, x: xhat(m, x).clamp(-10, 10)), "at an outlier"),
    "result clamped": (
        variant(forward=lambda m, x: forward(m, x).clamp(-65504, 65504)),
        "for large weights",
    ),
    "positive gamma": (
        variant(forward=lambda m, x: m.xhat(x) * m.g.abs() + m.b),
        "values differ",
    ),
    "detached": (variant(var=lambda m, x: var(m, x).detach()), "gradients differ"),
    "noisy": (
        variant(forward=lambda m, x: forward(m, x) + 0.01 * m.training * torch.randn_like(x)),
        "values differ",
    ),
    "other in eval": (
        variant(forward=lambda m, x: forward(m, x) * (1 if m.training else 0.9)),
        "in eval mode",
    ),
    "transposed result": (
        variant(forward=lambda m, x: forward(m, x).mT.contiguous().mT),
        "other strides",
    ),
    "keeps a record": (
        variant(forward=lambda m, x: m.history.append(1) or forward(m, x)),
        "its own state",
    ),
    "keeps a value": (
        variant(forward=lambda m, x: setattr(m, "last", x) or forward(m, x)),
        "its own state",
    ),
    "branches on values": (
        variant(forward=lambda m, x: x if x.isnan().any() else forward(m, x)),
        "reads the values",
    ),
    "sharded": (
        variant(var=lambda m, x: dist.all_reduce(total := var(m, x)) or total),
        "communicates",
    ),
    "squeezed": (variant(forward=lambda m, x: forward(m, x).squeeze(0)), "on a single sample"),
    "in place at inference": (
        variant(
            forward=lambda m, x: (
                forward(m, x) if torch.is_grad_enabled() else x.copy_(forward(m, x))
            )
        ),
        "its input",
    ),
    "returns a pair": (variant(forward=lambda m, x: (forward(m, x), x)), "not a tensor"),
}


@pytest.mark.parametrize(("kind", "reason"), NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_a_near_miss_is_skipped_with_the_reason_and_the_probe_leaves_no_trace(kind, reason):
    module = kind()
    module.register_forward_hook(lambda *_: pytest.fail("the module itself ran"))
    before = set(vars(module)), torch.get_rng_state().tolist()
    assert reason in convert(module).skipped[""]
    assert (set(vars(module)), torch.get_rng_state().tolist()) == before
    assert (type(module), module.history) == (kind, [])


@pytest.mark.parametrize(
    "use", [lambda m: m.log.append(1), lambda m: m.callback(1), lambda m: m.held[0].append(1)]
)
def test_the_probe_reaches_no_object_that_the_module_holds(use):
    module, log = variant(forward=lambda m, x: use(m) or forward(m, x))(4), collections.deque()
    module.log, module.callback, module.held = log, log.append, [log]
    assert "uses an attribute" in convert(module).skipped[""]
    assert not log
    module.__class__ = Written  # Which ignores them.
    assert convert(module).changed


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x: x if m.step.item() >= 1000 else forward(m, x),
        lambda m, x: torch.where(m.step < 1000, forward(m, x), x),
        lambda m, x: x if (m.step.data + 1) % 100 == 0 else forward(m, x),
        lambda m, x: forward(m, x) * torch.stack([m.step]).clamp(max=1),
    ],
)
def test_a_norm_that_depends_on_a_counter_is_skipped(use):
    module = variant(forward=use)(4)
    module.register_buffer("step", torch.tensor(0))
    assert "value of an integer" in convert(module).skipped[""]


@pytest.mark.parametrize(
    ("is_frozen", "reason"),
    [
        (lambda m: int(m.num_batches_tracked) >= 100, "value of an integer"),
        (lambda m: m.momentum is None and int(m.num_batches_tracked) >= 100, "batches"),
    ],
)
def test_a_batch_norm_that_freezes_is_skipped(is_frozen, reason):
    class Freezing(nn.BatchNorm2d):
        def forward(self, x):
            if is_frozen(self):
                return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)
            return super().forward(x)

    assert reason in convert(Freezing(4)).skipped[""]


def test_the_probe_leaves_pythons_and_numpys_random_streams_alone():
    def draw():
        return random.random() + np.random.rand()

    random.seed(0), np.random.seed(0)
    expected = draw()
    random.seed(0), np.random.seed(0)
    convert(variant(forward=lambda m, x: x * draw())(4))
    assert draw() == expected


def test_modules_without_the_make_of_a_norm_are_never_run():
    kind = variant(forward=lambda *_: pytest.fail("it ran"))
    quantized = kind(4)
    quantized.register_buffer("codes", torch.ones(4, 4, dtype=torch.int8))
    assert not convert(nn.Sequential(quantized, kind(1 << 20))).changed


def test_modules_that_resemble_no_norm_are_not_reported():
    model = nn.Sequential(timm.layers.LayerScale(8), nn.PReLU(8))
    assert str(convert(model)) == "0 changed, 0 fused, 0 skipped"


@pytest.mark.parametrize(
    "context",
    [torch.no_grad, torch.inference_mode, lambda: torch.device("meta"), enable],
    ids=["no_grad", "inference_mode", "meta", "enable"],
)
def test_the_probe_does_not_depend_on_the_callers_modes(context):
    with context():
        assert convert(nn.Sequential(Written(4), NEAR_MISSES["detached"][0](4))).changed == {
            "0": "Written"
        }


def test_a_rank_that_differs_keeps_the_original_code():
    kind = variant(forward=lambda m, x: forward(m, x) + (x.dim() == 2))
    original = kind(4)
    converted, _ = converted_copy(original)
    for shape, calls in [((3, 2, 4), 6), ((3, 4), 0)]:
        with library_calls(calls):
            assert_same_behaviour(original, converted, shape)


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        (lambda norm: setattr(norm, "eps", 0.5), 6),
        (lambda norm: setattr(norm, "momentum", None), 6),
        (lambda norm: setattr(norm, "act", nn.Softplus()), 6),
        (lambda norm: setattr(norm, "drop", nn.Softsign()), 6),
        (lambda norm: norm.act.register_forward_pre_hook(lambda module, inputs: -inputs[0]), 6),
        (lambda norm: setattr(norm, "track_running_stats", False), 0),
        (lambda norm: setattr(norm, "bias", None), 0),
    ],
)
def test_changes_made_after_convert_are_followed(change, calls, batch_norm_act):
    original, converted = map(copy.deepcopy, batch_norm_act)
    change(original), change(converted)
    with library_calls(calls):
        assert_same_behaviour(original, converted)


@pytest.fixture(scope="module")
def batch_norm_act():
    original = timm.layers.BatchNormAct2d(4)
    return original, converted_copy(original)[0]


def test_a_batch_norm_probed_alone_keeps_its_own_code_among_ranks(batch_norm_act, monkeypatch):
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    with library_calls(0):
        assert_same_behaviour(*map(copy.deepcopy, batch_norm_act))
    assert "subclass" in convert(timm.layers.BatchNormAct2d(4), sync_batch_norm=True).skipped[""]


@pytest.mark.parametrize("name", ["timm batch", "timm group"])
@pytest.mark.parametrize("fuse", [False, True])
def test_timms_activation_is_fused(name, fuse, monkeypatch):
    model, calls = nn.Sequential(KNOWN[name]()), []
    assert convert(model, fuse=fuse).fused == ({"0": "0.act"} if fuse else {})
    monkeypatch.setattr(nn.SiLU, "forward", lambda self, x: calls.append(self))
    model(torch.randn(SHAPE))
    assert len(calls) == (not fuse)


def test_a_forward_that_is_patched_before_or_after_convert_is_the_one_that_runs(monkeypatch):
    early, late, x = Llama(4), Llama(4), torch.randn(3, 4)
    assert convert(early).changed
    monkeypatch.setattr(Llama, "forward", lambda self, x: x + 1)
    assert not convert(late).changed
    assert_close((early(x), late(x)), (x + 1, x + 1))


def test_other_arguments_and_autocast_go_to_the_original_code():
    gated = variant(forward=lambda m, x, gate=1: forward(m, x * gate))(4)
    casting = variant(
        forward=lambda m, x: (
            forward(m, x).bfloat16() if torch.is_autocast_enabled("cpu") else forward(m, x)
        )
    )(4)
    assert len(convert(nn.Sequential(gated, casting)).changed) == 2
    x = torch.randn(3, 4)
    with library_calls(0):
        assert_close(gated(x, gate=-1), -forward(gated, x))
        with torch.autocast("cpu"):
            assert casting(x).dtype == torch.bfloat16


@pytest.mark.parametrize("create_graph", [False, True])
def test_frozen_batch_norm_does_not_keep_its_input(create_graph):
    norm, x = torchvision.ops.FrozenBatchNorm2d(8, eps=0), torch.randn(SHAPE, requires_grad=True)
    norm.running_var.fill_(4)
    assert convert(norm).changed
    y = norm(changed := x.clone())
    changed.zero_()
    assert_close(torch.autograd.grad(y, x, x, create_graph=create_graph)[0], x / 2)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_run_on_normkit_and_revert(clone):
    original = nn.Sequential(
        timm.layers.LayerNorm2d(4), timm.layers.LayerNorm2d(4), timm.layers.GroupNormAct(4, 2)
    )
    loaded = clone(converted_copy(original)[0])
    assert loaded[0]._normkit_recipe is loaded[1]._normkit_recipe  # Probed once.
    with library_calls(18):
        assert_same_behaviour(original, loaded)
    revert(loaded)
    for module, expected in zip(loaded.modules(), original.modules(), strict=True):
        assert (type(module), vars(module).keys()) == (type(expected), vars(expected).keys())


def compiled(model, x):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager")


def exported(model, x):
    return torch.export.export(model, (x,)).module()


@pytest.mark.parametrize(
    ("capture", "options", "calls"),
    [
        (compiled, {}, 3),
        (compiled, {"leave_to_compiler": True}, 0),
        (exported, {}, 4),
        (lambda model, x: torch.fx.symbolic_trace(model), {}, 0),
        (lambda model, x: lambda x: torch.func.vjp(model[:3], x)[0], {}, 0),
    ],
    ids=["compile", "leave_to_compiler", "export", "fx", "torch.func"],
)
def test_graphs(capture, options, calls):
    names = ("llama", "torchvision frozen", "timm channels first", "timm group")
    original = nn.Sequential(*(KNOWN[name]() for name in names))
    converted, x = copy.deepcopy(original), torch.randn(SHAPE)
    convert(converted, **options)
    expected, run = capture(original, x)(x), capture(converted, x)
    with library_calls(calls):
        assert_close(run(x), expected)


def test_a_converted_norm_keeps_its_signature():
    norm, x = Llama(4), torch.randn(5, 4)
    convert(norm)
    shapes = {"hidden_states": {0: torch.export.Dim("batch")}}
    program = torch.export.export(norm, (x[:3],), dynamic_shapes=shapes)
    assert_close(program.module()(x), norm(hidden_states=x))


class Gated(nn.Module):
    def forward(self, x, gate):
        return F.rms_norm(x * F.silu(gate), [4])


def test_a_registered_class(monkeypatch):
    monkeypatch.setattr(_handwritten, "forwards", {})
    register(Gated, lambda module, x, gate: N.rms_norm(x * F.silu(gate), [4]))
    norm, (x, gate) = Gated(), torch.randn(2, 3, 4)
    assert convert(norm).changed == {"": "Gated"}
    with library_calls(1):
        assert_close(norm(x, gate=gate), Gated()(x, gate))
    stored = pickle.dumps(norm)
    _handwritten.forwards.clear()
    with library_calls(0):
        assert_close(pickle.loads(stored)(x, gate), Gated()(x, gate))
    revert(norm)
    assert type(norm) is Gated
    for arguments in [(norm, print), (Gated, None)]:
        with pytest.raises(TypeError, match="must be a"):
            register(*arguments)


@pytest.mark.parametrize(("training", "node"), [(True, "_Normalize"), (False, "Silu")])
def test_a_child_silu_runs_apart_where_gradients_pass_stored_statistics(training, node):
    norm = timm.layers.BatchNormAct2d(4, act_layer="silu").train(training)
    assert convert(norm).fused
    assert type(norm(torch.randn(2, 4, 3, 3)).grad_fn).__name__.startswith(node)
