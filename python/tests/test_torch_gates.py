"""The gate, `quantize` and `from_y` on tensors, and the conversion of gated norms."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import transformers
from support import library_calls
from torch import nn
from torch.testing import assert_close
from torch_support import hugging_face

import normkit.torch
from normkit.torch import convert, revert
from normkit.torch import functional as N


def gated(x, z, weight, groups=1, gate_first=False, gate_activation="silu"):
    factor = torch.sigmoid(z) if gate_activation == "sigmoid" else F.silu(z)
    runs = (x * factor if gate_first else x).unflatten(-1, (groups, -1))
    y = F.rms_norm(runs, runs.shape[-1:], eps=1e-6).flatten(-2) * weight
    return y if gate_first else y * factor


def inputs(dtype=torch.float64):
    return [torch.randn(s, dtype=dtype, requires_grad=True) for s in ((2, 3, 8), (2, 3, 8), 8)]


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("gate_first", [False, True])
@pytest.mark.parametrize("gate_activation", ["silu", "sigmoid"])
def test_the_gate_directly_twice_and_compiled(groups, gate_first, gate_activation):
    settings = {"groups": groups, "gate_first": gate_first, "gate_activation": gate_activation}

    def ours(x, z, weight):
        return N.rms_norm(x, (8,), weight, 1e-6, gate=z, **settings)

    def results(function):
        y = function(*tensors)
        return y, torch.autograd.grad(y.sin().sum(), tensors)

    tensors = inputs()
    expected = results(lambda *arguments: gated(*arguments, **settings))
    with library_calls(2):
        assert_close(results(ours), expected)
    x, z, weight = tensors
    for rows in (x, x.mT.contiguous().mT):
        with library_calls(1), torch.no_grad():
            assert_close(ours(rows, z, weight), expected[0])
    torch.compiler.reset()
    with library_calls(0):
        assert_close(results(torch.compile(ours, backend="eager", fullgraph=True)), expected)
    assert torch.autograd.gradgradcheck(ours, tensors, fast_mode=True)


@pytest.mark.parametrize("gate_first", [False, True])
def test_everything_at_once_is_the_same_composed(gate_first):
    x, z, weight = inputs()
    residual, skip, bias = inputs()
    mask = torch.rand(2, 3, 8) < 0.8
    tensors = (x, z.masked_fill(~mask, torch.nan), weight, residual, skip, bias)

    def layer(x, z, weight, residual, skip, bias):
        fused = {"residual": residual, "skip": skip, "mask": mask, "activation": "tanh"}
        return N.layer_norm(x, (8,), weight, bias, gate=z, gate_first=gate_first, groups=2, **fused)

    with library_calls(2):
        y = layer(*tensors)
        gradients = torch.autograd.grad(y, tensors, x)
    with library_calls(0):
        expected, backward = torch.func.vjp(layer, *tensors)
    assert_close((y, gradients), (expected, backward(x)))


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("groups", [1, 2])
def test_quantize_directly_and_compiled(dtype, groups):
    x, z, weight = (t.detach() for t in inputs(torch.float32))
    residual = torch.randn(x.shape)
    x[0, 0], residual[0, 0], x[0, 1, 0] = 0, 0, torch.nan

    def layer(total):
        fused = {"residual": total, "sum_out": total, "gate": z, "groups": groups}
        return N.rms_norm(x, (8,), weight, 1e-6, quantize=dtype, **fused)

    y = gated(x + residual, z, weight, groups).unflatten(-1, (groups, -1))
    limit = torch.finfo(dtype).max if dtype.is_floating_point else 127
    scales = y.abs().amax(-1, keepdim=True) / limit
    steps = (y / scales.where(scales != 0, 1)).clamp(-limit, limit).flatten(-2)
    expected = (steps if dtype.is_floating_point else steps.nan_to_num(0).round()).to(dtype)
    torch.compiler.reset()
    for function, calls in [(layer, 1), (torch.compile(layer, backend="eager", fullgraph=True), 0)]:
        total = residual.clone()
        with library_calls(calls):
            q, scale = function(total)
        assert q.dtype == dtype
        assert_close(total, x + residual, equal_nan=True)
        assert_close(scale, scales.squeeze(-1, -2), equal_nan=True)
        assert_close(q.float(), expected.float(), rtol=0, atol=0, equal_nan=True)


def test_groups_of_none_are_one_group():
    x, z, weight = inputs()
    assert_close(N.rms_norm(x, (8,), weight, 1e-6, gate=z, groups=None), gated(x, z, weight))


def test_autograd_hears_of_the_write_to_sum_out():
    x, z, weight = inputs()
    total = torch.ones_like(x)
    loss = (total * x).sum()
    with torch.no_grad():
        N.rms_norm(x, (8,), weight, gate=z, residual=total, sum_out=total)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_from_y_keeps_no_input():
    x, dy, _ = inputs()
    norm = normkit.torch.LayerNorm(8, dtype=torch.float64)
    for parameter in norm.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    expected = torch.autograd.grad(norm(x), (x, *norm.parameters()), dy)
    overwritten = x.clone()
    y = norm(overwritten, from_y=True)
    overwritten.detach().zero_()
    with pytest.raises(RuntimeError, match="only a plain backward"):
        torch.autograd.grad(y, x, dy, create_graph=True)
    assert_close(torch.autograd.grad(y, (x, *norm.parameters()), dy), expected)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"gate": torch.ones(8)}, ValueError, r"gate has shape \(8,\) but the input has \(3, 8\)"),
        ({"groups": 3}, ValueError, "cannot be cut into 3 groups"),
        ({"groups": 2, "weight": torch.ones(1)}, ValueError, r"weight has shape \(1,\)"),
        ({"quantize": torch.uint8}, TypeError, "quantize is torch.uint8"),
        ({"gate_activation": "relu"}, ValueError, "gate_activation is 'relu' but must be"),
        ({"gate_activation": None}, ValueError, "gate_activation is None but must be"),
        ({"quantize": "int8"}, TypeError, "quantize is int8"),
        ({"from_y": True, "activation": "relu"}, ValueError, "from_y cannot undo"),
        ({"sum_out": torch.ones(3, 8)}, ValueError, "sum_out needs a residual"),
    ],
)
def test_refusals(keywords, error, words):
    with pytest.raises(error, match=words):
        N.rms_norm(torch.ones(3, 8), (8,), **keywords)


class LinearAttentionNorm(nn.Module):
    """The arguments of flash-linear-attention's, whose own kernel needs a GPU."""

    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(8)), 1e-5
        self.register_parameter("bias", None)

    def factor(self, g):
        return g * g.sigmoid()

    def forward(self, x, g, residual=None, prenorm=False):
        total = x if residual is None else x + residual
        y = (F.rms_norm(total.float(), (8,), eps=self.eps) * self.weight * self.factor(g)).type_as(
            x
        )
        return (y, total) if prenorm else y


