"""PyTorch as a contender, eager or under torch.compile."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from .cases import Case
from .problem import LacksCaseError, MissingError, Problem, PythonCall, Tensor

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "s8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
INPUTS = ("x", "residual", "gamma", "beta", "mean", "var")
OUTPUTS = ("output", "sum", "dgamma", "dbeta")
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "none": lambda y: y,
    "relu": lambda y: F.relu(y, inplace=True),
    "silu": lambda y: F.silu(y, inplace=True),
}

Layer = Callable[..., Any]


def start(threads: int, compiled: bool) -> str:
    torch.set_num_threads(threads)
    if not compiled:
        return f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"

    from torch._functorch import config as autograd_config
    from torch._inductor import config, cpu_vec_isa

    config.cpp.threads = threads
    autograd_config.donated_buffer = False  # One forward serves many backward calls.
    isa = cpu_vec_isa.pick_vec_isa()
    if not isa:
        raise MissingError(
            "it found no vector instruction set and would emit scalar code"
            " (conda-forge's build needs libsleef in LD_PRELOAD)"
        )
    return f"{torch.__version__}, {isa}"


def wrap_tensors(problem: Problem) -> dict[str, torch.Tensor]:
    """Parameters are made ready as a model's loader could, outside the timed call."""
    case = problem.case
    tensors = {
        name: torch.frombuffer(memory, dtype=DTYPES[dtype]).as_strided(shape, strides)
        for name, (memory, dtype, shape, strides, *_) in problem.tensors.items()
    }
    if "plus_one" in case.option_set:
        tensors["gamma"] = tensors["gamma"] + 1
    if case.op == "rms" and not case.is_quantized:  # Its kernel wants one type throughout.
        tensors["gamma"] = tensors["gamma"].to(tensors["x"].dtype)
    for name in tensors.keys() & {"mean", "var"}:
        tensors[name] = tensors[name].to(tensors["gamma"].dtype)
    return tensors


def norm_of(case: Case, eps: float) -> Layer:
    width, groups, training = case.extents[1:2], int(case.groups), case.phase != "infer"
    mvn_shape = case.extents[case.first_mvn_axis :]
    norms: dict[str, Layer] = {
        "batch": lambda x, g, b, mean, var: F.batch_norm(x, mean, var, g, b, training, eps=eps),
        "instance": lambda x, g, b: F.instance_norm(x, weight=g, bias=b, eps=eps),
        "group": lambda x, g, b: F.group_norm(x, groups, g, b, eps),
        "mvn": lambda x: F.layer_norm(x, mvn_shape, eps=eps),
        "layer": lambda x, g, b: F.layer_norm(x, width, g, b, eps),
        "rms": lambda x, g: F.rms_norm(x, width, g, eps),
    }
    norm = norms[case.op]
    if case.op in ("layer", "rms") and len(case.extents) > 2:
        return lambda x, *rest: norm(x.movedim(1, -1), *rest).movedim(-1, 1)
    return norm


def masked_norm_of(case: Case, eps: float, mask: torch.Tensor) -> Layer:
    """PyTorch has no such layer, so this is the formula that its users write."""
    if case.op not in ("batch", "instance") or case.phase == "infer" or case.act != "none":
        raise LacksCaseError
    space = tuple(range(2, len(case.extents)))
    axes, along_c = (0, *space) if case.op == "batch" else space, (-1, *[1] * len(space))

    def norm(x: torch.Tensor, g: torch.Tensor, b: torch.Tensor, *_: object) -> torch.Tensor:
        weight = mask.to(x.dtype)
        count = weight.sum(axes, keepdim=True).clamp(min=1)
        centred = (x - (x * weight).sum(axes, keepdim=True) / count) * weight
        rstd = torch.rsqrt(centred.square().sum(axes, keepdim=True) / count + eps)
        return torch.addcmul(b.view(along_c) * weight, centred, rstd * g.view(along_c))

    return norm


def through_floats(layer: Layer, x: Tensor) -> Layer:
    """A quantized layer as an exported graph has it."""
    scale, zero_point, dtype = x.scale, x.zero_point, DTYPES[x.dtype]
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max

    def quantized(q: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        y = layer((q.float() - zero_point) * scale, *rest)
        return (torch.round(y * (1 / scale)) + zero_point).clamp(least, most).to(dtype)

    return quantized


def quantized_kernel_of(problem: Problem) -> Layer | None:
    """One that takes and gives PyTorch's quantized tensors, where it has one."""
    case, x, kernels = problem.case, problem.tensors["x"], torch.ops.quantized
    last = problem.eps, x.scale, x.zero_point
    if not case.is_quantized or case.act != "none" or "mask" in case.option_set:
        return None
    if case.op == "group":
        groups = int(case.groups)
        return lambda q, g, b: kernels.group_norm(q, groups, g, b, *last)
    if case.op == "layer" and len(case.extents) == 2:
        width = case.extents[1:]
        return lambda q, g, b: kernels.layer_norm(q, width, g, b, *last)
    if case.op == "instance" or case.phase == "infer":
        kernel = kernels.instance_norm if case.op == "instance" else kernels.batch_norm
        return lambda *inputs: kernel(*inputs, *last)
    return None


def layer_of(problem: Problem, tensors: dict[str, torch.Tensor]) -> Layer:
    case, eps, activation = problem.case, problem.eps, ACTIVATIONS[problem.case.act]
    norm = masked_norm_of(case, eps, tensors["mask"]) if "mask" in tensors else norm_of(case, eps)
    layer = norm if case.act == "none" else lambda *inputs: activation(norm(*inputs))
    if "residual" in tensors:
        return lambda x, residual, *rest: (layer(total := x + residual, *rest), total)
    return through_floats(layer, problem.tensors["x"]) if case.is_quantized else layer


def prepare(problem: Problem, compiled: bool) -> PythonCall:
    tensors = wrap_tensors(problem)
    inputs = [tensors[name] for name in INPUTS if name in tensors]
    outputs = [tensors[name] for name in OUTPUTS if name in tensors]
    layer = layer_of(problem, tensors)
    if compiled:
        torch.compiler.reset()
        layer = torch.compile(layer, fullgraph=True, dynamic=False)
    elif kernel := quantized_kernel_of(problem):
        x, layer = problem.tensors["x"], kernel
        inputs[0] = torch._make_per_tensor_quantized_tensor(inputs[0], x.scale, x.zero_point)

    torch.set_grad_enabled(problem.case.phase == "backward")
    run = partial(layer, *inputs)
    if problem.case.phase == "backward":
        leaves = [tensor.requires_grad_() for tensor in inputs[: len(outputs)]]
        run = partial(torch.autograd.grad, run(), leaves, tensors["dy"], retain_graph=True)
    results = run()
    for output, result in zip(
        outputs, results if isinstance(results, tuple) else [results], strict=True
    ):
        output.copy_(result.int_repr() if result.is_quantized else result)
    return PythonCall(run)
