"""BatchRenorm against Algorithm 1 of Ioffe (2017), written out."""

import copy
import pickle

import bounds
import numpy as np
import pytest
import torch
from bounds import Expected, assert_within, wide
from support import library_calls
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from normkit.torch import BatchRenorm, convert


def trained(**options):
    """Beside standard normal data, its channels clip nothing, r at each end, and d at each end."""
    norm = BatchRenorm(5, **options).double()
    norm.running_mean.copy_(torch.tensor([0.5, 0, 1, 9, -9]))
    norm.running_var.copy_(torch.tensor([2, 0.01, 100, 1, 1]))
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return norm


def algorithm_1(norm, x):
    """Of (N, C) data. It updates `norm`."""
    mu, sigma = norm.running_mean, (norm.running_var + norm.eps).sqrt()
    batch_mu, batch_sigma = x.mean(0), (x.var(0, correction=0) + norm.eps).sqrt()
    r = (batch_sigma / sigma).clamp(1 / norm.r_max, norm.r_max).detach()
    d = ((batch_mu - mu) / sigma).clamp(-norm.d_max, norm.d_max).detach()
    xhat = (x - batch_mu) / batch_sigma * r + d
    norm.running_mean = (mu + norm.momentum * (batch_mu - mu)).detach()
    norm.running_var = ((sigma + norm.momentum * (batch_sigma - sigma)) ** 2 - norm.eps).detach()
    norm.num_batches_tracked += 1
    return xhat * norm.weight + norm.bias if norm.affine else xhat


def on_rows(norm, x):
    rows = x.movedim(1, -1)
    return algorithm_1(norm, rows.reshape(-1, 5)).view(rows.shape).movedim(-1, 1)


def outcome(norm, y, x):
    """With second derivatives."""
    sources = (x, *norm.parameters())
    first = torch.autograd.grad(y.sin().sum(), sources, retain_graph=True)
    again = torch.autograd.grad(y.sin().sum(), sources, create_graph=True)
    second = torch.autograd.grad(sum(g.square().sum() for g in again), sources)
    return y, first, second, norm.state_dict()


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize(
    ("shape", "order"), [((16, 5), (0, 1)), ((2, 5, 7), (2, 0, 1)), ((1, 5, 3, 4), (0, 2, 3, 1))]
)
def test_values_gradients_and_running_statistics_are_the_papers(affine, shape, order):
    ours = trained(affine=affine, momentum=0.25)
    theirs = copy.deepcopy(ours)
    for _ in range(2):
        x = torch.empty_permuted(shape, order).double().normal_().requires_grad_()
        with library_calls(2):
            y = ours(x)
        assert_close(outcome(ours, y, x), outcome(theirs, on_rows(theirs, x), x))


def test_finite_differences_where_r_and_d_are_clipped_and_so_constant():
    norm = trained(momentum=0, r_max=1.5, d_max=0.5)
    norm.running_mean.fill_(9), norm.running_var.fill_(16)

    def run(x, weight, bias):
        return torch.func.functional_call(norm, {"weight": weight, "bias": bias}, x)

    inputs = (torch.randn(6, 5).double().requires_grad_(), norm.weight, norm.bias)
    assert gradcheck(run, inputs)
    assert gradgradcheck(run, inputs)


def test_it_is_batch_norm_without_a_correction_and_inference_without_a_limit():
    x, norm = torch.randn(8, 5, 3).double(), trained(r_max=1, d_max=0)
    plain = nn.BatchNorm1d(5).double()
    plain.load_state_dict(norm.state_dict())
    assert_close(norm(x), copy.deepcopy(plain)(x))
    plain.load_state_dict(norm.state_dict())
    assert_close(norm.eval()(x), plain.eval()(x))
    norm.r_max = norm.d_max = float("inf")
    assert_close(norm.train()(x), plain(x))


def eager(norm):
    return norm


