"""PyTorch's own samples, error inputs and gradient checks for its norm operators, on `enable`."""

import contextlib

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_support import form

import normkit
from normkit.torch import enable

LAYERS = ("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")
OPERATORS = [
    op
    for op in op_db
    if op.name.endswith((*LAYERS, "_batch_norm_legit")) and not op.variant_test_name
]
each_operator = pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)


def arguments_of(sample):
    """Copies, since batch norm writes to some."""
    return tree_map_only(
        torch.Tensor,
        lambda t: t.detach().clone().requires_grad_(t.requires_grad),
        ((sample.input, *sample.args), sample.kwargs),
    )


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def outcome(op, arguments):
    """Results, gradients, and the arguments as the call left them."""
    results = tensors_in(op(*arguments[0], **arguments[1]))
    y, inputs = results[0], tensors_in(arguments)
    dy = torch.arange(y.numel()).remainder(7).sub(2).div(4).view(y.shape).to(y.dtype)
    sources = [tensor for tensor in inputs if tensor.requires_grad]
    return [*results, *torch.autograd.grad(y, sources, dy, materialize_grads=True), *inputs]


def test_every_layer_has_samples():
    assert {op.name for op in OPERATORS} >= {f"nn.functional.{layer}" for layer in LAYERS}


@each_operator
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_samples(op, dtype):
    calls = normkit.call_count()
    samples = op.reference_inputs if dtype == torch.float32 else op.sample_inputs
    for sample in samples("cpu", dtype, requires_grad=True):
        theirs = outcome(op, arguments_of(sample))
        widened = tree_map_only(
            torch.Tensor,
            lambda t: t.detach().double().requires_grad_(t.requires_grad),
            arguments_of(sample),
        )
        exact = outcome(op, widened)
        with enable():
            ours = outcome(op, arguments_of(sample))
        assert list(map(form, ours)) == list(map(form, theirs)), sample
        # Some samples are ill-conditioned, so each result may also err as much as PyTorch's.
        for mine, other, right in zip(ours, theirs, exact, strict=True):
            errors = torch.stack([(other - right).abs(), right.abs() * torch.finfo(dtype).eps])
            scale = errors.nan_to_num(0, 0, 0).max().item() if right.numel() else 0
            atol = 2 * scale + (1e-10 if dtype == torch.float64 else 1e-5)
            assert_close(mine.double(), right, rtol=0, atol=atol, equal_nan=True)
    assert normkit.call_count() > calls


@pytest.mark.parametrize(
    "op", [op for op in OPERATORS if op.error_inputs_func], ids=lambda op: op.name
)
def test_error_inputs(op):
    for case in op.error_inputs("cpu"):
        messages = []
        for state in (contextlib.nullcontext, enable):
            args, kwargs = arguments_of(case.sample_input)
            with state(), pytest.raises(case.error_type, match=case.error_regex) as error:
                op(*args, **kwargs)
            messages.append(str(error.value))
        assert messages[0] == messages[1]


@each_operator
def test_gradient_checks(op):
    for sample in op.sample_inputs("cpu", torch.float64, requires_grad=True):
        arguments = arguments_of(sample)
        sources = [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]

        def function(*replacements, arguments=arguments):
            queue = iter(replacements)
            args, kwargs = tree_map_only(
                torch.Tensor, lambda t: next(queue) if t.requires_grad else t.clone(), arguments
            )
            return tensors_in(op(*args, **kwargs))[0]

        with enable():
            assert gradcheck(function, sources, fast_mode=True, check_forward_ad=True)
            # PyTorch's formula omits this one, with or without normkit.
            if not (op.name == "native_layer_norm" and sample.args[1] is None):
                assert gradgradcheck(function, sources, fast_mode=True)
