"""What version 0.1.0 offered and stored, which every later one must still take.

The binary files in released/ were written by that version. Never write them again.
"""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from released_models import every_conversion
from support import assert_close, library_calls, standardized
from torch import nn

import normkit
import normkit.torch

RELEASED = Path(__file__).parent / "released"

# Each column is a group: plain, far from 0, and too large to square. moments.npy has the moments
# of the first five rows, and of the other three.
PATTERN = np.array([3.0, -1, 4, 1, -5, 9, 2, -6])[:, None].repeat(3, 1)
SCALES = np.array([1, 1, 2.0**600])
X = PATTERN * SCALES + [0, 2**40, 0]
BATCH = normkit.Op("batch", eps=0)


def test_stored_moments_merge_and_serve_both_passes():
    moments = normkit.merge_moments(np.load(RELEASED / "moments.npy"))
    xhat, dy = standardized(PATTERN, 0, eps=0), PATTERN[::-1]
    assert_close(normkit.forward(BATCH, X, given_moments=moments), xhat, 1e-14)
    dx = (dy - dy.mean(0) - xhat * (dy * xhat).mean(0)) / PATTERN.std(0)
    assert_close(normkit.backward(BATCH, X, dy, saved_moments=moments).dx * SCALES, dx, 1e-14)


def test_stored_moments_merge_with_new_ones():
    parts = [np.load(RELEASED / "moments.npy")[0], normkit.measure(BATCH, X[5:])]
    y = normkit.forward(BATCH, X, given_moments=normkit.merge_moments(parts))
    assert_close(y, standardized(PATTERN, 0, eps=0), 1e-14)


def layers(package):
    return nn.Sequential(
        package.BatchNorm1d(4),
        package.SyncBatchNorm(4),
        package.InstanceNorm1d(4, affine=True, track_running_stats=True),
        package.GroupNorm(2, 4),
        package.LayerNorm(3),
        package.RMSNorm(3),
    )


def test_a_stored_state_dict_and_a_pickled_model_load():
    state = torch.load(RELEASED / "state_dict.pt")
    ours, theirs = layers(normkit.torch), layers(nn)
    ours.load_state_dict(state), theirs.load_state_dict(state)
    pickled = torch.load(RELEASED / "model.pt", weights_only=False)
    assert [type(layer) for layer in pickled] == [type(layer) for layer in ours]
    x = torch.randn(2, 4, 3)
    for model in (ours, pickled):
        torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
        torch.testing.assert_close(model.eval()(x), theirs.eval()(x))


@pytest.mark.parametrize("name", ["converted", "synchronized"])
def test_a_pickled_converted_model_runs_and_reverts(name):
    loaded = torch.load(RELEASED / f"{name}.pt", weights_only=False)
    original, x = every_conversion(), torch.randn(3, 4, 5, 6)
    for training in (True, False):
        with library_calls(8):
            y = loaded.train(training)(x)
        torch.testing.assert_close(y, original.train(training)(x), rtol=1e-4, atol=1e-4)
    normkit.torch.revert(loaded)
    for module, expected in zip(loaded.modules(), original.modules(), strict=True):
        assert (type(module), vars(module).keys()) == (type(expected), vars(expected).keys())


@pytest.mark.parametrize("name", ["inference", "training"])
def test_an_exported_model_runs(name):
    loaded = torch.export.load(RELEASED / f"{name}.pt2").module()
    original, x = every_conversion().train(name == "training"), torch.randn(7, 4, 5, 6)
    results = []
    for model, calls in [(loaded, 16), (original, 0)]:
        with library_calls(calls):
            y = model(x.requires_grad_())
            results.append((y, torch.autograd.grad(y.sin().sum(), x), model.state_dict()))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_an_exported_backward_runs():
    (x, dy), gamma = torch.randn(2, 3, 4, 5, 6), torch.randn(4)
    results = torch.export.load(RELEASED / "gradients.pt2").module()(x, gamma, dy)
    y = F.silu(F.group_norm(x.requires_grad_(), 2, gamma.requires_grad_()))
    torch.testing.assert_close(results, (y, *torch.autograd.grad(y, (x, gamma), dy)))


def test_a_pickled_report_prints_and_compares():
    report = pickle.loads((RELEASED / "report.pickle").read_bytes())
    assert report == normkit.torch.convert(nn.Sequential(nn.LayerNorm(4), nn.LazyBatchNorm1d()))
    assert "it is lazy" in str(report)


@pytest.mark.parametrize("package", [normkit, normkit.torch])
def test_pickles_name_no_private_module(package):
    for name in package.__all__:
        if inspect.isclass(kind := getattr(package, name)):
            assert f"{package.__name__}\n{name}\n".encode() in pickle.dumps(kind, protocol=0)


def outline(value):
    """A callable's arguments without their types; nothing for those that are PyTorch's."""
    if hasattr(value, "__optional_keys__"):
        return f" {sorted(value.__optional_keys__)}"
    function = value.__dict__.get("__init__") if inspect.isclass(value) else value
    if not inspect.isfunction(function):
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def interface():
    for module in (normkit, normkit.torch, normkit.torch.functional):
        for name in module.__all__:
            yield f"{module.__name__}.{name}{outline(getattr(module, name))}"
    # Exported programs store calls of these.
    for operator in (torch.ops.normkit.forward, torch.ops.normkit.backward):
        yield str(operator.default._schema)


def test_the_interface_is_as_listed():
    """A line of the list may be added, or gain an optional argument at its end. No more."""
    assert list(interface()) == (RELEASED / "interface.txt").read_text().splitlines()
