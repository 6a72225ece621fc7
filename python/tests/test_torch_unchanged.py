"""Whatever works before `convert` works after it, with the same types, strides and state."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import library_calls, run_python
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import SHAPE, Subclass, form

from normkit.torch import _cuda, convert

NORMS = {
    "batch": lambda: nn.BatchNorm2d(4),
    "batch_eval": lambda: nn.BatchNorm2d(4).eval(),
    "instance": lambda: nn.InstanceNorm2d(4, affine=True),
    "group": lambda: nn.GroupNorm(2, 4),
    "layer": lambda: nn.LayerNorm(4),
    "rms": lambda: nn.RMSNorm(4),
}


def before_and_after(model):
    converted = copy.deepcopy(model)
    assert convert(converted).changed
    return model, converted


@given(st.sampled_from(sorted(NORMS.keys() - {"instance"})), st.permutations(range(4)), st.data())
def test_the_result_has_pytorchs_strides(name, order, data):
    shape = data.draw(st.sampled_from([SHAPE, (1, 4, 1, 8), (2, 4, 1, 4)]))
    x = torch.empty_permuted(shape, order).normal_()[..., :4]
    with torch.set_grad_enabled(data.draw(st.booleans())):
        theirs, ours = (norm(x) for norm in before_and_after(NORMS[name]()))
    assert form(ours) == form(theirs)


def test_a_cumulative_average_under_a_checkpoint():
    for norm in before_and_after(nn.BatchNorm1d(1, momentum=None)):
        for batch in ([-1.0, 1], [29.0, 31]):
            checkpoint(norm, torch.tensor(batch)[:, None], use_reentrant=False).sum().backward()
        assert (norm.running_mean.item(), norm.num_batches_tracked) == (pytest.approx(15), 4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_gradients_that_can_be_differentiated_again_are_summed_widely(dtype):
    _, norm = before_and_after(nn.LayerNorm(2, dtype=dtype))
    y = norm(torch.randn(4096, 2, dtype=dtype))
    assert torch.autograd.grad(y.sum(), norm.bias, create_graph=True)[0].tolist() == [4096] * 2


@pytest.mark.parametrize(
    ("name", "changed"),
    [*((name, "bias") for name in list(NORMS)[:4]), ("instance", "weight")],
)
@pytest.mark.parametrize("after", [nn.Identity, nn.SiLU])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_parameter_may_change_before_backward(name, changed, after, create_graph):
    x, results = torch.randn(SHAPE).double().requires_grad_(), []
    for model in before_and_after(nn.Sequential(NORMS[name](), after()).double()):
        sources, y = (x, *model.parameters()), model(x)
        with torch.no_grad():
            getattr(model[0], changed).add_(1)
        found = torch.autograd.grad(y.sin().sum(), sources, create_graph=create_graph)
        if create_graph:
            found += torch.autograd.grad(sum(g.square().sum() for g in found), sources)
        results.append(found)
    assert_close(*results)


def test_a_batch_of_a_subclass_then_a_plain_one_then_backward():
    x, results = torch.randn(SHAPE), []
    for norm in before_and_after(nn.BatchNorm2d(4)):
        (norm(x.as_subclass(Subclass)).sin().sum() + norm(2 * x).sin().sum()).backward()
        results.append((norm.weight.grad, norm.state_dict()))
    assert_close(*results)


@pytest.fixture
def cuda_autocast(monkeypatch):
    """Fake tensors on a GPU, as a build with CUDA sees them."""
    if not torch.backends.cuda.is_built():
        pytest.skip("this PyTorch cannot fake a GPU")
    monkeypatch.setattr(_cuda, "DEVICES", ("cpu", "cuda"))

    def result_type(norm):
        torch.set_autocast_enabled("cuda", True)
        try:
            with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
                state = {
                    name: torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")
                    for name, tensor in norm.state_dict().items()
                }
                x = torch.empty(SHAPE, dtype=torch.bfloat16, device="cuda")
                return torch.func.functional_call(norm, state, x).dtype
        finally:
            torch.set_autocast_enabled("cuda", False)

    return result_type


class LlamaLike(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(4)), 1e-6

    def forward(self, x):
        wide = x.float()
        scale = (wide.square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return self.weight * (wide * scale).to(x.dtype)


@pytest.mark.parametrize("make", [*NORMS.values(), LlamaLike], ids=[*NORMS, "llama"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_types_under_autocast_on_a_gpu(make, dtype, cuda_autocast):
    theirs, ours = map(cuda_autocast, before_and_after(make().to(dtype)))
    assert ours == theirs


def test_a_hand_written_norm_keeps_the_strides_of_its_input():
    x = torch.randn(2, 4, 5).transpose(1, 2)
    theirs, ours = before_and_after(LlamaLike())
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for norm in (ours, compiled):
        with library_calls(1):
            assert_close(norm(x).transpose(1, 2).view(2, -1), theirs(x).transpose(1, 2).view(2, -1))


def test_missing_private_names_cost_only_speed():
    script = """
import copy, pkgutil, torch, normkit
from torch import nn
def missing(name):
    raise AttributeError(name)
pkgutil.resolve_name = missing
import normkit.torch
model = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU(), nn.LayerNorm(4))
converted, x = copy.deepcopy(model), torch.randn(3, 4, requires_grad=True)
assert len(normkit.torch.convert(converted).changed) == 2
results = [(y := m(x), torch.autograd.grad(y.sin().sum(), x)) for m in (model, converted)]
torch.testing.assert_close(*results)
assert normkit.call_count() == 0
with normkit.torch.enable():
    converted(x)
assert normkit.call_count() == 2
"""
    run_python("-c", script)
