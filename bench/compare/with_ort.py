"""ONNX Runtime as a contender: a graph of one layer, run on bound buffers."""

from functools import partial
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx import ModelProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors  # type: ignore[import-untyped]

from .problem import LacksCaseError, Problem, PythonCall

DTYPES = {"f64": np.float64, "f32": np.float32, "f16": np.float16}
OPSET, IR_VERSION = 23, 11  # The first with RMSNormalization.


def start() -> str:
    onnxruntime.set_default_logger_severity(4)
    return str(onnxruntime.__version__)


def model_of(problem: Problem) -> ModelProto:
    case, dtype = problem.case, np.dtype(DTYPES[problem.case.dtype])
    training = case.op == "batch" and case.phase == "forward"
    eps = {"epsilon": problem.eps}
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
    outputs = ["y" if case.act == "none" else "t"] + ["new_mean", "new_var"] * training
    nodes = [helper.make_node(operator, ["x", *problem.per_channel], outputs, **attributes)]
    if case.act == "relu":
        nodes.append(helper.make_node("Relu", ["t"], ["y"]))
    if case.act == "silu":
        nodes.append(helper.make_node("Sigmoid", ["t"], ["gate"]))
        nodes.append(helper.make_node("Mul", ["t", "gate"], ["y"]))
    parameters = [
        numpy_helper.from_array(
            np.frombuffer(memory, DTYPES[problem.parameter_dtype]).astype(dtype), name
        )
        for name, memory in problem.per_channel.items()
    ]
    element = helper.np_dtype_to_tensor_dtype(dtype)
    x, y = (helper.make_tensor_value_info(name, element, case.extents) for name in "xy")
    graph = helper.make_graph(nodes, case.name, [x], [y], parameters)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )


def prepare(problem: Problem, threads: int) -> PythonCall:
    case = problem.case
    if case.phase == "backward" or case.layout == "nhwc" or case.dtype not in DTYPES:
        raise LacksCaseError
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = model_of(problem).SerializeToString()
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except errors.NotImplemented as error:
        raise LacksCaseError from error
    binding = session.io_binding()
    for bind, name, tensor in (binding.bind_input, "x", "x"), (binding.bind_output, "y", "output"):
        array = np.frombuffer(problem.data[tensor], DTYPES[case.dtype])
        bind(name, "cpu", 0, array.dtype, case.extents, array.ctypes.data)
    session.run_with_iobinding(binding)
    return PythonCall(partial(session.run_with_iobinding, binding))