def compiled(norm):
    torch.compiler.reset()
    return torch.compile(norm, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("capture", [eager, compiled])
def test_the_four_keywords(capture):
    ours = trained()
    theirs, (x, residual, skip) = copy.deepcopy(ours), torch.randn(3, 9, 5).double()
    kept = torch.arange(9) % 3 > 0
    x[~kept] = torch.nan
    x.requires_grad_()
    y = capture(ours)(x, activation="silu", residual=residual, skip=skip, mask=kept[:, None])
    z = algorithm_1(theirs, (x + residual)[kept]) + skip[kept]
    results = [
        (
            result,
            torch.autograd.grad(result.sin().sum(), (x, *norm.parameters())),
            norm.state_dict(),
        )
        for norm, result in [(ours, y[kept]), (theirs, nn.functional.silu(z))]
    ]
    assert_close(*results)
    assert not y[~kept].any()


def test_fx_pickle_and_convert_keep_it_whole():
    model, x = nn.Sequential(trained(), nn.ReLU()), torch.randn(4, 5).double()
    other = torch.fx.symbolic_trace(pickle.loads(pickle.dumps(model)))
    assert not convert(model, sync_batch_norm=True).changed
    for training in (True, False):
        assert_close(other.train(training)(x), model.train(training)(x))


@pytest.mark.parametrize(
    ("dtype", "offset", "spread"),
    [
        (torch.float64, 0, 1),
        (torch.float64, 1e9, 1),
        (torch.float32, 0, 1),
        (torch.float32, 1e6, 1),
        (torch.float32, 0, 1e17),
        (torch.bfloat16, 30, 1),
        (torch.float16, 0, 1),
    ],
)
def test_the_bounds(dtype, offset, spread):
    norm = trained()
    norm.running_mean.mul_(spread).add_(offset), norm.running_var.mul_(spread**2)
    norm.to(torch.promote_types(dtype, torch.float32))
    x = (offset + spread * torch.randn(300, 5).double()).to(dtype).requires_grad_()
    dy, u = torch.randn(300, 5).to(dtype), bounds.unit(dtype)

    gamma, beta = wide(norm.weight), wide(norm.bias)
    shifted, sigma = wide(x) - wide(norm.running_mean), np.sqrt(wide(norm.running_var) + norm.eps)
    batch_sigma = np.sqrt(shifted.var(0) + norm.eps)
    r, d = (batch_sigma / sigma).clip(1 / 3, 3), (shifted.mean(0) / sigma).clip(-5, 5)
    ones = torch.ones(5)
    (xhat, _), dx, _, dbeta = bounds.of_layer("batch", x, ones, 0 * ones, dy, norm.eps)
    h = abs(xhat) + np.sqrt((xhat * xhat).mean(0))
    of_mean = 2**-53 * abs(wide(x).mean(0)) / sigma
    error = 32 * u * (np.maximum(r, batch_sigma / sigma) * h + abs(d)) + of_mean
    expected = [
        Expected(gamma * (xhat * r + d) + beta, abs(gamma) * error + 32 * u * abs(beta)),
        Expected(gamma * r * dx.exact, 2 * abs(gamma) * r * dx.bound),
        Expected((wide(dy) * (xhat * r + d)).sum(0), 2 * (abs(wide(dy)) * error).sum(0)),
        dbeta,
    ]
    y = norm(x)
    assert y.dtype == dtype
    assert_within([y, *torch.autograd.grad(y, (x, *norm.parameters()), dy)], expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda norm: norm(torch.ones(5).double()), ValueError, "at least 2D"),
        (lambda norm: norm(torch.ones(3, 4).double()), ValueError, "4 channels, not 5"),
        (lambda norm: norm(torch.ones(1, 5).double()), ValueError, "more than 1 value"),
        (lambda norm: norm(torch.ones(3, 5).double(), activation="x"), ValueError, "activation"),
        (lambda norm: norm(torch.ones(3, 5).double(), gate=1), TypeError, "gate"),
        (lambda norm: BatchRenorm(5, r_max=0.5), ValueError, "r_max >= 1"),
        (lambda norm: setattr(norm, "d_max", -1) or norm(torch.ones(3, 5)), ValueError, "d_max"),
    ],
)
def test_a_refusal_changes_nothing(call, error, message):
    norm = trained()
    before = copy.deepcopy(norm.state_dict())
    with pytest.raises(error, match=message):
        call(norm)
    assert_close(norm.state_dict(), before, rtol=0, atol=0)


def test_an_empty_batch_leaves_the_running_statistics():
    norm = trained()
    before = [norm.running_mean.clone(), norm.running_var.clone()]
    assert norm(torch.ones(0, 5).double()).shape == (0, 5)
    assert_close([norm.running_mean, norm.running_var], before, rtol=0, atol=0)


def test_only_pytorchs_synchronizer_drops_the_correction():
    model = nn.Sequential(BatchRenorm(4))
    assert list(convert(model, sync_batch_norm=True).skipped) == ["0"]
    assert type(model[0]) is BatchRenorm
    assert type(nn.SyncBatchNorm.convert_sync_batchnorm(model)[0]) is nn.SyncBatchNorm
