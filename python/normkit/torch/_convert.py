"""Converts a whole model in place, and back.

Only each module's class changes. The objects stay, and with them parameters, sharing, hooks and
whatever an optimizer or the caller holds.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from torch import nn
from torch.distributed import ProcessGroup

from . import _fusion, _handwritten
from ._handwritten import Probed, Registered
from ._modules import REPLACEMENTS, Converted
from ._override import Override, become, change_back, derive, has_changed, is_derived, obstacle
from ._private import BatchNormBase, InstanceNormBase, children_of
from ._probe import probe
from ._recipes import Recipe
from ._sync import SyncBatchNorm, why_not_synchronized


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `convert` did. Each dict is keyed by a module's name in the model."""

    changed: dict[str, str] = field(default_factory=dict)
    """The class that each converted norm had."""
    fused: dict[str, str] = field(default_factory=dict)
    """The activation that each fused norm also computes."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each other norm was left alone."""

    def _class_of(self, name: str) -> str:
        """Kept outside the fields, so that reports compare and unpickle as version 0.1.0's did."""
        classes: dict[str, str] = vars(self).get("_classes", {})
        return classes.get(name, "norm")

    def __str__(self) -> str:
        groups = defaultdict(list)
        for name, why in self.skipped.items():
            groups[self._class_of(name), why].append(name or "the model")
        lines = [
            f"{len(self.changed)} changed, {len(self.fused)} fused, {len(self.skipped)} skipped"
        ]
        for (kind, why), (first, *others) in sorted(groups.items()):
            more = f" and {len(others)} more" if others else ""
            lines.append(f"  {kind} ({first}{more}): {why}")
        return "\n".join(lines)


class _Change(NamedTuple):
    kind: type[nn.Module]
    attributes: dict[str, object]


def _seems_a_norm(module: nn.Module) -> bool:
    return (
        isinstance(module, (*REPLACEMENTS, BatchNormBase, InstanceNormBase, Converted))
        or type(module) in _handwritten.forwards
        or ("Norm" in type(module).__name__ and not children_of(module))
    )


def _is_pytorchs(thing: object) -> bool:
    """False for a function that has been wrapped or replaced."""
    return thing.__module__.startswith("torch.") and not hasattr(thing, "__wrapped__")


@dataclass
class _Chooser:
    fuse: bool
    sync: bool
    process_group: ProcessGroup | None
    leave_to_compiler: bool
    findings: dict[Hashable, Recipe | str | None] = field(default_factory=dict)

    def choose(self, module: nn.Module) -> _Change | str | None:
        """What the module should become, why it stays as it is, or None if it is no norm."""
        kind = type(module)
        if why := obstacle(module):
            return why if _seems_a_norm(module) else None
        if self.sync and isinstance(module, BatchNormBase) and kind is not SyncBatchNorm:
            group = self.process_group or getattr(module, "process_group", None)
            return why_not_synchronized(module) or _Change(SyncBatchNorm, {"process_group": group})
        if isinstance(module, Converted):
            can_be_left = has_changed(module) or kind in _fusion.NORMS
            if self.leave_to_compiler and can_be_left and not module._normkit_left_to_compiler:
                return _Change(kind, {})
            return "it already runs on normkit"
        if kind in _handwritten.forwards:
            return _Change(derive(Registered, kind), {})
        if isinstance(module, nn.SyncBatchNorm):
            return why_not_synchronized(module) or "it is converted only with sync_batch_norm=True"
        if kind in REPLACEMENTS:
            is_intact = _is_pytorchs(kind.forward)
            return _Change(REPLACEMENTS[kind], {}) if is_intact else "its forward has been patched"
        is_foreign = not (_is_pytorchs(kind) or isinstance(module, Override))
        found = probe(module, kind, self.findings) if is_foreign else None
        if isinstance(found, Recipe):
            attributes = {"_normkit_recipe": found, "_normkit_fuses": self.fuse}
            return _Change(derive(Probed, kind), attributes)
        if found is None and _seems_a_norm(module):
            return f"{kind.__name__} is not a layer that normkit knows"
        return found


def _fuse(parent: nn.Module) -> list[tuple[str, str]]:
    """Makes a Sequential fuse what it safely can, and names each such norm and its activation."""
    kind = type(parent)
    if not isinstance(parent, nn.Sequential) or kind.forward is not nn.Sequential.forward:
        return []
    children = children_of(parent)
    pairs = [(a, b) for a, b in pairwise(children) if _fusion.fusible(children[a], children[b])]
    if not pairs or obstacle(parent):
        return []
    become(parent, derive(_fusion.FusingSequential, kind))
    return pairs


def convert(
    model: nn.Module,
    *,
    fuse: bool = True,
    sync_batch_norm: bool = False,
    process_group: ProcessGroup | None = None,
    select: Callable[[str, nn.Module], bool] | None = None,
    leave_to_compiler: bool = False,
) -> Report:
    """Makes the model's normalization layers run on normkit, in place.

    With `fuse`, a norm also computes the activation that follows it wherever nothing can see the
    value between them. With `sync_batch_norm`, batch norms become SyncBatchNorm over
    `process_group`: by default the group that one already has, or else every rank.

    `select(name, module)` says whether a module may be probed and converted. With
    `leave_to_compiler`, torch.compile sees the norms' original code and generates its own kernels.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but is {type(model)}")
    if process_group is not None and not sync_batch_norm:
        raise ValueError("process_group is given, but sync_batch_norm is not")
    if select is not None and not callable(select):
        raise TypeError(f"select must be a function of a name and a module, but is {select!r}")
    bypassed: dict[nn.Module, str] = {
        norm: "TransformerEncoderLayer's fast path never calls its norms; enable() reaches them"
        for layer in model.modules()
        if isinstance(layer, nn.TransformerEncoderLayer)
        for norm in (layer.norm1, layer.norm2)
    }
    chooser = _Chooser(fuse, sync_batch_norm, process_group, leave_to_compiler)
    modules = dict(model.named_modules())

    def choose(name: str, module: nn.Module) -> _Change | str | None:
        if select is not None and not select(name, module):
            return "it was not selected" if _seems_a_norm(module) else None
        return bypassed.get(module) or chooser.choose(module)

    # All is decided first, so that an error in `select` leaves the model as it was.
    choices = {name: choose(name, module) for name, module in modules.items()}
    common = {"_normkit_left_to_compiler": True} if leave_to_compiler else {}
    report = Report()
    classes = vars(report)["_classes"] = {}
    for name, module in modules.items():
        choice = choices[name]
        if isinstance(choice, str):
            report.skipped[name], classes[name] = choice, type(module).__name__
        elif choice is not None:
            report.changed[name] = type(module).__name__
            become(module, choice.kind, **choice.attributes, **common)
    for name, module in modules.items() if fuse else ():
        prefix = f"{name}." if name else ""
        report.fused.update({prefix + norm: prefix + after for norm, after in _fuse(module)})
        if name in report.changed and (child := _handwritten.fused_child(module)):
            report.fused[name] = prefix + child
    return report


def revert(model: nn.Module) -> None:
    """Undoes `convert`, in place, keeping whatever has been learned since."""
    changed = {name: module for name, module in model.named_modules() if has_changed(module)}
    for name, module in changed.items():
        kind = type(module)
        if not (kind in _fusion.NORMS or is_derived(kind)):
            raise TypeError(
                f"{name or 'the model'} has become a {kind.__name__} since convert; undo that first"
            )
    for module in changed.values():
        change_back(module)
