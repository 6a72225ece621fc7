"""Times single calls, and whole models before and after normkit.torch.convert.

The contenders take turns, so that drift reaches all alike. A figure is the median of the rounds,
and the range beside a speed-up holds the middle half of the rounds' ratios. Weights are random.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import normkit.torch

Call = Callable[[], object]
Pair = tuple[Call, Call]


def call_pair(function: str, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Pair:
    x = torch.randn(shape, dtype=dtype)
    length = shape[-1] if function in ("layer_norm", "rms_norm") else shape[1]
    w, b = (nn.Parameter(torch.rand(length, dtype=dtype)) for _ in range(2))
    arguments = {
        "layer_norm": ((length,), w, b),
        "rms_norm": ((length,), w),
        "batch_norm": (b.detach(), w.detach(), w, b),
        "instance_norm": (None, None, w, b),
        "group_norm": (8, w, b),
    }[function]
    ours = getattr(normkit.torch.functional, function)
    return partial(getattr(F, function), x, *arguments), partial(ours, x, *arguments)


def model_pair(build: Callable[[], nn.Module], x: Tensor, training: bool = False) -> Pair:
    def step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        with torch.enable_grad():
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

    original = build().train(training)
    if x.dim() == 4 and not x.is_contiguous():
        original.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    converted = copy.deepcopy(original)
    if not normkit.torch.convert(converted).changed:
        raise RuntimeError("the model has no norm that convert knows")
    before, after = (
        partial(step, model, torch.optim.SGD(model.parameters(), lr=1e-4))
        if training
        else partial(model, x)
        for model in (original, converted)
    )
    return before, after


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2),
        nn.InstanceNorm2d(outputs, affine=True),
        nn.ReLU(),
    ]


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(*convolution(128, 128, 3), *convolution(128, 128, 3)[:2])

    def forward(self, x: Tensor) -> Any:
        return x + self.body(x)


def style_transfer() -> nn.Module:
    """The network of Johnson, Alahi and Fei-Fei (2016), with instance norm and zero padding."""
    return nn.Sequential(
        *convolution(3, 32, 9),
        *convolution(32, 64, 3, stride=2),
        *convolution(64, 128, 3, stride=2),
        *(Residual() for _ in range(5)),
        nn.Upsample(scale_factor=2),
        *convolution(128, 64, 3),
        nn.Upsample(scale_factor=2),
        *convolution(64, 32, 3),
        nn.Conv2d(32, 3, 9, padding=4),
    )


def resnet18() -> Any:
    import timm

    return timm.create_model("resnet18")


def vit_small() -> Any:
    import transformers

    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 6}
    return transformers.ViTModel(transformers.ViTConfig(**sizes))


def gpt2() -> Any:
    import transformers

    return transformers.GPT2Model(transformers.GPT2Config())


def smollm2() -> Any:
    import transformers

    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    return transformers.LlamaModel(transformers.LlamaConfig(**sizes, **heads))


def images(batch: int, side: int, channels_last: bool = True) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.randn(batch, 3, side, side).contiguous(memory_format=layout)


def tokens(count: int) -> Tensor:
    return torch.randint(1000, (1, count))


def cases() -> Iterator[tuple[str, Callable[[], Pair]]]:
    for function, shapes in [
        ("layer_norm", [(1, 64), (1, 768), (1, 4096), (16, 768), (512, 768)]),
        ("rms_norm", [(1, 768), (512, 768)]),
        ("batch_norm", [(1, 64), (1, 512, 7, 7), (1, 64, 56, 56)]),
        ("instance_norm", [(1, 16, 8, 8), (1, 128, 64, 64)]),
        ("group_norm", [(1, 16, 8, 8), (1, 320, 32, 32)]),
    ]:
        for shape in shapes:
            size = "x".join(map(str, shape))
            yield f"call {function} {size}", partial(call_pair, function, shape)
    yield "call layer_norm 1x768 bf16", partial(call_pair, "layer_norm", (1, 768), torch.bfloat16)
    yield "call LayerNorm 1x768", lambda: model_pair(lambda: nn.LayerNorm(768), torch.randn(1, 768))
    yield (
        "model ResNet-18 training 16x224x224 channels-last",
        lambda: model_pair(resnet18, images(16, 224), training=True),
    )
    yield (
        "model ResNet-18 training 16x224x224",
        lambda: model_pair(resnet18, images(16, 224, False), training=True),
    )
    yield (
        "model ResNet-18 1x224x224 channels-last",
        lambda: model_pair(resnet18, images(1, 224)),
    )
    yield (
        "model style transfer 512x512 channels-last",
        lambda: model_pair(style_transfer, images(1, 512)),
    )
    yield "model style transfer 512x512", lambda: model_pair(style_transfer, images(1, 512, False))
    yield (
        "model ViT-S 1x224x224",
        lambda: model_pair(vit_small, images(1, 224, False)),
    )
    yield "model GPT-2 128 tokens", lambda: model_pair(gpt2, tokens(128))
    yield "model SmolLM2-135M 1 token", lambda: model_pair(smollm2, tokens(1))


def seconds_per_call(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def compare(pair: Pair, seconds: float) -> str:
    for call in pair * 2:
        warm = seconds_per_call(call, 1)
    repeats = max(1, int(2e-3 / warm))
    times: tuple[list[float], list[float]] = ([], [])
    end = time.perf_counter() + seconds
    while len(times[0]) < 5 or time.perf_counter() < end:
        for side in (0, 1) if len(times[0]) % 2 else (1, 0):
            times[side].append(seconds_per_call(pair[side], repeats))
    low, middle, high = statistics.quantiles(a / b for a, b in zip(*times, strict=True))
    scale, unit = (1e6, "us") if warm < 1e-3 else (1e3, "ms")
    before, after = (f"{statistics.median(side) * scale:.1f} {unit}" for side in times)
    return f"{before} | {after} | {middle:.2f}x ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'call*' or '*ResNet*'")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=20, help="for a model; a call gets 1/20")
    options = parser.parse_args()
    chosen = [case for case in cases() if any(fnmatch(case[0], p) for p in options.patterns)]
    if not chosen:
        parser.error(f"no case matches; they are: {', '.join(name for name, _ in cases())}")
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print(f"PyTorch {torch.__version__}, normkit on {normkit.isa()}, {options.threads} threads\n")
    print("| case | PyTorch | normkit | speed-up |\n|---|---|---|---|")
    for name, prepare in chosen:
        kind, label = name.split(" ", 1)
        seconds = options.seconds / 20 if kind == "call" else options.seconds
        print(f"| {label} | {compare(prepare(), seconds)} |", flush=True)


if __name__ == "__main__":
    main()