Falcon = hugging_face("falcon_h1", "FalconH1RMSNormGated")
# With the gate's place, its activation, and the groups, as docs/porting.md has them.
KNOWN = {
    "mamba2": (lambda: hugging_face("mamba2", "Mamba2RMSNormGated")(8, 4), ("first", "silu", 2)),
    "qwen3 next": (
        lambda: hugging_face("qwen3_next", "Qwen3NextRMSNormGated")(8),
        ("last", "silu", 1),
    ),
    "kimi": (
        lambda: hugging_face("kimi_linear", "KimiLinearRMSNormGated")(8),
        ("last", "sigmoid", 1),
    ),
    "falcon": (lambda: Falcon(8, n_groups=2), ("last", "silu", 2)),
    "falcon, gate first": (lambda: Falcon(8, norm_before_gate=False), ("first", "silu", 1)),
    "linear attention": (LinearAttentionNorm, ("last", "silu", 1)),
}


@pytest.mark.parametrize(("make", "expected"), KNOWN.values(), ids=KNOWN)
def test_gated_norms_are_converted(make, expected):
    original = make()
    nn.init.uniform_(original.weight, 0.5, 1.5)
    converted = copy.deepcopy(original)
    assert convert(converted).changed == {"": type(original).__name__}
    form = converted._normkit_recipe.form
    assert (form.gate, form.gate_activation, form.groups) == expected
    f32, bf16 = torch.float32, torch.bfloat16
    for x_type, other_type in [(f32, f32), (f32, bf16), (bf16, bf16)]:
        x = torch.randn(2, 3, 8, dtype=x_type, requires_grad=True)
        projection, results = torch.randn(2, 3, 20, dtype=other_type, requires_grad=True), []
        for norm, calls in [(converted, 2), (original, 0)]:
            with library_calls(calls):
                y = norm.to(other_type)(x, projection[..., 4:12])
                sources = (x, projection, norm.weight)
                results.append((y, y.stride(), torch.autograd.grad(y, sources, x.detach())))
        tolerance = 2e-5 if other_type == f32 else 6e-2
        assert_close(*results, rtol=tolerance, atol=tolerance)


def test_only_what_was_probed_leaves_the_modules_own_code():
    original, norm = LinearAttentionNorm(), LinearAttentionNorm()
    convert(norm)
    x, g = torch.randn(2, 3, 8)
    with library_calls(1):
        assert_close(norm(x, g=g), original(x, g))
    others = [
        ((x, g, x), {}),
        ((x, g), {"prenorm": True}),
        ((x, g[0]), {}),
        ((x.T.contiguous().T, g), {}),
    ]
    with library_calls(0):
        for arguments, keywords in others:
            assert_close(norm(*arguments, **keywords), original(*arguments, **keywords))
    loaded = pickle.loads(pickle.dumps(norm))
    with library_calls(1):
        loaded(x, g)
    revert(norm)
    assert type(norm) is LinearAttentionNorm


@pytest.mark.parametrize(
    ("factor", "why"),
    [
        (lambda _, g: F.silu(g.clamp(max=100)), "on large gates"),
        (lambda _, g: F.silu(g.detach()), "gradients differ"),
        (lambda _, g: F.hardswish(g), "values differ"),
    ],
)
def test_near_misses_are_skipped(factor, why):
    norm = type("Variant", (LinearAttentionNorm,), {"factor": factor})()
    (reason,) = convert(norm).skipped.values()
    assert reason.startswith("it resembles gated RMS norm") and why in reason


def test_a_mamba_2_model_gives_what_it_gave():
    sizes = {"hidden_size": 16, "num_heads": 4, "head_dim": 8, "state_size": 4, "chunk_size": 4}
    config = transformers.Mamba2Config(vocab_size=32, num_hidden_layers=1, n_groups=2, **sizes)
    original, tokens = transformers.Mamba2Model(config).eval(), torch.randint(32, (2, 7))
    model = copy.deepcopy(original)
    assert convert(model).skipped == {}
    with library_calls(3), torch.no_grad():
        assert_close(model(tokens).last_hidden_state, original(tokens).last_hidden_state)
