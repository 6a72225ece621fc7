"""The RMS norms of Hugging Face's Llama and Gemma, and of the many models that copy their code."""

import importlib
import sys

import torch
from torch import Tensor, nn

from ._dispatch import normalize
from ._override import Override


def _rms_norm(x: Tensor, weight: Tensor, eps: float, gamma_plus_one: bool) -> Tensor:
    op = {
        "layer": "rms",
        "last_axes": 1,
        "eps": eps,
        "activation": None,
        "gamma_plus_one": gamma_plus_one,
    }
    return normalize(op, (x.shape[-1],), (x, weight, None, None, None, None, None, None, None))


class LlamaRMSNorm(Override):
    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight = self.weight
        if weight.dtype != hidden_states.dtype:  # Llama's result has the wider of the two types.
            wider = torch.promote_types(weight.dtype, hidden_states.dtype)
            weight, hidden_states = weight.to(wider), hidden_states.to(wider)
        return _rms_norm(hidden_states, weight, self.variance_epsilon, False)


class GemmaRMSNorm(Override):
    weight: Tensor
    eps: float

    def forward(self, x: Tensor) -> Tensor:
        return _rms_norm(x, self.weight, self.eps, True)


_FAMILIES = (("llama", LlamaRMSNorm, ["forward"]), ("gemma", GemmaRMSNorm, ["forward", "_norm"]))


def _instructions(kind: type, method: str) -> object:
    code = getattr(getattr(kind, method, None), "__code__", None)
    return code and (code.co_code, code.co_names, code.co_consts, code.co_argcount)


def override_for(module: nn.Module) -> type[Override] | None:
    """Goes by the class's bytecode: a name says nothing of where a model adds 1 or takes a mean."""
    weight = getattr(module, "weight", None)
    if "transformers" not in sys.modules or not isinstance(weight, Tensor) or weight.dim() != 1:
        return None
    for family, override, methods in _FAMILIES:
        source = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
        known = getattr(source, override.__name__)
        if all(_instructions(type(module), m) == _instructions(known, m) for m in methods):
            return override
    return None
