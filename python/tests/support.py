"""What several test files use: a plain oracle, DLPack wrappers, and ways to see what ran."""

import contextlib
import subprocess
import sys

import numpy as np

import normkit


def standardized(x, axes, eps=1e-5, centre=True):
    x = np.asarray(x).astype(np.float64)
    if centre:
        x = x - x.mean(axes, keepdims=True)
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + eps)


def assert_close(actual, expected, tolerance=2e-6):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def library_calls(count):
    """Asserts that the C library does exactly this much of the block's work."""
    before = normkit.call_count()
    yield
    made = normkit.call_count() - before
    assert made == count, f"{made} calls, not {count}"


def run_python(*arguments, python=sys.executable, **options):
    done = subprocess.run([python, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self):
        return self.array.__dlpack__()
