"""`zscore` against SciPy for its meaning, and against exact arithmetic for its accuracy."""

import math
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.stats
from support import library_calls

from normkit import zscore

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy", "ignore:Precision loss")


def assert_as_scipy(x, *arguments, tolerance=1e-13):
    expected, found = scipy.stats.zscore(x, *arguments), zscore(x, *arguments)
    np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (2, -2), None])
@pytest.mark.parametrize("ddof", [0, 1, 0.5, 5])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_axes_ddof_and_nans(axis, ddof, nan_policy, rng):
    x = rng.standard_normal((5, 6, 37))
    assert_as_scipy(x, axis, ddof, nan_policy)
    x[rng.random(x.shape) < 0.05] = np.nan
    x[:, 1, 1], x[1, :, 2], x[2, 2], x[3, 3], x[4, 4, 4] = np.nan, 0.25, np.nan, 3, np.inf
    for layout in (x, np.asfortranarray(x), x[::-1, :, ::2]):
        assert_as_scipy(layout, axis, ddof, nan_policy)


@pytest.mark.parametrize(
    "x",
    [
        [1, 2, 4],
        ((1.5, 2), (3, 7)),
        range(5),
        [True, False, False],
        [7],
        [],
        np.ones((0, 3), np.float32),
        np.ones((3, 0)),
        np.uint8([0, 255, 7]),
        np.array([1, 2, 4], ">f8"),
        np.array([(1, 0), (2, 0), (4, 0)], "f8,u1")["f0"],
        np.broadcast_to(np.arange(3.0)[:, None], (3, 2)),
    ],
    ids=repr,
)
def test_whatever_asarray_takes(x):
    assert_as_scipy(x)


def test_objects_a_scalar_and_a_high_rank(rng):
    assert zscore([Fraction(1, 2), Decimal(2)]).tolist() == [-1, 1]
    assert np.isnan(zscore(3.0, None, nan_policy="omit"))
    x = rng.standard_normal([2, 3] * 5)
    x.flat[::17] = np.nan
    assert_as_scipy(x, (7, 0, 3), 1, "omit")


@pytest.mark.parametrize("nan_policy", ["propagate", "omit", "raise"])
def test_a_masked_array_keeps_its_mask(nan_policy):
    x = np.ma.MaskedArray([1, np.nan, 3, 1e9], [False, True, False, True])
    assert zscore(x, nan_policy=nan_policy).tolist() == [-1, None, 1, None]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(3, 1), (1000, 3), (70001, 1)])
def test_a_constant_group_is_nan(dtype, shape):
    assert np.isnan(zscore(np.full(shape, 0.1, dtype))).all()


def exact_scores(values, ddof):
    """Rounded to long double only at the end."""
    numbers = [Fraction(float(value)) for value in values]
    mean = sum(numbers) / len(numbers)
    var = sum((number - mean) ** 2 for number in numbers) / (len(numbers) - ddof)
    roots = [math.isqrt(int((number - mean) ** 2 / var * 4**100)) for number in numbers]
    return np.longdouble(roots) / 2**100 * [1 if number > mean else -1 for number in numbers]


@pytest.mark.parametrize(
    ("dtype", "offset", "spread"),
    [
        (np.float32, 0, 1e-4),
        (np.float32, 1e6, 1),
        (np.float32, 2**24, 1),
        (np.float32, 0, 1e37),
        (np.float32, 0, 1e-43),
        (np.float64, 0, 1),
        (np.float64, 1e15, 1),
        (np.float64, 1e305, 1e300),
        (np.float64, 0, 1e-320),
        (np.float16, 1000, 2),
        (ml_dtypes.bfloat16, 100, 2),
    ],
)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("ddof", "nan_policy"), [(0, "propagate"), (1, "omit")])
def test_the_bound(dtype, offset, spread, axis, ddof, nan_policy, rng):
    groups = (offset + spread * rng.standard_normal((2, 100))).astype(dtype)
    if nan_policy == "omit":
        groups[:, ::7] = np.nan
    with library_calls(2):
        found = zscore(groups if axis else groups.T.copy(), axis, ddof, nan_policy)
    assert found.dtype == dtype
    u = {np.float64: 2**-53, np.float32: 2**-24}.get(dtype, 2**-18)
    for values, scores in zip(groups, found if axis else found.T, strict=True):
        kept = ~np.isnan(values)
        assert np.isnan(scores[~kept]).all()
        exact = exact_scores(values[kept], ddof)
        bound = 10 * u * (abs(exact) + 1) + abs(exact) * float(ml_dtypes.finfo(dtype).eps) / 2
        assert (abs(scores[kept].astype(np.float64) - exact) <= bound).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, np.nan], 0, 0, "raise"), ValueError, "contains NaN"),
        (([1, 2], 0, 0, "drop"), ValueError, "one of propagate, omit, raise"),
        (([1, 2], 1), np.exceptions.AxisError, "axis is 1 but x has rank 1"),
        (([1, 2], (0, -1)), ValueError, "twice"),
        (([1, 2], 0.5), TypeError, "integer"),
        (([1, 2], 0, np.nan), ValueError, "ddof is nan"),
        (([1j, 2],), TypeError, "x has type complex128"),
        ((["1", "2"],), TypeError, "real numbers"),
    ],
)
def test_refusal(arguments, error, message):
    with pytest.raises(error, match=message):
        zscore(*arguments)
