"""Times normkit's CUDA kernels beside a copy, PyTorch and torch.compile, and prints a table."""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from compare.cases import Case, read_cases
from compare.with_torch import ACTIVATIONS, DTYPES
from torch import Tensor
from torch._functorch import config as autograd_config

import normkit
import normkit.torch.functional as N

EPS = 1e-5
CALLS, ROUNDS = 10, 7
HEAD_START_CYCLES = 20_000_000  # About 10 ms, in which the host queues a whole round.
ON_CHIP_BYTES = 227 * 1024  # The shared memory that an H100 gives one block.
LARGE_BYTES = 64 * 10**6
TOLERANCES = {"f64": 1e-10, "f32": 1e-4, "f16": 1e-2, "bf16": 3e-2}

Layer = Callable[..., Tensor]
Call = Callable[[], tuple[Tensor, ...]]


def inputs_of(case: Case, device: str) -> list[Tensor]:
    """x, gamma, beta, and the running mean and var, as far as the layer takes them."""
    n, c, *space = case.extents
    dtype = DTYPES[case.dtype]
    if case.layout == "nhwc":
        x = torch.randn(n, *space, c, dtype=dtype, device=device).movedim(-1, 1)
    else:
        x = torch.randn(n, c, *space, dtype=dtype, device=device)
    # cuDNN wants f32 parameters, and PyTorch's other kernels want x's type.
    if case.op in ("batch", "instance"):
        dtype = torch.promote_types(dtype, torch.float32)
    count = {"batch": 4, "rms": 1}.get(case.op, 2)
    return [x, *(torch.rand(c, dtype=dtype, device=device) + 0.5 for _ in range(count))]


def layer_of(case: Case, ours: bool) -> Layer:
    library = N if ours else F
    fused = {"activation": case.act} if ours and case.act != "none" else {}
    width, groups, training = case.extents[-1:], int(case.groups), case.phase != "infer"
    layers: dict[str, Layer] = {
        "batch": lambda x, g, b, mean, var: library.batch_norm(
            x, mean, var, g, b, training, eps=EPS, **fused
        ),
        "instance": lambda x, g, b: library.instance_norm(x, weight=g, bias=b, eps=EPS, **fused),
        "group": lambda x, g, b: library.group_norm(x, groups, g, b, EPS, **fused),
        "layer": lambda x, g, b: library.layer_norm(x, width, g, b, EPS, **fused),
        "rms": lambda x, g: library.rms_norm(x, width, g, EPS, **fused),
    }
    layer, activation = layers[case.op], ACTIVATIONS[case.act]
    return layer if ours else lambda *inputs: activation(layer(*inputs))


def call_of(case: Case, layer: Layer, inputs: list[Tensor], dy: Tensor) -> Call:
    if case.phase != "backward":
        return lambda: (layer(*inputs),)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs[:3]]
    # A graph saves the running statistics, which another contender's forward would then change.
    running = [tensor.clone() for tensor in inputs[3:]]
    return partial(torch.autograd.grad, layer(*leaves, *running), leaves, dy, retain_graph=True)


def microseconds(call: Callable[[], object]) -> float:
    """The median time on the device, without the host's share."""
    call()
    rounds = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(HEAD_START_CYCLES)
        start.record()
        for _ in range(CALLS):
            call()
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
    compiled: float | None

    @property
    def share_of_copy(self) -> float:
        return self.copy / 2 * tensors_moved(self.case) / self.ours

    @property
    def speedup(self) -> float:
        return min(self.eager, self.compiled or math.inf) / self.ours

    def __str__(self) -> str:
        compiled = "-" if self.compiled is None else f"{self.compiled:.1f}"
        return (
            f"{self.case.name:<16}{self.copy:>8.1f}{self.ours:>9.1f}{self.eager:>9.1f}"
            f"{compiled:>9}{self.share_of_copy:>9.0%}{self.speedup:>8.2f}x"
        )


def measure(case: Case, compiles: bool, device: str = "cuda") -> Result:
    inputs = inputs_of(case, device)
    dy, copy = torch.randn_like(inputs[0]), torch.empty_like(inputs[0])
    ours, eager = (call_of(case, layer_of(case, ours), inputs, dy) for ours in (True, False))
    check(case, ours, eager)
    compiled = None
    if compiles:
        torch.compiler.reset()
        layer = torch.compile(layer_of(case, False), fullgraph=True, dynamic=False)
        compiled = microseconds(call_of(case, layer, inputs, dy))
    copying = partial(copy.copy_, inputs[0])
    return Result(case, microseconds(copying), microseconds(ours), microseconds(eager), compiled)


def print_targets(results: list[Result]) -> None:
    large = [result.share_of_copy for result in results if result.case.bytes >= LARGE_BYTES]
    speedups = [result.speedup for result in results]
    if large:
        print(f"least share of the copy's bandwidth, from 64 MB: {min(large):.0%} (target 85%)")
    print(f"least speedup over the best peer: {min(speedups):.2f}x (target 0.95x)")
    print(f"geometric mean speedup: {statistics.geometric_mean(speedups):.2f}x (target 1.3x)")
    if missing := sum(result.compiled is None for result in results):
        print(f"{missing} cases had no time left for torch.compile, so these may be too good")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns of case names")
    parser.add_argument(
        "--compile-seconds", type=float, default=math.inf, help="start no torch.compile after this"
    )
    options = parser.parse_args()
    table = read_cases(Path(__file__).with_name("cases.tsv"))
    cases = [case for case in table if any(fnmatch(case.name, name) for name in options.names)]
    if not cases:
        parser.error("no case has such a name")

    autograd_config.donated_buffer = False  # One forward serves many backward calls.
    deadline = time.monotonic() + options.compile_seconds
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; times in microseconds")
    print(
        f"{'':<16}{'copy':>8}{'normkit':>9}{'eager':>9}{'compile':>9}{'of copy':>9}{'speedup':>9}"
    )
    results = []
    for case in cases:
        results.append(measure(case, time.monotonic() < deadline))
        print(results[-1], flush=True)
    print_targets(results)


if __name__ == "__main__":
    main()
