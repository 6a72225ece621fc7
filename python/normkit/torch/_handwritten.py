"""The `forward` of a converted norm whose class is not PyTorch's: one probed, or one registered."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from .._options import Activation
from . import _fusion
from ._dispatch import is_compiling, is_plain_eager, needs_pytorchs_operators
from ._kernels import is_reached_by_enable
from ._modules import Converted
from ._override import Override, become, has_changed
from ._private import children_of
from ._probe import probe
from ._recipes import Recipe

forwards: dict[type, Callable[..., Any]] = {}


def register(module_class: type[nn.Module], forward: Callable[..., Any]) -> None:
    """Makes `convert` give modules of exactly this class another `forward`, without a probe.

    `forward` takes the module and then the call's arguments. Write it with
    `normkit.torch.functional`. A later registration of the class replaces this one.
    """
    if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
        raise TypeError(f"module_class must be a subclass of nn.Module, but is {module_class!r}")
    if not callable(forward):
        raise TypeError(f"forward must be a function, but is {forward!r}")
    forwards[module_class] = forward


class Registered(Override, Converted):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # A process that loads a pickle need not have registered the class.
        forward = forwards.get(self._normkit_original)
        if forward is None or self._is_left_to_compiler():
            return super().forward(*args, **kwargs)
        return forward(self, *args, **kwargs)


class Probed(Override, Converted):
    """Follows a recipe. Any call that the recipe does not cover runs the module's own code."""

    _normkit_recipe: Recipe | None = None
    _normkit_fuses = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        findings = state.get("_normkit_recipe")
        if has_changed(self) and not isinstance(findings, Recipe):
            found = probe(self, self._normkit_original, {} if findings is None else findings)
            become(self, type(self), _normkit_recipe=found if isinstance(found, Recipe) else None)

    def _split_children(self, recipe: Recipe) -> tuple[Activation | None, tuple[str, ...]]:
        """The activation that the norm can compute, and the children that remain to be called."""
        for place, name in enumerate(recipe.children if self._normkit_fuses else ()):
            child = children_of(self).get(name)
            if child is not None and (activation := _fusion.activation_of(child)) is not None:
                return activation, recipe.children[place + 1 :]
            if child is None or type(child) is not nn.Identity or not _fusion.is_unobserved(child):
                break
        return None, recipe.children

    def _uses_stored_statistics(self) -> bool:
        layer = None if self._normkit_recipe is None else self._normkit_recipe.form.layer
        return layer == "frozen" or (layer == "batch" and not self.training)

    def _is_better_as_written(self, recipe: Recipe, x: Any, fuses: bool) -> bool:
        if not is_plain_eager():
            if needs_pytorchs_operators() or self._is_left_to_compiler():
                return True
            if is_compiling() and self._uses_stored_statistics():
                return True
        return not fuses and recipe.calls_pytorchs_norm and is_reached_by_enable(x)

    def _forward_gated(self, recipe: Recipe, /, *args: Any, **kwargs: Any) -> Any:
        inputs = (*args, *kwargs.values())
        if len(inputs) == 2 and list(kwargs) in ([], [recipe.gate_name]) and is_plain_eager():
            (x, gate), tensors = inputs, recipe.form.tensors_of(self)
            if (result_type := recipe.result_type(self, x, tensors, gate)) is not None:
                y = recipe.form.run(self, x, tensors, result_type, gate=gate)
                for name in recipe.children:
                    y = getattr(self, name)(y)
                return y
        return super().forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        recipe = self._normkit_recipe
        if recipe is not None and recipe.form.gate:
            return self._forward_gated(recipe, *args, **kwargs)
        if recipe is None or len(args) != 1 or kwargs or not isinstance(args[0], Tensor):
            return super().forward(*args, **kwargs)
        (x,) = args
        activation, remaining = self._split_children(recipe)
        if activation is not None and not _fusion.gains_by_fusing(self, x, activation):
            activation, remaining = None, recipe.children
        if self._is_better_as_written(recipe, x, activation is not None):
            return super().forward(x)
        tensors = recipe.form.tensors_of(self)
        result_type = recipe.result_type(self, x, tensors)
        if result_type is None:
            return super().forward(x)
        y = recipe.form.run(self, x, tensors, result_type, activation)
        for name in remaining:
            y = getattr(self, name)(y)
        return y


def fused_child(module: nn.Module) -> str | None:
    """The name of the child whose work the norm does."""
    if not isinstance(module, Probed) or (recipe := module._normkit_recipe) is None:
        return None
    activation, remaining = module._split_children(recipe)
    return None if activation is None or recipe.form.gate else recipe.children[-len(remaining) - 1]
