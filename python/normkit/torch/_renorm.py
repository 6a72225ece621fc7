"""Batch renormalization (Ioffe, 2017), as batch norm with a corrected weight and bias."""

from typing import NamedTuple, Unpack

import torch
from torch import Tensor
from torch.fx import Proxy

from .._moments import Moments
from .._options import check_keywords
from . import _passes, functional
from ._dispatch import is_plain_eager, record
from ._modules import BatchNormOfAnyRank, count_batch, next_batch
from ._passes import Op, Tensors
from .functional import Fused


class _Batch(NamedTuple):
    """Each channel's statistics."""

    size: Tensor
    mean: Tensor
    var: Tensor


def _batch_of(moments: Tensor) -> _Batch:
    read = Moments(moments.numpy())
    return _Batch._make(map(torch.from_numpy, (read.count, read.mean, read.var)))


def _measured_by_pytorch(x: Tensor, mask: Tensor | None) -> _Batch:
    x = x.detach().to(torch.promote_types(x.dtype, torch.float32))
    mask = (x.new_ones((), dtype=torch.bool) if mask is None else mask).expand_as(x)
    axes = [0, *range(2, x.dim())]
    count = mask.sum(axes, keepdim=True)
    mean = torch.where(mask, x, 0).sum(axes, keepdim=True) / count.clamp(min=1)
    squares = torch.where(mask, x - mean, 0).square().sum(axes, keepdim=True)
    return _Batch(count.flatten(), mean.flatten(), (squares / count.clamp(min=1)).flatten())


class BatchRenorm(BatchNormOfAnyRank):
    """Batch norm that, while training, corrects its result towards the running statistics.

    It takes (N, C, ...) inputs of any rank, has batch norm's `state_dict`, and is batch norm in
    eval mode. `r_max` and `d_max` limit the correction, and may be changed between steps.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.01,
        affine: bool = True,
        *,
        r_max: float = 3.0,
        d_max: float = 5.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, True, device, dtype)
        self.r_max, self.d_max = r_max, d_max
        self._check_settings()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, r_max={self.r_max}, d_max={self.d_max}"

    def _check_settings(self) -> None:
        if not (self.r_max >= 1 and self.d_max >= 0 and self.eps > 0):
            raise ValueError(
                "BatchRenorm needs r_max >= 1, d_max >= 0 and eps > 0, "
                f"but has {self.r_max}, {self.d_max} and {self.eps}"
            )

    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        if isinstance(input, Proxy) and (node := self._as_node(input, fused)) is not None:
            return node
        if not (self.training and self.track_running_stats):
            return super().forward(input, **fused)
        check_keywords(fused, Fused.__optional_keys__)
        self._check_settings()
        self._check_input_dim(input)
        if input.shape[1] != self.num_features:
            raise ValueError(f"input has {input.shape[1]} channels, not {self.num_features}")
        if (residual := fused.pop("residual", None)) is not None:
            input = input + residual
        return self._train_on(input, fused)

    def _train_on(self, x: Tensor, fused: Fused) -> Tensor:
        mean, var, _, momentum = next_batch(self)
        assert mean is not None and var is not None
        op: Op = {"layer": "batch", "eps": self.eps, "momentum": 0.0}
        op["activation"], mask = fused.get("activation"), fused.get("mask")
        tensors = Tensors(x, self.weight, self.bias, skip=fused.get("skip"), mask=mask)
        moments = None
        # A lone value in a channel goes the other way, where batch norm refuses it.
        if is_plain_eager() and _passes.fit(tensors, None) and x.numel() != self.num_features:
            moments = _passes.empty_moments(op, x)
            _passes.forward(op, Tensors(x, mask=mask), None, moments)
        batch = _measured_by_pytorch(x, mask) if moments is None else _batch_of(moments)

        mu, sigma = mean.to(batch.mean.dtype), (var.to(batch.mean.dtype) + self.eps).sqrt()
        offset, batch_sigma = batch.mean - mu, (batch.var + self.eps).sqrt()
        r = (batch_sigma / sigma).clamp(1 / self.r_max, self.r_max)
        d = (offset / sigma).clamp(-self.d_max, self.d_max)
        gamma, beta = (r, d) if self.weight is None else (self.weight * r, self.weight * d)
        beta = beta if self.bias is None else beta + self.bias
        gamma, beta = (p.to(torch.promote_types(x.dtype, torch.float32)) for p in (gamma, beta))

        if moments is None:
            y = functional.batch_norm(x, None, None, gamma, beta, True, 0.0, self.eps, **fused)
        else:
            tensors, y = tensors._replace(gamma=gamma, beta=beta), _passes.empty_output(op, x)
            _passes.forward(op, tensors, y, given_moments=moments)
            y = record(op, tensors, y, moments)

        # Last, so that a refused call changes nothing. The paper averages sigma, not its square.
        count_batch(self)
        new_var = sigma.lerp(batch_sigma, momentum).square() - self.eps
        mean.copy_(torch.where(batch.size > 0, mu + momentum * offset, mu))
        var.copy_(torch.where(batch.size > 0, new_var.clamp(min=0), var))
        return y
