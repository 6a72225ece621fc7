"""Times the gate and the quantized row beside PyTorch's own steps, and those under torch.compile.

The three take turns, and each time is the median of the rounds. Every result is checked first.
"""

import argparse
import ctypes
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import normkit
from normkit.torch import functional as N

EPS = 1e-6
SHAPES = [(1, 4096), (512, 4096), (16384, 128)]
Layer = Callable[[Tensor, Tensor, Tensor], Any]


def norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, EPS)


def quantized(y: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    limit = torch.finfo(dtype).max if dtype.is_floating_point else 127
    scale = y.abs().amax(-1, keepdim=True).float() / limit
    steps = (y / scale).clamp(-limit, limit)
    return (steps if dtype.is_floating_point else steps.round()).to(dtype), scale.squeeze(-1)


def fused(**keywords: Any) -> Layer:
    def layer(x: Tensor, z: Tensor, weight: Tensor) -> Any:
        gate = {} if "quantize" in keywords else {"gate": z}
        return N.rms_norm(x, weight.shape, weight, EPS, **gate, **keywords)

    return layer


# PyTorch's steps, and normkit's call.
LAYERS: dict[str, tuple[Layer, Layer]] = {
    "gate": (lambda x, z, w: norm(x, w) * F.silu(z), fused()),
    "gate first": (lambda x, z, w: norm(x * F.silu(z), w), fused(gate_first=True)),
    "s8": (lambda x, z, w: quantized(norm(x, w), torch.int8), fused(quantize=torch.int8)),
    "e4m3fn": (
        lambda x, z, w: quantized(norm(x, w), torch.float8_e4m3fn),
        fused(quantize=torch.float8_e4m3fn),
    ),
}
CASES = [*LAYERS, "gate, training", "gate first, training"]


def train(layer: Layer, dy: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(layer(*inputs), inputs, dy)


def flattened(result: Tensor | tuple[Tensor, ...]) -> list[Tensor]:
    return [t.float() for t in (result if isinstance(result, tuple) else (result,))]


def time_case(case: str, shape: tuple[int, int], dtype: torch.dtype, seconds: float) -> list[float]:
    name, _, training = case.partition(", ")
    steps, ours = LAYERS[name]
    inputs = [
        torch.randn(s, dtype=dtype, requires_grad=bool(training)) for s in (shape, shape, shape[1:])
    ]
    torch.compiler.reset()
    layers = [steps, torch.compile(steps, fullgraph=True, dynamic=False), ours]
    dy = torch.randn(shape, dtype=dtype)
    calls = [partial(train, f, dy, *inputs) if training else partial(f, *inputs) for f in layers]
    expected, *others = (flattened(call()) for call in calls)
    for results in others:
        for found, wanted in zip(results, expected, strict=True):
            if not (found - wanted).norm() <= 0.05 * wanted.norm():
                raise SystemExit(f"{case} on {shape}: the results differ")

    # A turn is long enough for the caches to be warm in most of it.
    repeats = [max(3, round(0.004 / timeit.timeit(call, number=1))) for call in calls]
    rounds: list[list[float]] = []
    end = timeit.default_timer() + seconds
    while len(rounds) < 5 or timeit.default_timer() < end:
        turns = zip(calls, repeats, strict=True)
        rounds.append([timeit.timeit(call, number=n) / n for call, n in turns])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def keep_heap_pages() -> None:
    """Otherwise whoever meets a trimmed heap pays more for page faults than for the layer."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL("libc.so.6").mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row of the table")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--types", nargs="+", default=["float32", "bfloat16"])
    options = parser.parse_args()
    keep_heap_pages()
    print(f"PyTorch {torch.__version__}, {normkit.isa()}, {torch.get_num_threads()} threads\n")
    print("| case | x | normkit, us | speed-up over the steps | over `torch.compile` |")
    print("|---|---|--:|--:|--:|")
    for case in options.cases:
        for dtype in options.types:
            for shape in SHAPES[1:] if "training" in case else SHAPES:
                steps, compiled, ours = time_case(
                    case, shape, getattr(torch, dtype), options.seconds
                )
                figures = f"{ours * 1e6:.0f} | {steps / ours:.1f} | {compiled / ours:.2f}"
                print(f"| {case} | {shape[0]}x{shape[1]} {dtype} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
