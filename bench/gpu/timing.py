"""Times normkit's CUDA kernels beside a copy, PyTorch and torch.compile, and prints a table."""

import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from compare.cases import Case
from layers import Call, Layer, call_of, chosen_cases, compiled_layer_of, inputs_of, layer_of

import normkit
import normkit.torch.functional as N

CALLS, ROUNDS = 10, 7
INPUT_SETS = 2  # Taken in turn, so that no call finds its large inputs in the cache.
HEAD_START_CYCLES = 20_000_000  # About 10 ms, in which the host queues a whole round.
ON_CHIP_BYTES = 227 * 1024  # The shared memory that an H100 gives one block.
LARGE_BYTES = 64 * 10**6
TOLERANCES = {"f64": 1e-10, "f32": 1e-4, "f16": 1e-2, "bf16": 3e-2}


def microseconds(calls: Sequence[Callable[[], object]]) -> float:
    """The median time on the device, without the host's share."""
    for call in calls:
        call()
    rounds = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(HEAD_START_CYCLES)
        start.record()
        for turn in range(CALLS):
            calls[turn % len(calls)]()
        end.record()
        end.synchronize()
        rounds.append(float(start.elapsed_time(end)) * 1000 / CALLS)
    return statistics.median(rounds)


def tensors_moved(case: Case) -> int:
    """The fewest reads and writes of x's size: inputs twice where a group cannot stay on chip."""
    n, c, *_ = case.extents
    groups = {"batch": c, "instance": n * c, "group": n * int(case.groups)}.get(case.op, n)
    reads = 2 if case.phase != "infer" and case.bytes / groups > ON_CHIP_BYTES else 1
    return 1 + reads * (2 if case.phase == "backward" else 1)


def check(case: Case, ours: Call, eager: Call) -> None:
    """Loosely: this finds a wrong operation, and the oracle's tests judge accuracy."""
    calls = normkit.call_count()
    found = ours()
    if normkit.call_count() == calls:
        sys.exit(f"{case.name}: normkit.torch left the call to PyTorch")
    for actual, expected in zip(found, eager(), strict=True):
        error = float((actual.double() - expected.double()).norm() / expected.double().norm())
        if not error < TOLERANCES[case.dtype]:
            sys.exit(f"{case.name}: normkit differs from PyTorch by {error:.2g}")


@dataclass(frozen=True)
class Result:
    """Times are in microseconds."""

    case: Case
    copy: float
    ours: float
    eager: float
    compiled: float

    @property
    def share_of_copy(self) -> float:
        return self.copy / 2 * tensors_moved(self.case) / self.ours

    @property
    def speedup(self) -> float:
        return min(self.eager, self.compiled) / self.ours

    def __str__(self) -> str:
        return (
            f"{self.copy:>8.1f}{self.ours:>9.1f}{self.eager:>9.1f}"
            f"{self.compiled:>9.1f}{self.share_of_copy:>9.0%}{self.speedup:>8.2f}x"
        )


def measure(case: Case) -> Result:
    sets = [inputs_of(case) for _ in range(INPUT_SETS)]

    def calls_of(layer: Layer) -> list[Call]:
        return [call_of(case, layer, inputs) for inputs in sets]

    ours, eager = calls_of(layer_of(case, N)), calls_of(layer_of(case, F))
    check(case, ours[0], eager[0])
    copy = torch.empty_like(sets[0][0])
    copies = [partial(copy.copy_, inputs[0]) for inputs in sets]
    return Result(
        case, *map(microseconds, (copies, ours, eager, calls_of(compiled_layer_of(case))))
    )


def print_summary(results: list[Result]) -> None:
    large = [result.share_of_copy for result in results if result.case.bytes >= LARGE_BYTES]
    speedups = [result.speedup for result in results]
    if large:
        print(f"least share of the copy's bandwidth, from 64 MB: {min(large):.0%}")
    print(f"least speedup over the best peer: {min(speedups):.2f}x")
    print(f"geometric mean speedup: {statistics.geometric_mean(speedups):.2f}x")


def main() -> None:
    cases = chosen_cases(__doc__)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; times in microseconds")
    print(
        f"{'':<16}{'copy':>8}{'normkit':>9}{'eager':>9}{'compile':>9}{'of copy':>9}{'speedup':>9}"
    )
    results = []
    for case in cases:
        print(f"{case.name:<16}", end="", flush=True)  # First, in case it hangs.
        results.append(measure(case))
        print(results[-1], flush=True)
    print_summary(results)


if __name__ == "__main__":
    main()
