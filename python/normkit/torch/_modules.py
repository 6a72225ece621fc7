"""PyTorch's normalization modules with only `forward` replaced.

They hold no state of their own, so checkpoints, and tools that rebuild a layer from its attributes,
treat them just as PyTorch's. What is to be fused is therefore said at each call.
"""

import sys
import warnings
from typing import Any, NamedTuple, Unpack

from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from . import functional
from ._dispatch import is_compiling
from ._kernels import is_reached_by_enable
from ._private import BatchNormBase, InstanceNormBase, has_hooks
from .functional import Fused, RowFused


class Converted(nn.Module):
    """What every norm that `convert` makes has in common."""

    _normkit_left_to_compiler = False

    def _is_left_to_compiler(self) -> bool:
        return self._normkit_left_to_compiler and is_compiling()

    def _uses_stored_statistics(self) -> bool:
        return not self.training and getattr(self, "running_mean", None) is not None


class Norm(Converted):
    # Whether `enable` does all that this class does for a call with nothing fused.
    _is_enable_enough = True

    def _steps_aside(self, input: object, fused: Fused) -> bool:
        """Whether the call is better served by `_as_pytorch`."""
        if is_dynamo_compiling():
            return not fused and self._is_left_to_compiler()
        if isinstance(input, Tensor):
            # PyTorch's operator records gradients more cheaply, but is otherwise the longer way.
            is_enough = is_grad_enabled() and self._is_enable_enough and not fused
            return is_enough and is_reached_by_enable(input)
        return isinstance(input, Proxy)

    def _as_node(self, input: Proxy, fused: Fused) -> Tensor | None:
        """FX keeps PyTorch's norms whole, so that the graph follows train() and eval()."""
        tracer: Any = input.tracer
        # The node repeats the whole call, so hooks or a subclass's code must not be traced too.
        is_ours = type(self).forward.__module__.startswith("normkit.")
        if is_ours and not has_hooks(self) and (path := tracer.path_of_module(self)):
            return tracer.create_proxy("call_module", path, (input,), fused)  # type: ignore[no-any-return]
        return None

    def _as_pytorch(self, input: Any, fused: Fused | Proxy) -> Tensor:
        if isinstance(fused, Proxy):
            # FX makes an input of a root's keywords. Without it, the graph refuses them.
            fused.node.graph.erase_node(fused.node)
            fused = {}
        if isinstance(input, Proxy) and (node := self._as_node(input, fused)) is not None:
            return node
        return super().forward(input, **fused)  # type: ignore[no-any-return]


class Statistics(NamedTuple):
    mean: Tensor | None
    var: Tensor | None
    measures: bool
    momentum: float


def next_batch(norm: BatchNormBase) -> Statistics:
    """How a batch norm treats the batch that `count_batch` is about to count."""
    momentum = norm.momentum
    if momentum is None:
        counter = _counter(norm)
        momentum = 0.0 if counter is None else 1 / (float(counter) + 1)
    if norm.training and not norm.track_running_stats:
        return Statistics(None, None, True, momentum)
    mean, var = norm.running_mean, norm.running_var
    return Statistics(mean, var, norm.training or (mean is None and var is None), momentum)


def count_batch(norm: BatchNormBase) -> None:
    """Call it before the layer: a checkpoint stops its second run once the last tensor is saved."""
    if (counter := _counter(norm)) is not None:
        counter.add_(1)


def _counter(norm: BatchNormBase) -> Tensor | None:
    return norm.num_batches_tracked if norm.training and norm.track_running_stats else None


class BatchNorm(Norm, BatchNormBase):
    _ranks: range

    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        if self._steps_aside(input, fused):
            return self._as_pytorch(input, fused)
        if input.dim() not in self._ranks:
            return super().forward(input)  # For its error.
        mean, var, measures, momentum = next_batch(self)
        count_batch(self)
        return functional.batch_norm(
            input, mean, var, self.weight, self.bias, measures, momentum, self.eps, **fused
        )


