"""Gives a module of a class that normkit does not own another `forward`, keeping all else."""

from typing import Any, SupportsIndex

from torch import nn

_derived: dict[tuple[type, type], type[nn.Module]] = {}


class Override(nn.Module):
    """The first base of a class made by `derive`; subclasses define `forward`."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # A derived class cannot be imported by name, so pickle records its two bases.
        return _new, type(self).__bases__, self.__getstate__()


def derive(override: type[Override], original: type[nn.Module]) -> type[nn.Module]:
    """The name stays, since libraries look modules up by it to initialize or to shard them."""
    bases = (override, original)
    if bases not in _derived:
        _derived[bases] = type(original.__name__, bases, {"__module__": __package__})
    return _derived[bases]


def is_derived(kind: type) -> bool:
    return kind in _derived.values()


def _new(override: type[Override], original: type[nn.Module]) -> nn.Module:
    return object.__new__(derive(override, original))
