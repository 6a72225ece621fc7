"""Local response normalization: in C for plain CPU tensors, and otherwise PyTorch's own."""

from contextlib import suppress
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from . import _passes
from ._dispatch import is_plain_eager
from ._private import is_batched_by_autograd

# size, alpha, beta and k.
_Settings: TypeAlias = tuple[int, float, float, float]


def _is_plain(x: Tensor) -> bool:
    return is_plain_eager() and _passes.fit(_passes.Tensors(x), None)


class _LocalResponseNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, settings: _Settings) -> Tensor:
        ctx.settings = settings
        ctx.save_for_backward(x)
        return _passes.lrn(settings, x)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        records = torch.is_grad_enabled()
        if not records and _is_plain(x) and _is_plain(dy) and not is_batched_by_autograd(dy):
            return _passes.lrn(ctx.settings, x, dy), None
        with torch.enable_grad():
            x = x.view_as(x)  # Or x's hooks would run twice.
            y = functional.local_response_norm(x.contiguous(), *ctx.settings)
        return torch.autograd.grad(y, x, dy, create_graph=records)[0], None


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """As PyTorch's, which answers whatever the library refuses, such as a window of over 512."""
    settings = (size, alpha, beta, k)
    if (
        _is_plain(input)
        and input.dim() >= 3
        and input.numel() > 0
        and all(isinstance(setting, int | float) for setting in settings)
        # Autocast widens PyTorch's result.
        and not (input.element_size() == 2 and torch.is_autocast_enabled("cpu"))
    ):
        with suppress(ValueError):
            if input.requires_grad:
                return _LocalResponseNorm.apply(input, settings)  # type: ignore[no-any-return]
            return _passes.lrn(settings, input)
    return functional.local_response_norm(input, *settings)
