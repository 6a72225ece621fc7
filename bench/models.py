"""Times layers and whole models on PyTorch, with normkit.torch.enable, convert, and both.

The ways share their random weights, and take turns in random order so that drift reaches all alike.
A time is the median of the rounds. A speed-up is the median of the rounds' ratios, followed by its
95% confidence interval. The control is PyTorch a second time, so it shows the noise.
"""

import argparse
import copy
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from fnmatch import fnmatch
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

import normkit.torch

Call = Callable[[], object]


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    x: Callable[[], Tensor]
    mode: Literal["inference", "recording", "training"] = "inference"
    is_compiled: bool = False
    leave_to_compiler: bool = False


def call_of(model: nn.Module, x: Tensor, case: Case) -> Call:
    run: Any = torch.compile(model) if case.is_compiled else model
    if case.mode == "recording":
        return partial(run, x)
    if case.mode == "inference":
        return torch.no_grad()(partial(run, x))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        y = run(x)
        (y if isinstance(y, Tensor) else y[0]).square().mean().backward()
        optimizer.step()

    return step


def before_and_after_convert(case: Case) -> list[Call]:
    torch.compiler.reset()
    original, x = case.build().train(case.mode != "inference"), case.x()
    if x.dim() == 4 and not x.is_contiguous():
        original.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    converted = copy.deepcopy(original, {id(p): p for p in original.parameters()})
    if not normkit.torch.convert(converted, leave_to_compiler=case.leave_to_compiler).changed:
        raise RuntimeError("the model has no norm that convert knows")
    return [call_of(model, x, case) for model in (original, converted)]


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


def from_timm(name: str) -> Any:
    import timm

    return timm.create_model(name)


def mobilenet_start() -> Any:
    import torchvision

    return torchvision.models.mobilenet_v2().features[:5]


def bert_tiny() -> Any:
    import transformers

    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2}
    return transformers.BertModel(transformers.BertConfig(**sizes, num_attention_heads=2))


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


def images(batch: int, side: int, channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.randn(batch, 3, side, side).contiguous(memory_format=layout)


def tokens(batch: int, count: int) -> Callable[[], Tensor]:
    return partial(torch.randint, 1000, (batch, count))


def layers() -> Iterator[tuple[str, Case]]:
    for build, shape in [
        (partial(nn.LayerNorm, 768), (1, 768)),
        (partial(nn.LayerNorm, 768), (512, 768)),
        (partial(nn.RMSNorm, 768), (1, 768)),
        (partial(nn.BatchNorm2d, 64), (8, 64, 56, 56)),
        (partial(nn.InstanceNorm2d, 128), (1, 128, 64, 64)),
        (partial(nn.GroupNorm, 32, 320), (1, 320, 32, 32)),
    ]:
        name = f"{build.func.__name__} {'x'.join(map(str, shape))}"
        case = Case(build, partial(torch.randn, shape))
        yield name, case
        if name.startswith(("LayerNorm 1x", "BatchNorm")):
            yield f"{name}, recording gradients", case._replace(mode="recording")


def models() -> Iterator[tuple[str, Case]]:
    for title, name in [("MobileNetV2", "mobilenetv2_100"), ("EfficientNet-B0", "efficientnet_b0")]:
        for layout, channels_last in [("", False), (", channels-last", True)]:
            case = Case(
                partial(from_timm, name), partial(images, 8, 224, channels_last), "training"
            )
            yield f"{title} training 8x224x224{layout}", case
    one_image = partial(images, 1, 224, False)
    yield "ResNet-18 1x224x224", Case(partial(from_timm, "resnet18"), one_image)
    yield (
        "style transfer 256x256, channels-last",
        Case(style_transfer, partial(images, 1, 256, True)),
    )
    yield "ViT-S 1x224x224", Case(vit_small, one_image)
    yield "GPT-2, 1 token", Case(gpt2, tokens(1, 1))
    yield "SmolLM2-135M, 1 token", Case(smollm2, tokens(1, 1))
    bert = Case(bert_tiny, tokens(2, 32), "training")
    yield "BERT-tiny training 2x32", bert
    blocks = Case(mobilenet_start, partial(images, 8, 224, False), is_compiled=True)
    yield "compiled: five blocks of MobileNetV2 8x224x224", blocks
    for name, case in [
        ("compiled: five blocks of MobileNetV2, training", blocks._replace(mode="training")),
        ("compiled: BERT-tiny training 2x32", bert._replace(is_compiled=True)),
    ]:
        yield name, case
        yield f"{name}, `leave_to_compiler`", case._replace(leave_to_compiler=True)


def seconds_per_call(call: Call, is_enabled: bool, repeats: int = 1, untimed: int = 0) -> float:
    with normkit.torch.enable() if is_enabled else nullcontext():
        for _ in range(untimed):
            call()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats


def speed_up(theirs: list[float], ours: list[float]) -> str:
    ratios = sorted(a / b for a, b in zip(theirs, ours, strict=True))
    # The number of ratios below the true median is binomial, with a deviation of sqrt(n) / 2.
    outside = max(0, round(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios))) - 1)
    return f"{statistics.median(ratios):.2f} ({ratios[outside]:.2f}-{ratios[-1 - outside]:.2f})"


def compare(case: Case, seconds: float) -> str:
    sides = [(call, on) for call in before_and_after_convert(case) for on in (False, True)]
    warm = min(seconds_per_call(*side) for side in sides + sides[::2])
    sides.insert(1, sides[0])
    repeats = max(1, int(5e-3 / warm))
    # A change of way leaves the caches and the dispatcher cold, which only a short call notices.
    # The heap then takes a dozen calls to settle on one buffer for the output.
    untimed = max(20, repeats // 4) if warm < 3e-3 else int(warm < 0.1)
    times: list[list[float]] = [[] for _ in sides]
    end = time.perf_counter() + seconds
    while len(times[0]) < 6 or time.perf_counter() < end:
        for place in random.sample(range(len(sides)), len(sides)):
            times[place].append(seconds_per_call(*sides[place], repeats, untimed))
    scale, unit = (1e6, "us") if warm < 1e-3 else (1e3, "ms")
    columns = [f"{statistics.median(times[0]) * scale:.1f} {unit}", str(len(times[0]))]
    return " | ".join([*columns, *(speed_up(times[0], other) for other in times[1:])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'call*' or '*ResNet*'")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=20, help="for a model; a call gets 1/20")
    options = parser.parse_args()
    cases = {f"call {name}": case for name, case in layers()}
    cases |= {f"model {name}": case for name, case in models()}
    chosen = [name for name in cases if any(fnmatch(name, p) for p in options.patterns)]
    if not chosen:
        parser.error(f"no case matches; they are: {'; '.join(cases)}")
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    random.seed(0)
    print(f"PyTorch {torch.__version__}, normkit on {normkit.isa()}, {options.threads} threads\n")
    print("| case | PyTorch | rounds | control | `enable()` | `convert` | both |")
    print("|---|--:|--:|---|---|---|---|")
    for name in chosen:
        kind, label = name.split(" ", 1)
        seconds = options.seconds / 20 if kind == "call" else options.seconds
        print(f"| {label} | {compare(cases[name], seconds)} |", flush=True)


if __name__ == "__main__":
    main()
