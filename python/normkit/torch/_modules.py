"""PyTorch's normalization modules with only `forward` replaced.

They hold no state of their own, so checkpoints, and tools that rebuild a layer from its attributes,
treat them just as PyTorch's. What is to be fused is therefore said at each call.
"""

import warnings
from typing import Unpack

from torch import Tensor, nn
from torch.nn.modules import batchnorm, instancenorm

from . import functional
from .functional import Fused


class BatchNorm(batchnorm._BatchNorm):
    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        self._check_input_dim(input)
        mean, var = self._statistics()
        measures = self.training or (mean is None and var is None)
        y = functional.batch_norm(
            input, mean, var, self.weight, self.bias, measures, self._momentum(), self.eps, **fused
        )
        self._count_batch()
        return y

    def _statistics(self) -> tuple[Tensor | None, Tensor | None]:
        if self.training and not self.track_running_stats:
            return None, None
        return self.running_mean, self.running_var

    def _counter(self) -> Tensor | None:
        return self.num_batches_tracked if self.training and self.track_running_stats else None

    def _momentum(self) -> float:
        if self.momentum is not None:
            return self.momentum
        counter = self._counter()
        return 0.0 if counter is None else 1 / (float(counter) + 1)

    def _count_batch(self) -> None:
        if (counter := self._counter()) is not None:
            counter.add_(1)


class BatchNorm1d(BatchNorm, nn.BatchNorm1d):
    """torch.nn.BatchNorm1d, computed by normkit."""


class BatchNorm2d(BatchNorm, nn.BatchNorm2d):
    """torch.nn.BatchNorm2d, computed by normkit."""


class BatchNorm3d(BatchNorm, nn.BatchNorm3d):
    """torch.nn.BatchNorm3d, computed by normkit."""


class InstanceNorm(instancenorm._InstanceNorm):
    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        self._check_input_dim(input)
        if input.dim() == self._get_no_batch_dim():
            for name in ("residual", "skip", "mask"):
                if (tensor := fused.get(name)) is not None:
                    fused[name] = tensor[None]  # type: ignore[index]
            return self.forward(input[None], **fused).squeeze(0)
        if input.shape[1] != self.num_features:
            complaint = f"input has {input.shape[1]} channels, not num_features={self.num_features}"
            if self.affine:
                raise ValueError(complaint)
            warnings.warn(complaint, stacklevel=2)
        return functional.instance_norm(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
            **fused,
        )


class InstanceNorm1d(InstanceNorm, nn.InstanceNorm1d):
    """torch.nn.InstanceNorm1d, computed by normkit."""


class InstanceNorm2d(InstanceNorm, nn.InstanceNorm2d):
    """torch.nn.InstanceNorm2d, computed by normkit."""


class InstanceNorm3d(InstanceNorm, nn.InstanceNorm3d):
    """torch.nn.InstanceNorm3d, computed by normkit."""


class GroupNorm(nn.GroupNorm):
    """torch.nn.GroupNorm, computed by normkit."""

    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        return functional.group_norm(
            input, self.num_groups, self.weight, self.bias, self.eps, **fused
        )


class LayerNorm(nn.LayerNorm):
    """torch.nn.LayerNorm, computed by normkit."""

    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        return functional.layer_norm(
            input, self.normalized_shape, self.weight, self.bias, self.eps, **fused
        )


class RMSNorm(nn.RMSNorm):
    """torch.nn.RMSNorm, computed by normkit."""

    def forward(self, x: Tensor, **fused: Unpack[Fused]) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps, **fused)
