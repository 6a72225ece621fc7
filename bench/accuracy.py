"""Plots the error of y against the data's offset, for normkit and its peers, and prints a table."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import scipy.stats  # type: ignore[import-untyped]
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch.nn import functional

import normkit

Array = NDArray[np.float32]
Errors = dict[str, list[float]]

EPS = 1e-5
THREADS = 2
OFFSETS = np.logspace(0, 6, 13)
TABULATED = [0, 6, 12]
COLORS = {"normkit": "black", "PyTorch": "#d55e00", "ONNX Runtime": "#009e73", "SciPy": "#0072b2"}


@dataclass
class Case:
    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    eps: float
    contenders: dict[str, Callable[[Array], Array]]


def onnx_layer_norm(x: Array) -> Array:
    node = helper.make_node("LayerNormalization", ["x", "one", "zero"], ["y"], epsilon=EPS)
    return run_onnx(node, x)


def onnx_batch_norm(x: Array) -> Array:
    inputs, outputs = ["x", "one", "zero", "mean", "var"], ["y", "new_mean", "new_var"]
    node = helper.make_node("BatchNormalization", inputs, outputs, epsilon=EPS, training_mode=1)
    return run_onnx(node, x)


def run_onnx(node: NodeProto, x: Array) -> Array:
    """The node's inputs after x are vectors along axis 1."""
    values = {"one": 1, "zero": 0, "mean": 0, "var": 1}
    vectors = [
        numpy_helper.from_array(np.full(x.shape[1], values[name], np.float32), name)
        for name in node.input[1:]
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in "xy"]
    graph = helper.make_graph([node], node.op_type, ends[0], ends[1], vectors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return np.asarray(session.run(["y"], {"x": x})[0])


def torch_layer_norm(x: Array) -> Array:
    return functional.layer_norm(torch.from_numpy(x), x.shape[-1:], eps=EPS).numpy()


def torch_batch_norm(x: Array) -> Array:
    return functional.batch_norm(torch.from_numpy(x), None, None, training=True, eps=EPS).numpy()


def normkit_batch_norm(x: Array) -> Array:
    return normkit.batch_norm(x, None, None, training=True, eps=EPS)


def on_nhwc(layer: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: layer(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)


CASES = [
    Case(
        "layer norm, 64x4096",
        (64, 4096),
        (1,),
        EPS,
        {
            "normkit": partial(normkit.layer_norm, eps=EPS),
            "PyTorch": torch_layer_norm,
            "ONNX Runtime": onnx_layer_norm,
        },
    ),
    Case(
        "batch norm, 8x32x56x56",
        (8, 32, 56, 56),
        (0, 2, 3),
        EPS,
        {
            "normkit": normkit_batch_norm,
            "PyTorch": torch_batch_norm,
            "ONNX Runtime": onnx_batch_norm,
        },
    ),
    Case(
        "the same, channels-last",
        (8, 56, 56, 32),
        (0, 1, 2),
        EPS,
        {"normkit": on_nhwc(normkit_batch_norm), "PyTorch": on_nhwc(torch_batch_norm)},
    ),
    Case(
        "z-scores of columns, 100000x8",
        (100_000, 8),
        (0,),
        0,
        {"normkit": normkit.zscore, "SciPy": scipy.stats.zscore},
    ),
]


def measure(case: Case) -> Errors:
    """The exact y is that of x as stored, so the rounding of x counts against nobody."""
    noise = np.random.default_rng(0).normal(size=case.shape)
    errors: Errors = {name: [] for name in case.contenders}
    for offset in OFFSETS:
        x = (noise + offset).astype(np.float32)
        # f64 holds this difference exactly, and what is left has no offset to cancel.
        centred = x.astype(np.float64) - np.float32(offset)
        centred -= centred.mean(case.axes, keepdims=True)
        exact = centred / np.sqrt(centred.var(case.axes, keepdims=True) + case.eps)
        for name, layer in case.contenders.items():
            errors[name].append(float(np.abs(layer(x) - exact).max()))
    return errors


def print_table(results: list[Errors]) -> None:
    print("| layer | library |", *(f"offset {OFFSETS[i]:,.0f} |" for i in TABULATED))
    print("|---|---|" + "--:|" * len(TABULATED))
    for case, errors in zip(CASES, results, strict=True):
        for name, curve in errors.items():
            print(f"| {case.name} | {name} |", *(f"{curve[i]:.1e} |" for i in TABULATED))


def draw(results: list[Errors], path: Path) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = figure.subplots(1, len(CASES), sharey=True)
    for panel, case, errors in zip(panels, CASES, results, strict=True):
        for name, curve in errors.items():
            panel.loglog(OFFSETS, curve, ".-", color=COLORS[name], label=name)
        panel.set_title(case.name, fontsize=10)
        panel.set_xlabel("offset, in standard deviations")
        panel.grid(color="#e8e8e8")
        panel.legend(loc="upper left", fontsize=8, frameon=False)
    panels[0].set_ylabel("largest error in y")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", type=Path, help="the image to write")
    path = parser.parse_args().plot
    torch.set_num_threads(THREADS)
    print(
        f"{normkit.isa()}, PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__},",
        f"SciPy {scipy.__version__}\n",
    )
    results = [measure(case) for case in CASES]
    print_table(results)
    draw(results, path)


if __name__ == "__main__":
    main()
