"""Every node test that onnx ships for its normalization operators, except the L1 cases."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test.case import node as node_cases

import normkit


def batch_normalization(x, gamma, beta, mean, var, epsilon=1e-5, momentum=0.9, training_mode=0):
    mean, var = mean.copy(), var.copy()
    y = normkit.batch_norm(
        x,
        mean,
        var,
        gamma,
        beta,
        training=bool(training_mode),
        momentum=1 - momentum,
        eps=epsilon,
        biased_running_var=True,
    )
    return [y, mean, var] if training_mode else [y]


def layer_normalization(x, gamma, beta=None, axis=-1, epsilon=1e-5):
    axes = range(axis % x.ndim, x.ndim)
    mean, rstd = np.empty((2, *x.shape[: axes[0]], *[1] * len(axes)), np.float32)
    y = normkit.layer_norm(x, gamma, beta, axes=axes, eps=epsilon, saved_mean=mean, saved_rstd=rstd)
    return [y, mean, rstd]


OPERATORS = {
    "BatchNormalization": batch_normalization,
    "InstanceNormalization": lambda x, gamma, beta, epsilon=1e-5: [
        normkit.instance_norm(x, gamma, beta, eps=epsilon)
    ],
    "LayerNormalization": layer_normalization,
    "GroupNormalization": lambda x, gamma, beta, num_groups, epsilon=1e-5: [
        normkit.group_norm(x, num_groups, gamma, beta, eps=epsilon)
    ],
    "RMSNormalization": lambda x, gamma, axis=-1, epsilon=1e-5: [
        normkit.rms_norm(x, gamma, axes=range(axis % x.ndim, x.ndim), eps=epsilon)
    ],
    "LRN": lambda x, size, alpha=1e-4, beta=0.75, bias=1.0: [
        normkit.local_response_norm(x, size, alpha, beta, bias, extra_after=True)
    ],
    "LpNormalization": lambda x, axis=-1, p=2: [normkit.l2_norm(x, axes=axis, eps=0)],
    "MeanVarianceNormalization": lambda x, axes=(0, 2, 3), epsilon=1e-9: [
        normkit.normalize(x, axes, eps=epsilon, eps_mode="outside")
    ],
}


def shipped_cases():
    """Importing a module of cases makes them. Those for all operators would take a minute."""
    folder = Path(node_cases.__file__).parent
    for path in [*sorted(folder.glob("*norm*.py")), folder / "lrn.py"]:
        importlib.import_module(f"{node_cases.__name__}.{path.stem}")
    return [
        case
        for case in node_cases._NodeTestCases
        if [node.op_type for node in case.model.graph.node] in [[name] for name in OPERATORS]
        and helper.make_attribute("p", 1) not in case.model.graph.node[0].attribute
    ]


CASES = shipped_cases()


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    (node,) = case.model.graph.node
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    for inputs, outputs in case.data_sets:
        results = OPERATORS[node.op_type](*inputs, **attributes)
        for result, expected in zip(results, outputs, strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(result, expected, rtol=case.rtol, atol=case.atol)
