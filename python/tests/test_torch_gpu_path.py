"""The Python that CUDA tensors pass through, run on CPU tensors that are taken for them."""

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

import normkit.torch.functional as N
from normkit.torch import _cuda, _dispatch


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(_cuda, "are_plain", lambda tensors: True)
    monkeypatch.setattr(_dispatch, "dense_forward", lambda *args: None)


def run(call):
    """The result, and whether PyTorch added anything."""
    with profile(activities=[ProfilerActivity.CPU]) as seen:
        result = call()
    return result, any(event.name == "aten::add" for event in seen.events())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_kernel_adds_the_residual_and_stores_the_sum(dtype):
    x, residual = torch.randn(2, 5, 3, 16, dtype=dtype).transpose(1, 2)
    gamma = torch.randn(16, dtype=dtype)
    (y, total), pytorch_added = run(lambda: N.add_layer_norm(x, residual, [16], gamma))
    assert not pytorch_added
    assert_close(total, x + residual, rtol=0, atol=0, check_stride=True)
    assert_close(y, N.layer_norm(x + residual, [16], gamma), check_stride=True)


def test_the_kernel_adds_the_residual_of_any_layer():
    x, residual = (torch.randn(2, 4, 3, 3).to(memory_format=torch.channels_last) for _ in "xr")
    y, pytorch_added = run(lambda: N.group_norm(x, 2, residual=residual))
    assert not pytorch_added
    assert_close(y, F.group_norm(x + residual, 2), check_stride=True)


@pytest.mark.parametrize(
    "residual",
    [
        torch.randn(8),
        torch.randn(8, 3).T,
        torch.randn(3, 8, dtype=torch.float64),
        torch.randn(3, 8, requires_grad=True),
    ],
    ids=["broadcast", "transposed", "wider", "with_gradient"],
)
def test_pytorch_adds_any_other_residual(residual):
    x = torch.randn(3, 8)
    (y, total), pytorch_added = run(lambda: N.add_rms_norm(x, residual, [8], eps=1e-5))
    assert pytorch_added
    assert y.requires_grad == residual.requires_grad
    assert_close((y, total), (F.rms_norm(x + residual, [8], eps=1e-5), x + residual))