class BatchNormOfAnyRank(BatchNorm):
    _ranks = range(2, sys.maxsize)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")


class BatchNorm1d(BatchNorm, nn.BatchNorm1d):
    """torch.nn.BatchNorm1d, computed by normkit."""

    _ranks = range(2, 4)


class BatchNorm2d(BatchNorm, nn.BatchNorm2d):
    """torch.nn.BatchNorm2d, computed by normkit."""

    _ranks = range(4, 5)


class BatchNorm3d(BatchNorm, nn.BatchNorm3d):
    """torch.nn.BatchNorm3d, computed by normkit."""

    _ranks = range(5, 6)


class InstanceNorm(Norm, InstanceNormBase):
    _is_enable_enough = False  # PyTorch copies a channels-last input.
    _batched_rank: int

    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        if self._steps_aside(input, fused):
            return self._as_pytorch(input, fused)
        if input.dim() == self._batched_rank - 1:
            for name in ("residual", "skip", "mask"):
                if (tensor := fused.get(name)) is not None:
                    fused[name] = tensor[None]  # type: ignore[index]
            return self.forward(input[None], **fused).squeeze(0)
        if input.dim() != self._batched_rank:
            return super().forward(input)  # For its error.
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

    _batched_rank = 3


class InstanceNorm2d(InstanceNorm, nn.InstanceNorm2d):
    """torch.nn.InstanceNorm2d, computed by normkit."""

    _batched_rank = 4


class InstanceNorm3d(InstanceNorm, nn.InstanceNorm3d):
    """torch.nn.InstanceNorm3d, computed by normkit."""

    _batched_rank = 5


class GroupNorm(Norm, nn.GroupNorm):
    """torch.nn.GroupNorm, computed by normkit."""

    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        if self._steps_aside(input, fused):
            return self._as_pytorch(input, fused)
        return functional.group_norm(
            input, self.num_groups, self.weight, self.bias, self.eps, **fused
        )


class LayerNorm(Norm, nn.LayerNorm):
    """torch.nn.LayerNorm, computed by normkit."""

    def forward(self, input: Tensor, **fused: Unpack[RowFused]) -> Tensor:
        if self._steps_aside(input, fused):
            return self._as_pytorch(input, fused)
        return functional.layer_norm(
            input, self.normalized_shape, self.weight, self.bias, self.eps, **fused
        )


class RMSNorm(Norm, nn.RMSNorm):
    """torch.nn.RMSNorm, computed by normkit."""

    _is_enable_enough = False  # PyTorch bypasses its operator for mixed types or channels-last.

    def forward(self, x: Tensor, **fused: Unpack[RowFused]) -> Tensor:
        if self._steps_aside(x, fused):
            return self._as_pytorch(x, fused)
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps, **fused)


class LocalResponseNorm(Norm, nn.LocalResponseNorm):
    """torch.nn.LocalResponseNorm, computed by normkit. Nothing can be fused with it."""

    _is_enable_enough = False  # PyTorch has no operator for it.

    def forward(self, input: Tensor) -> Tensor:
        if self._steps_aside(input, {}):
            return self._as_pytorch(input, {})
        return functional.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


# From each of PyTorch's classes to normkit's.
REPLACEMENTS: dict[type, type[Norm]] = {
    nn.BatchNorm1d: BatchNorm1d,
    nn.BatchNorm2d: BatchNorm2d,
    nn.BatchNorm3d: BatchNorm3d,
    nn.InstanceNorm1d: InstanceNorm1d,
    nn.InstanceNorm2d: InstanceNorm2d,
    nn.InstanceNorm3d: InstanceNorm3d,
    nn.GroupNorm: GroupNorm,
    nn.LayerNorm: LayerNorm,
    nn.RMSNorm: RMSNorm,
    nn.LocalResponseNorm: LocalResponseNorm,
}
