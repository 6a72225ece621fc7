"""Times normkit.zscore beside scipy.stats.zscore. The two take turns, and each time is a median."""

import statistics
import time
import timeit
from functools import partial
from typing import Any

import numpy as np
import scipy.stats

import normkit

ROUNDS = 9
CASES: list[tuple[tuple[int, ...], type, dict[str, Any]]] = [
    ((150, 4), np.float64, {}),
    ((1_000_000,), np.float64, {}),
    ((100_000, 30), np.float64, {}),
    ((100_000, 30), np.float32, {}),
    ((100_000, 30), np.int64, {}),
    ((100_000, 30), np.float64, {"ddof": 1}),
    ((100_000, 30), np.float64, {"nan_policy": "omit"}),
    ((100_000, 30), np.float64, {"axis": 1}),
    ((100_000, 30), np.float64, {"axis": 1, "ddof": 1}),
    ((1_000_000, 3), np.float64, {"axis": 1}),
    ((64, 50_000), np.float32, {"axis": 1}),
    ((64, 50_000), np.float32, {}),
]


def main() -> None:
    rng = np.random.default_rng(0)
    print(f"SciPy {scipy.__version__}, {normkit.isa()}, {normkit.default_threads()} threads\n")
    print("| x | keywords | SciPy, ms | normkit, ms | speed-up |\n|---|---|--:|--:|--:|")
    # A new thread can share its parent's core for a second before the system moves it.
    x, end = rng.normal(size=1_000_000), time.perf_counter() + 2
    while time.perf_counter() < end:
        normkit.zscore(x)
    for shape, dtype, keywords in CASES:
        x = rng.normal(100, 15, shape).astype(dtype)
        if "nan_policy" in keywords:
            x[rng.random(shape) < 0.05] = np.nan
        calls = [partial(f, x, **keywords) for f in (scipy.stats.zscore, normkit.zscore)]
        repeats = max(1, 10_000 // x.size)
        rounds = [[timeit.timeit(c, number=repeats) for c in calls] for _ in range(ROUNDS)]
        theirs, ours = (1e3 * statistics.median(t) / repeats for t in zip(*rounds, strict=True))
        name = f"{'x'.join(map(str, shape))} {x.dtype}"
        words = ", ".join(f"`{key}={value!r}`" for key, value in keywords.items())
        print(f"| {name} | {words} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
