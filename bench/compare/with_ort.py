"""ONNX Runtime as a contender: a graph of one layer, run on bound buffers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors  # type: ignore[import-untyped]

from .problem import LacksCaseError, Problem, PythonCall, Tensor

DTYPES = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "s8": np.int8, "u8": np.uint8}
OPSET, IR_VERSION = 23, 11  # The first with RMSNormalization.
CONTRIB = "com.microsoft"
PARAMETERS = ("gamma", "beta", "mean", "var")

Arrays = dict[str, NDArray[Any]]


def start() -> str:
    onnxruntime.set_default_logger_severity(4)
    return str(onnxruntime.__version__)


def memory_order(tensor: Tensor) -> list[int]:
    """Axes from the outermost in. Strides alone cannot place those of extent 1."""
    axes = list(range(len(tensor.shape)))
    by_stride = iter(
        sorted((a for a in axes if tensor.shape[a] > 1), key=lambda a: -tensor.strides[a])
    )
    return [next(by_stride) if tensor.shape[axis] > 1 else axis for axis in axes]


def array_of(tensor: Tensor) -> NDArray[Any]:
    """With its axes in the order of memory, since ONNX has no strides."""
    shape = [tensor.shape[axis] for axis in memory_order(tensor)]
    return np.frombuffer(tensor.memory, DTYPES[tensor.dtype]).reshape(shape)


def arrays_of(problem: Problem, *names: str) -> Arrays:
    return {name: array_of(problem.tensors[name]) for name in names if name in problem.tensors}


class Graph:
    """A chain of nodes, each of which takes the last one's result."""

    def __init__(self, order: list[int]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.last, self.order = "x", order

    def add(self, operator: str, *inputs: str, also: Sequence[str] = (), **attributes: Any) -> None:
        result = f"t{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(operator, [self.last, *inputs], [result, *also], **attributes)
        )
        self.last = result

    def reorder(self, order: list[int]) -> None:
        if order != self.order:
            self.add("Transpose", perm=[self.order.index(axis) for axis in order])
            self.order = order


def add_norm(graph: Graph, problem: Problem) -> None:
    case, eps = problem.case, {"epsilon": problem.eps}
    parameters = [name for name in PARAMETERS if name in problem.tensors]
    if "residual" in problem.tensors:
        operator = {"layer": "SkipLayerNormalization", "rms": "SkipSimplifiedLayerNormalization"}[
            case.op
        ]
        graph.add(operator, "residual", *parameters, also=["", "", "sum"], domain=CONTRIB, **eps)
        return
    training = case.op == "batch" and case.phase == "forward"
    operators: dict[str, tuple[str, dict[str, Any]]] = {
        "batch": ("BatchNormalization", {**eps, "training_mode": int(training)}),
        "instance": ("InstanceNormalization", eps),
        "group": ("GroupNormalization", {**eps, "num_groups": int(case.groups)}),
        "mvn": (
            "MeanVarianceNormalization",
            {"axes": range(len(case.extents))[case.first_mvn_axis :]},
        ),
        "layer": ("LayerNormalization", eps),
        "rms": ("RMSNormalization", eps),
    }
    operator, attributes = operators[case.op]
    graph.add(operator, *parameters, also=["new_mean", "new_var"] * training, **attributes)


def graph_of(problem: Problem) -> Graph:
    case, x = problem.case, problem.tensors["x"]
    graph = Graph(memory_order(x))
    real = np.float32 if case.is_quantized else DTYPES[case.dtype]
    for name in problem.tensors.keys() & PARAMETERS:
        graph.constants[name] = array_of(problem.tensors[name]).astype(real)
    if "plus_one" in case.option_set:
        graph.constants["gamma"] += 1
    if case.is_quantized:
        graph.constants["scale"] = np.array(x.scale, np.float32)
        graph.constants["zero_point"] = np.array(x.zero_point, DTYPES[case.dtype])
        graph.add("DequantizeLinear", "scale", "zero_point")
    space = range(2, len(case.extents))
    graph.reorder([0, *space, 1] if case.op in ("layer", "rms") else [0, 1, *space])
    add_norm(graph, problem)
    if case.act == "relu":
        graph.add("Relu")
    if case.act == "silu":
        value = graph.last
        graph.add("Sigmoid")
        graph.add("Mul", value)
    graph.reorder(memory_order(problem.tensors["output"]))
    if case.is_quantized:
        graph.add("QuantizeLinear", "scale", "zero_point")
    graph.nodes[-1].output[0] = "output"
    return graph


def model_of(problem: Problem, inputs: Arrays, outputs: Arrays) -> ModelProto:
    graph = graph_of(problem)
    ends = (
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]
        for arrays in (inputs, outputs)
    )
    constants = [numpy_helper.from_array(array, name) for name, array in graph.constants.items()]
    return helper.make_model(
        helper.make_graph(graph.nodes, problem.case.name, next(ends), next(ends), constants),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(CONTRIB, 1)],
        ir_version=IR_VERSION,
    )


def has_layer(problem: Problem) -> bool:
    case, tensors = problem.case, problem.tensors
    if case.phase == "backward" or case.dtype not in DTYPES or "mask" in tensors:
        return False
    if "residual" in tensors:
        is_matrix = memory_order(tensors["x"]) == [0, 1]
        return case.op in ("layer", "rms") and is_matrix and case.dtype != "f64"
    return case.layout == "nchw" or case.op in ("layer", "rms")


def prepare(problem: Problem, threads: int) -> PythonCall:
    if not has_layer(problem):
        raise LacksCaseError
    inputs, outputs = arrays_of(problem, "x", "residual"), arrays_of(problem, "output", "sum")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = model_of(problem, inputs, outputs).SerializeToString()
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except errors.NotImplemented as error:
        raise LacksCaseError from error
    binding = session.io_binding()
    for bind, arrays in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    session.run_with_iobinding(binding)
    return PythonCall(partial(session.run_with_iobinding, binding))
