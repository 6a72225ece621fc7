"""Converts a whole model in place, and back.

Only each module's class changes. The objects stay, and with them parameters, sharing, hooks and
whatever an optimizer or the caller holds.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from torch import nn
from torch.distributed import ProcessGroup

from . import _blocks, _fusion, _huggingface
from ._override import Override, derive, is_derived
from ._sync import SyncBatchNorm

# From each of PyTorch's classes to normkit's.
_REPLACEMENTS: dict[type, type[nn.Module]] = {getattr(nn, c.__name__): c for c in _fusion.NORMS}
_BATCH_NORMS = {
    kind
    for original in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    for kind in (original, _REPLACEMENTS[original])
} | {nn.SyncBatchNorm}


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `convert` did. Each dict is keyed by a module's name in the model."""

    changed: dict[str, str] = field(default_factory=dict)
    """The class that each converted norm had."""
    fused: dict[str, str] = field(default_factory=dict)
    """The activation that each fused norm also computes."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each other norm was left alone."""

    def __str__(self) -> str:
        counts = (
            f"{len(self.changed)} changed, {len(self.fused)} fused, {len(self.skipped)} skipped"
        )
        reasons = (f"  {name or '(the model)'}: {why}" for name, why in self.skipped.items())
        return "\n".join([counts, *reasons])


def _become(module: nn.Module, kind: type[nn.Module], **attributes: object) -> None:
    """Changes the class, and notes what `revert` must restore and remove."""
    original, added = module.__dict__.get("_normkit_undo", (type(module), ()))
    added += tuple(name for name in attributes if name not in module.__dict__)
    module.__dict__.update(attributes, _normkit_undo=(original, added))
    module.__class__ = kind


def _is_norm(module: nn.Module) -> bool:
    named_so = "Norm" in type(module).__name__ and not any(True for _ in module.children())
    return named_so or isinstance(module, (*_REPLACEMENTS, nn.modules.batchnorm._NormBase))


def _replacement(module: nn.Module, sync: bool) -> type[nn.Module] | str:
    """The class that a norm should have, or why it keeps its own."""
    kind = type(module)
    if "forward" in module.__dict__:
        return "its forward has been replaced on the instance"
    if sync and kind in _BATCH_NORMS:
        return SyncBatchNorm
    if kind is nn.SyncBatchNorm:
        return "it is converted only with sync_batch_norm=True"
    if kind in _fusion.NORMS or isinstance(module, Override):
        return "it already runs on normkit"
    if kind in _REPLACEMENTS:
        return _REPLACEMENTS[kind]
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy; run the model once, then convert it"
    if isinstance(module, tuple(_REPLACEMENTS)):
        return f"{kind.__name__} is a subclass, which may compute something else"
    if override := _huggingface.override_for(module):
        return derive(override, kind)
    return f"{kind.__name__} is not a layer that normkit knows"


def _fuse(parent: nn.Module) -> list[tuple[str, str]]:
    """Makes `parent` fuse what it safely can, and names each such norm and its activation."""
    kind = type(parent)
    if isinstance(parent, Override) or "forward" in parent.__dict__:
        return []
    if isinstance(parent, nn.Sequential) and kind.forward is nn.Sequential.forward:
        children: dict[str, Any] = parent._modules
        pairs = [
            (a, b) for a, b in pairwise(children) if _fusion.can_fuse(children[a], children[b])
        ]
        if pairs:
            _become(parent, derive(_fusion.FusingSequential, kind))
        return pairs
    if (plan := _blocks.plan_for(parent)) is None:
        return []
    _become(parent, derive(_blocks.FusingBlock, kind), _normkit_plan=plan)
    return [(step.child, step.activation) for step in plan.steps if step.child and step.activation]


def convert(
    model: nn.Module,
    *,
    fuse: bool = True,
    sync_batch_norm: bool = False,
    process_group: ProcessGroup | None = None,
) -> Report:
    """Makes the model's normalization layers run on normkit, in place.

    With `fuse`, a norm also computes the activation that follows it wherever nothing can see the
    value between them. With `sync_batch_norm`, batch norms become SyncBatchNorm over
    `process_group`: by default the group that one already has, or else every rank.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but is {type(model)}")
    if process_group is not None and not sync_batch_norm:
        raise ValueError("process_group is given, but sync_batch_norm is not")
    bypassed = {
        norm: "TransformerEncoderLayer's fast path never calls its norms"
        for layer in model.modules()
        if isinstance(layer, nn.TransformerEncoderLayer)
        for norm in (layer.norm1, layer.norm2)
    }
    report = Report()
    for name, module in model.named_modules():
        if not _is_norm(module):
            continue
        replacement = bypassed.get(module) or _replacement(module, sync_batch_norm)
        if isinstance(replacement, str):
            report.skipped[name] = replacement
            continue
        report.changed[name] = type(module).__name__
        if replacement is SyncBatchNorm:
            group = process_group or getattr(module, "process_group", None)
            _become(module, replacement, process_group=group)
        else:
            _become(module, replacement)
    for name, module in model.named_modules() if fuse else ():
        prefix = f"{name}." if name else ""
        report.fused.update({prefix + norm: prefix + after for norm, after in _fuse(module)})
    return report


def synchronize(model: nn.Module, process_group: ProcessGroup | None) -> nn.Module:
    """Converts only the batch norms. With no report to tell of one left out, that is an error."""
    norms = {
        n: m for n, m in model.named_modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)
    }
    for name, norm in norms.items():
        if type(norm) is not SyncBatchNorm and isinstance(why := _replacement(norm, True), str):
            raise TypeError(f"{name or 'the model'} cannot be synchronized: {why}")
    for norm in norms.values():
        _become(norm, SyncBatchNorm, process_group=process_group)
    return model


def revert(model: nn.Module) -> None:
    """Undoes `convert`, in place, keeping whatever has been learned since."""
    for name, module in model.named_modules():
        kind = type(module)
        is_ours = kind in _fusion.NORMS or is_derived(kind)
        if "_normkit_undo" in module.__dict__ and not is_ours:
            raise TypeError(
                f"{name or 'the model'} has become a {kind.__name__} since convert; undo that first"
            )
    for module in model.modules():
        if undo := module.__dict__.pop("_normkit_undo", None):
            module.__class__, added = undo
            for name in added:
                del module.__dict__[name]
