"""Backward and the separate passes, on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, standardized

import normkit
from normkit import Gradients, Op


@pytest.mark.parametrize(
    ("op", "parameter_shape"),
    [
        (Op("batch", activation="silu"), 4),
        (Op("instance", channel_axis=-1), 6),
        (Op("group", groups=3, channel_axis=2, activation=("elu", 0.5)), 6),
        (Op("layer", axes=(1, 2)), (4, 6)),
        (Op("rms", gamma_plus_one=True), 6),
        (Op("l2", axes=1), 4),
        (Op("mvn_across_channels", eps=0.1), 4),
    ],
)
def test_backward_is_the_slope_of_forward(rng, op, parameter_shape):
    x, skip, dy = rng.normal(size=(3, 2, 4, 6))
    inputs = {
        "x": x,
        "gamma": rng.normal(size=parameter_shape),
        "beta": np.array(0.3),
        "skip": skip,
    }
    moments = normkit.empty_moments(op, x)
    normkit.forward(op, **inputs, saved_moments=moments)
    gradients = normkit.backward(op, dy=dy, **inputs, saved_moments=moments)
    for name, value in inputs.items():
        step = 1e-6 * rng.normal(size=value.shape)
        above, below = (normkit.forward(op, **inputs | {name: value + s}) for s in (step, -step))
        predicted = (getattr(gradients, "d" + name) * step).sum()
        assert predicted == pytest.approx(((above - below) * dy).sum() / 2, rel=1e-6)


def test_wanted_out_and_accumulate(rng):
    x, dy = rng.normal(size=(2, 3, 5))
    op = Op("layer")
    whole = normkit.backward(op, x, dy, np.ones(5))
    assert whole.dbeta is None
    total = np.ones(5)
    some = normkit.backward(
        op, x, dy, wanted=[], out=Gradients(dgamma=total), accumulate=["dgamma"]
    )
    assert some.dx is None
    assert some.dgamma is total
    assert_close(total, 1 + whole.dgamma)


def test_backward_with_constant_statistics(rng):
    x, dy = rng.normal(size=(2, 5, 3))
    assert_close(normkit.backward(Op("batch", eps=0), x, dy, given_mean=1, given_var=4).dx, dy / 2)
    frozen = Op("batch", eps=0, frozen_statistics=True)
    assert_close(normkit.backward(frozen, x, dy).dx, dy / x.std(0))


def test_backward_from_y_after_forward_in_place(rng):
    x, dy = rng.normal(size=(2, 2, 3, 5))
    op = Op("mvn")
    expected = normkit.backward(op, x, dy).dx
    moments = normkit.empty_moments(op, x)
    y = normkit.forward(op, x, out=x, saved_moments=moments)
    assert_close(normkit.backward(op, None, dy, y=y, saved_moments=moments).dx, expected)


@given(st.lists(st.integers(0, 12), max_size=4).map(sorted), st.sampled_from([0, 1e6]))
def test_separate_passes_over_any_split_equal_one_pass(cuts, offset):
    x, dy = np.random.default_rng(0).normal(size=(2, 12, 3, 4))
    x += offset
    op, gamma = Op("batch"), np.array([0.5, 1, 2])
    parts = list(zip(np.split(x, cuts), np.split(dy, cuts), strict=True))

    moments = normkit.merge_moments(normkit.measure(op, part) for part, _ in parts)
    y = [normkit.forward(op, part, given_moments=moments) for part, _ in parts]
    assert_close(np.concatenate(y), standardized(x, (0, 2)), 1e-8)

    def backward(**options):
        return [normkit.backward(op, *p, gamma, saved_moments=moments, **options) for p in parts]

    shares = backward(wanted=["partial_sums", "dgamma"])
    sums = normkit.merge_sums(share.partial_sums for share in shares)
    dx = [share.dx for share in backward(wanted=["dx"], total_sums=sums)]
    whole = normkit.backward(op, x, dy, gamma)
    assert_close(np.concatenate(dx), whole.dx, 1e-12)
    assert_close(sum(share.dgamma for share in shares), whole.dgamma, 1e-12)


def test_moments_by_name(rng):
    x, op = rng.standard_normal((9, 4)), normkit.Op("batch")
    scales = np.array([1, 1, 2.0**500, 2.0**-530])
    mask = np.ones(x.shape, bool)
    mask[:, 0], mask[:3, 1] = False, False
    parts = [normkit.measure(op, x[rows] * scales, mask=mask[rows]) for rows in np.s_[:4, 4:]]
    moments, kept = normkit.Moments(normkit.merge_moments(parts)), np.ma.MaskedArray(x, ~mask)
    assert moments.count.tolist() == [0, 6, 9, 9]
    assert moments.records[:, -1].any()  # The exponent.
    assert_close(moments.mean / scales, kept.mean(0).filled(0), 1e-15)
    np.testing.assert_allclose(moments.var, kept.var(0).filled(0) * scales**2, 1e-15, 2.0**-1073)
    assert normkit.Moments(parts).count.tolist() == [[0, 1, 4, 4], [0, 5, 5, 5]]
    with pytest.raises(ValueError, match=r"rows of 6, not the shape \(9, 4\)"):
        normkit.Moments(x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, v: normkit.batch_norm(x, v, v, v, v),
        lambda x, v: normkit.instance_norm(x, v, v),
        lambda x, v: normkit.group_norm(x, 1, v, v),
        lambda x, v: normkit.layer_norm(x, v, v, mask=[[[True, False, True]]]),
        lambda x, v: normkit.rms_norm(x, v),
        lambda x, v: normkit.l2_norm(x, v),
        lambda x, v: normkit.normalize(x, 1, v, v),
        lambda x, v: normkit.forward(normkit.Op("batch"), x, v, given_mean=v, given_rstd=v),
        lambda x, v: normkit.backward(normkit.Op("layer"), x, x, v, v).dgamma.astype(x.dtype),
        lambda x, v: normkit.fold_batch_norm(x, None, v, v, v, v)[1],
        lambda x, v: normkit.fold_batch_norm(x, v, v, v)[1],
    ],
)
@pytest.mark.parametrize("values", [[1, 2, 3], (0.5, 2, 3)], ids=["list", "tuple"])
def test_lists_as_parameters(call, values, rng):
    x = rng.standard_normal((3, 3, 3), np.float32)
    found = call(x, values)
    assert found.dtype == np.float32
    assert_close(found, call(x, np.float32(values)))


def test_moments_print_and_merge():
    first, second = (normkit.measure(Op("batch"), [[value]]) for value in (1, 5))
    merged = normkit.Moments(normkit.merge_moments([normkit.Moments(first), second]))
    assert repr(merged) == "Moments(count=[2.], mean=[3.], var=[4.])"


def test_whatever_takes_moments_takes_them_by_name(rng, tmp_path):
    op, (x, other, dy) = normkit.Op("batch"), rng.standard_normal((3, 5, 4))
    records = normkit.measure(op, other)
    named = normkit.Moments(records)
    for read in (
        lambda m: normkit.forward(op, x, given_moments=m),
        lambda m: normkit.batch_norm(x, None, None, given_moments=m),
        lambda m: normkit.batch_norm(x, None, None, given_moments=m, quantize=np.int8)[0],
        lambda m: normkit.backward(op, x, dy, given_moments=m).dx,
        lambda m: normkit.backward(op, other, dy, saved_moments=m).dx,
        lambda m: normkit.Moments(m).records,
        lambda m: normkit.Moments([m, m]).records,
    ):
        np.testing.assert_array_equal(read(named), read(records), strict=True)
    for write in (
        lambda m: normkit.measure(op, other, saved_moments=m),
        lambda m: normkit.forward(op, other, saved_moments=m),
        lambda m: normkit.batch_norm(other, None, None, training=True, saved_moments=m),
    ):
        write(written := normkit.Moments(normkit.empty_moments(op, x)))
        np.testing.assert_array_equal(written.records, records)
    np.save(tmp_path / "moments.npy", named)
    np.testing.assert_array_equal(np.load(tmp_path / "moments.npy"), records)
