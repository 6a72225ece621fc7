"""Batch norm whose statistics span the ranks of a torch.distributed group."""

import math
import sys
from typing import Any, Unpack

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.fx import Proxy

from .. import _native
from .._options import check_keywords
from .._passes import merge_moments, merge_sums
from . import _fallback, _operators, _passes, _private
from ._exchange import Terms, exchange, is_distributed
from ._modules import REPLACEMENTS, BatchNormOfAnyRank, count_batch, next_batch
from ._override import become, obstacle
from ._passes import Gradients, Op, Tensors, differentiable
from .functional import Fused


def _is_recording() -> bool:
    """Whether a graph is being made, which would have neither the exchange nor the passes."""
    if _private.is_known_to_trace():
        return True
    # Importing this takes a second, and whoever records with it has done so.
    proxy_tensor = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return proxy_tensor is not None and proxy_tensor.get_proxy_mode() is not None


def _measure(op: Op, tensors: Tensors, y: Tensor) -> tuple[Tensor, Terms]:
    """This rank's moments, once it is certain that the second pass will not be refused."""
    if not _passes.fit(tensors, None):
        found = ", ".join(f"{t.dtype} {list(t.shape)}" for t in tensors if t is not None)
        raise ValueError(
            "SyncBatchNorm needs plain floating-point CPU tensors, with one weight, bias and "
            f"statistic for each channel, a skip like the input and a bool mask, but got {found}"
        )
    moments = _passes.empty_moments(op, tensors.x)
    _passes.forward(op, tensors, y, given_moments=moments, check_only=True)
    _passes.forward(op, Tensors(tensors.x, mask=tensors.mask), None, moments)
    momentum = math.nan if tensors.running_mean is None else float(op["momentum"])
    return moments, Terms(False, len(moments), float(op["eps"]), momentum)


class _Synchronized(torch.autograd.Function):
    """The second pass of forward, and both of backward."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[Op, dist.ProcessGroup, Tensor, Tensor], *given: Any
    ) -> Tensor:
        tensors = Tensors._make(given)
        op, ctx.group, y, moments = call
        _passes.forward(op, tensors, y, given_moments=moments)
        _operators.save(ctx, op, tensors, moments)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        prepared: list[Any] = []

        # Even reading the saved tensors can fail on one rank alone, if one was changed in place.
        def measure() -> tuple[Tensor, Terms]:
            tensors, moments = _operators.restore(ctx)
            assert moments is not None
            gradients = _passes.empty_gradients(tensors, differentiable(ctx.needs_input_grad[1:]))
            inputs = (ctx.op, tensors, moments, dy.resolve_neg())
            prepared.extend([inputs, gradients])
            sums = moments.new_empty(len(moments), _native.SUMS_WIDTH)
            _passes.backward(*inputs, gradients._replace(dx=None, dskip=None), sums)
            return sums, Terms(True, len(sums), float(ctx.op["eps"]))

        # A rank that needs no dx still takes part, since another may need one.
        sums = exchange(measure, merge_sums, ctx.group)
        (op, tensors, moments, dy_resolved), found = prepared
        if found.dx is not None or found.dskip is not None:
            rest = Gradients(dx=found.dx, dskip=found.dskip)
            _passes.backward(op, tensors, moments, dy_resolved, rest, total_sums=sums)
        return None, *found.by_input()


class SyncBatchNorm(BatchNormOfAnyRank):
    """torch.nn.SyncBatchNorm, for CPU tensors too, with masks and fused activations.

    The gradients of weight and bias are this rank's share, as DistributedDataParallel expects. That
    class refuses any subclass of PyTorch's SyncBatchNorm on a CPU, so this is not one.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: dist.ProcessGroup | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.process_group = process_group
        if not bias:
            self.register_parameter("bias", None)

    @classmethod
    def convert_sync_batchnorm(
        cls, module: nn.Module, process_group: dist.ProcessGroup | None = None
    ) -> nn.Module:
        """Synchronizes every batch norm in `module`, in place, and returns it."""
        norms = {n: m for n, m in module.named_modules() if isinstance(m, _private.BatchNormBase)}
        # There is no report to tell of one that is left out.
        for name, norm in norms.items():
            if type(norm) is not SyncBatchNorm and (why := why_not_synchronized(norm)):
                raise TypeError(f"{name or 'the model'} cannot be synchronized: {why}")
        for norm in norms.values():
            become(norm, SyncBatchNorm, process_group=process_group)
        return module

    def _check_non_zero_input_channels(self, input: Tensor) -> None:
        if input.shape[1] == 0:
            raise ValueError("SyncBatchNorm needs at least one channel")

    def forward(self, input: Tensor, **fused: Unpack[Fused]) -> Tensor:
        if self.training and is_distributed() and not isinstance(input, Proxy):
            group = self.process_group or dist.group.WORLD
            if group is not None and dist.get_world_size(group) > 1:
                on_device = isinstance(input, Tensor) and not input.is_cpu
                run = self._on_device if on_device else self._synchronized
                if torch.compiler.is_compiling():
                    run = torch.compiler.disable(run)
                return run(group, input, **fused)
        return super().forward(input, **fused)

    def _synchronized(self, group: dist.ProcessGroup, x: Tensor, **fused: Unpack[Fused]) -> Tensor:
        if _is_recording():
            raise RuntimeError("SyncBatchNorm cannot be traced while it is training")
        mean, var, _, momentum = next_batch(self)
        op: Op = {"layer": "batch", "eps": self.eps, "momentum": momentum}
        op["activation"] = fused.get("activation")
        prepared: list[Any] = []

        # All that can fail on one rank alone happens inside the exchange, which tells the others.
        def measure() -> tuple[Tensor, Terms]:
            check_keywords(fused, Fused.__optional_keys__)
            if not isinstance(x, Tensor):
                raise TypeError(f"input must be a tensor, but is {type(x)}")
            self._check_input_dim(x)
            self._check_non_zero_input_channels(x)
            residual, skip, mask = fused.get("residual"), fused.get("skip"), fused.get("mask")
            total = x.resolve_neg() if residual is None else x + residual
            tensors = Tensors(total, self.weight, self.bias, None, None, mean, var, skip, mask)
            y = _passes.empty_output(op, total.detach())
            prepared.extend([y, tensors])
            return _measure(op, tensors, y)

        moments = exchange(measure, merge_moments, group)
        y, tensors = prepared
        count_batch(self)
        return _Synchronized.apply((op, group, y, moments), *tensors)  # type: ignore[no-any-return]

    def _on_device(self, group: dist.ProcessGroup, x: Tensor, **fused: Unpack[Fused]) -> Tensor:
        check_keywords(fused, Fused.__optional_keys__)
        if fused.get("mask") is not None:
            raise NotImplementedError(f"SyncBatchNorm takes a mask on the CPU, not on {x.device}")
        residual = fused.get("residual")
        z = nn.SyncBatchNorm.forward(self, x if residual is None else x + residual)  # type: ignore[arg-type]
        return _fallback.finish(z, fused.get("activation"), fused.get("skip"))


def why_not_synchronized(norm: nn.Module) -> str | None:
    """Why a batch norm cannot become a SyncBatchNorm, if it cannot."""
    kind = type(norm)
    if why := obstacle(norm):
        return why
    if kind is nn.SyncBatchNorm or kind in REPLACEMENTS or kind in REPLACEMENTS.values():
        return None
    return f"{kind.__name__} is a subclass, and only plain batch norms are synchronized"
