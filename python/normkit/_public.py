"""Keeps the names of private modules out of users' pickles."""

from collections.abc import Mapping
from inspect import isclass, isfunction
from typing import Any


def claim(package: Mapping[str, Any]) -> None:
    """Makes the classes and functions in a package's `__all__` say that they are its own."""
    for name in package["__all__"]:
        if isclass(package[name]) or isfunction(package[name]):
            package[name].__module__ = package["__name__"]
