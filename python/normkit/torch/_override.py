"""Changes a module's class in place, keeping all else, and changes it back.

Pickles name `_new` and the subclasses of Override, so none of them may move.
"""

import functools
from typing import Any, SupportsIndex

from torch import nn

_derived: dict[tuple[type, type], type[nn.Module]] = {}


class Override(nn.Module):
    """The first base of a class made by `derive`. `super().forward` is the original's."""

    _normkit_original: type[nn.Module]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return super().forward(*args, **kwargs)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # A derived class cannot be imported by name, so pickle records its two bases.
        return _new, type(self).__bases__, self.__getstate__()


def derive(override: type[Override], original: type[nn.Module]) -> type[nn.Module]:
    """A class that normkit does not own, with another `forward`.

    The name stays, since libraries look modules up by it to initialize or to shard them. So does
    the signature, by which exporters name the inputs.
    """
    bases = (override, original)
    if bases not in _derived:
        overriding = override.forward

        @functools.wraps(original.forward)
        def forward(self: Override, /, *args: Any, **kwargs: Any) -> Any:
            return overriding(self, *args, **kwargs)

        members = {"__module__": __package__, "forward": forward, "_normkit_original": original}
        _derived[bases] = type(original.__name__, bases, members)
    return _derived[bases]


def is_derived(kind: type) -> bool:
    return kind in _derived.values()


def _new(override: type[Override], original: type[nn.Module]) -> nn.Module:
    return object.__new__(derive(override, original))


def obstacle(module: nn.Module) -> str | None:
    """Why the module's class cannot be changed, if it cannot."""
    if "forward" in module.__dict__:
        return "its forward has been replaced on the instance"
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy; run the model once, then convert it"
    return None


def become(module: nn.Module, kind: type[nn.Module], **attributes: object) -> None:
    """Changes the class, and notes what `change_back` must restore and remove."""
    original, added = module.__dict__.get("_normkit_undo", (type(module), ()))
    added += tuple(name for name in attributes if name not in module.__dict__)
    module.__dict__.update(attributes, _normkit_undo=(original, added))
    module.__class__ = kind


def has_changed(module: nn.Module) -> bool:
    return "_normkit_undo" in module.__dict__


def change_back(module: nn.Module) -> None:
    module.__class__, added = module.__dict__.pop("_normkit_undo")
    for name in added:
        del module.__dict__[name]
