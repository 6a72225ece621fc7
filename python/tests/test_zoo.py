"""Real architectures with `enable` and `convert`: every norm on normkit, and nothing changed."""

import copy
from contextlib import nullcontext
from itertools import product

import pytest
import torch
import torchvision
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names
from zoo import ZOO, images

import normkit
from normkit.torch import convert, enable


def norms_in(model):
    """By name, which `convert` does not go by. Wrappers count through the norm that they hold."""

    def is_named_so(module):
        return any("Norm" in kind.__name__ for kind in type(module).__mro__)

    return {
        name: module
        for name, module in model.named_modules()
        if is_named_so(module) and sum(map(is_named_so, module.modules())) == 1
    }


def step(model, args, kwargs, training):
    """Training is in float64, since a deep stack of small batches magnifies rounding."""
    dtype = torch.float64 if training else torch.float32
    args = tree_map_only(torch.Tensor, lambda t: t.to(dtype) if t.is_floating_point() else t, args)
    torch.manual_seed(0)
    with torch.set_grad_enabled(training):
        result = model.to(dtype).train(training)(*args, **kwargs)
    y = tree_leaves(result)[0]
    if training:
        y.backward(torch.randn_like(y))
    gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
    buffers = [b.flatten().double() for b in model.buffers()]
    return y, *(torch.cat(tensors) for tensors in (gradients, buffers) if tensors)


def count_calls_within(norms):
    """Hooks would stop fusion, so this is a run of its own."""
    calls = dict.fromkeys(norms, 0)
    for name, norm in norms.items():

        def add(sign, name=name):
            calls[name] += sign * normkit.call_count()

        norm.register_forward_pre_hook(lambda *_, add=add: add(-1))
        norm.register_forward_hook(lambda *_, add=add: add(1))
    return calls


@pytest.mark.parametrize("build", ZOO.values(), ids=ZOO)
def test_every_norm_runs_on_normkit_and_gives_what_it_gave(build):
    original, args, kwargs = build()
    with torch.no_grad():
        for norm in norms_in(original).values():
            for tensor in (*norm.parameters(), *norm.buffers()):
                tensor += (torch.rand(tensor.shape) / 4).to(tensor.dtype)
    model = copy.deepcopy(original)
    assert convert(model).skipped == {}
    for training, state in product((True, False), (enable, nullcontext)):
        expected = step(original, args, kwargs, training)
        with state():
            found = step(model, args, kwargs, training)
        assert found[0].stride() == expected[0].stride()
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours - theirs).norm() <= 1e-5 * theirs.norm()

    calls = count_calls_within(norms_in(model))
    with enable():
        step(model, args, kwargs, False)
    assert calls
    assert [name for name, count in calls.items() if count == 0] == []


def test_torchvisions_feature_extractor():
    original = torchvision.models.mobilenet_v2(width_mult=0.25).features[:3]
    model, x = copy.deepcopy(original), images()
    assert convert(model).fused
    assert get_graph_node_names(model) == get_graph_node_names(original)
    assert_close(
        *(create_feature_extractor(m, ["0", "2.conv.3"])(x) for m in (model, original)),
        rtol=1e-4,
        atol=1e-4,
    )
