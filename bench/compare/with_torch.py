"""PyTorch as a contender, eager or under torch.compile."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from .cases import Case
from .problem import MissingError, Problem, PythonCall

DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "none": lambda y: y,
    "relu": lambda y: F.relu(y, inplace=True),
    "silu": lambda y: F.silu(y, inplace=True),
}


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
    case = problem.case
    tensors = {}
    for name, memory in problem.data.items():
        flat = torch.frombuffer(memory, dtype=DTYPES[case.dtype])
        n, c, *space = case.extents
        nhwc = case.layout == "nhwc"
        tensors[name] = flat.view(n, *space, c).movedim(-1, 1) if nhwc else flat.view(n, c, *space)
    for name, memory in problem.per_channel.items():
        tensors[name] = torch.frombuffer(memory, dtype=DTYPES[problem.parameter_dtype])
    return tensors


def layer_of(case: Case, eps: float) -> Callable[..., torch.Tensor]:
    width, groups, training = case.extents[-1:], int(case.groups), case.phase != "infer"
    mvn_shape = case.extents[case.first_mvn_axis :]
    layers: dict[str, Callable[..., torch.Tensor]] = {
        "batch": lambda x, g, b, mean, var: F.batch_norm(x, mean, var, g, b, training, eps=eps),
        "instance": lambda x, g, b: F.instance_norm(x, weight=g, bias=b, eps=eps),
        "group": lambda x, g, b: F.group_norm(x, groups, g, b, eps),
        "mvn": lambda x: F.layer_norm(x, mvn_shape, eps=eps),
        "layer": lambda x, g, b: F.layer_norm(x, width, g, b, eps),
        "rms": lambda x, g: F.rms_norm(x, width, g, eps),
    }
    layer, activation = layers[case.op], ACTIVATIONS[case.act]
    return layer if case.act == "none" else lambda *inputs: activation(layer(*inputs))


def prepare(problem: Problem, compiled: bool) -> PythonCall:
    case = problem.case
    tensors = wrap_tensors(problem)
    if case.op == "rms":  # Its kernel wants one type throughout.
        tensors["gamma"] = tensors["gamma"].to(tensors["x"].dtype)
    inputs = [tensors[name] for name in ("x", "gamma", "beta", "mean", "var") if name in tensors]
    outputs = [tensors[name] for name in ("output", "dgamma", "dbeta") if name in tensors]
    layer = layer_of(case, problem.eps)
    if compiled:
        torch.compiler.reset()
        layer = torch.compile(layer, fullgraph=True, dynamic=False)

    torch.set_grad_enabled(case.phase == "backward")
    if case.phase != "backward":
        outputs[0].copy_(layer(*inputs))
        return PythonCall(partial(layer, *inputs))
    leaves = [tensor.requires_grad_() for tensor in inputs[: len(outputs)]]
    run = partial(torch.autograd.grad, layer(*inputs), leaves, tensors["dy"], retain_graph=True)
    for output, gradient in zip(outputs, run(), strict=True):
        output.copy_(gradient)
    return PythonCall(run)
