"""The GPU benchmark's cases as calls. Run by itself, it fills torch.compile's cache for them."""

import argparse
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from types import ModuleType

import torch
import torch.nn.functional as F
from compare.cases import Case, read_cases
from compare.with_torch import ACTIVATIONS, DTYPES
from torch import Tensor
from torch._functorch import config as autograd_config

EPS = 1e-5

Layer = Callable[..., Tensor]
Call = Callable[[], tuple[Tensor, ...]]


def chosen_cases(description: str | None) -> list[Case]:
    """Those that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns of case names")
    names = parser.parse_args().names
    table = read_cases(Path(__file__).with_name("cases.tsv"))
    cases = [case for case in table if any(fnmatch(case.name, name) for name in names)]
    if not cases:
        parser.error("no case has such a name")
    return cases


def inputs_of(case: Case) -> list[Tensor]:
    """x, gamma, beta, and the running mean and var, as far as the layer takes them."""
    n, c, *space = case.extents
    dtype = DTYPES[case.dtype]
    if case.layout == "nhwc":
        x = torch.randn(n, *space, c, dtype=dtype, device="cuda").movedim(-1, 1)
    else:
        x = torch.randn(n, c, *space, dtype=dtype, device="cuda")
    # cuDNN wants f32 parameters, and PyTorch's other kernels want x's type.
    if case.op in ("batch", "instance"):
        dtype = torch.promote_types(dtype, torch.float32)
    count = {"batch": 4, "rms": 1}.get(case.op, 2)
    return [x, *(torch.rand(c, dtype=dtype, device="cuda") + 0.5 for _ in range(count))]


def layer_of(case: Case, library: ModuleType) -> Layer:
    """`library` is torch.nn.functional or normkit's, which takes the activation as an argument."""
    ours = library is not F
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


def compiled_layer_of(case: Case) -> Layer:
    torch.compiler.reset()
    autograd_config.donated_buffer = False  # One forward serves many backward calls.
    return torch.compile(layer_of(case, F), fullgraph=True, dynamic=False)


def call_of(case: Case, layer: Layer, inputs: list[Tensor]) -> Call:
    if case.phase != "backward":
        return lambda: (layer(*inputs),)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs[:3]]
    # A graph saves the running statistics, which another contender's forward would then change.
    running = [tensor.clone() for tensor in inputs[3:]]
    dy = torch.empty_like(inputs[0]).normal_(generator=torch.Generator("cuda").manual_seed(1))
    return partial(torch.autograd.grad, layer(*leaves, *running), leaves, dy, retain_graph=True)


def main() -> None:
    for case in chosen_cases(__doc__):
        call_of(case, compiled_layer_of(case), inputs_of(case))()
        print(case.name, flush=True)


if __name__ == "__main__":
    main()
