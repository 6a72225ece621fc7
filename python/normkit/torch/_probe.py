"""Finds out by experiment whether a module is a norm.

The module never runs. Copies of it do, with tensors and children of the probe's making, beside each
form that could fit. A form is accepted for a rank of input only if values, gradients, strides and
state all agree, in training and in evaluation, on ordinary and on extreme inputs.
"""

import contextlib
import inspect
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import permutations, product
from typing import Any, NamedTuple

import torch
from torch import Tensor, bfloat16, float16, float32, float64, nn

from .._options import GATE_ACTIVATIONS
from ._private import BatchNormBase, children_of, tensors_of
from ._recipes import Form, Recipe, Roles
from ._sandbox import Marker, Mismatch, Watch, attributes_of, bare_copy, isolated

_RANKS = (4, 3, 2, 5, 1)
# Of x, and of the module's tensors.
_TYPE_PAIRS = (
    *((dtype, dtype) for dtype in (float32, float64, bfloat16, float16)),
    *((dtype, float32) for dtype in (float64, bfloat16, float16)),
    *((float32, dtype) for dtype in (bfloat16, float16)),
)
_SETTING_TYPES = (bool, int, float, str, tuple, torch.Size, torch.dtype, type(None))
_LARGEST_EPS = 0.1
_ANY_WIDTH = 37

# Errors are relative to a tensor's largest element. Rounding in float32 stays under a tenth of
# the tolerance, and dividing by n - 1 exceeds it up to this width.
_TOLERANCE = 1e-5
_WIDEST = 40_000
_RESEMBLANCE = 0.2
_TITLES = {
    "rms": "RMS norm",
    "layer": "layer norm",
    "group": "group norm",
    "batch": "batch norm",
    "frozen": "frozen batch norm",
}


class _OtherStrides(Mismatch):
    pass


class _Trial(NamedTuple):
    rank: int
    scale: float = 1.0  # Of x and of the statistics.
    gain: float = 1.0  # Of gamma.
    has_outlier: bool = False
    has_one_sample: bool = False
    order: tuple[int, ...] | None = None  # Of x's axes in memory.
    x_type: torch.dtype = float32
    tensor_type: torch.dtype = float32
    gate_type: torch.dtype | None = None  # By default x's.
    gate_scale: float = 2.0
    batches: int = 3  # The value of each counter.
    changes: Mapping[str, object] = {}  # To the module's attributes.
    has_gradients: bool = False
    is_grad_enabled: bool = True
    has_real_children: bool = False


def _error(found: Tensor | None, expected: Tensor | None) -> float:
    if not isinstance(found, Tensor) or not isinstance(expected, Tensor):
        return 0.0 if found is expected else math.inf
    if found.shape != expected.shape:
        return math.inf
    found, expected = found.detach().double(), expected.detach().double()
    error = float((found - expected).abs().max() / expected.abs().max().clamp(min=1e-300))
    return math.inf if math.isnan(error) else error


def _strides(tensor: Tensor) -> list[int]:
    return [step for step, extent in zip(tensor.stride(), tensor.shape, strict=True) if extent > 1]


class _Outcome(NamedTuple):
    y: Tensor
    gradients: tuple[Tensor | None, ...]
    state: dict[str, Any]  # The inputs and the module's attributes, after the call.


def _second_argument(kind: type[nn.Module]) -> str | None:
    try:
        _, _, second, *_ = inspect.signature(kind.forward).parameters.values()
    except (TypeError, ValueError):
        return None
    is_single = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return second.name if is_single else None


class _Subject:
    """A module that has the make of a norm: a few vectors of one length, and stateless children."""

    def __init__(
        self, module: nn.Module, kind: type[nn.Module], gate_name: str | None = None
    ) -> None:
        """With `gate_name`, it is called with x and a gate."""
        self.gate_name = gate_name
        self.kind, self.attributes, self.children = kind, attributes_of(module), children_of(module)
        self.vectors = {
            name: value
            for name, value in self.attributes.items()
            if isinstance(value, Tensor) and value.is_floating_point()
        }
        self.settings = {n: v for n, v in self.attributes.items() if type(v) in _SETTING_TYPES}
        self.eps_names = [
            name for name, v in self.settings.items() if type(v) is float and 0 <= v <= _LARGEST_EPS
        ]
        shape = self.settings.get("normalized_shape")
        declared = [
            *(vector.numel() for vector in self.vectors.values()),
            *(self.settings.get(name) for name in ("num_channels", "num_features")),
            *(shape if isinstance(shape, tuple) else ()),
        ]
        self.width: int | None = next((w for w in declared if type(w) is int), None)
        self.watch = Watch()

    def is_worth_probing(self) -> bool:
        others = [v for n, v in self.attributes.items() if n not in self.vectors]
        return (
            bool(self.vectors or self.eps_names or "Norm" in self.kind.__name__)
            and (self.width or 0) <= _WIDEST
            and all(value.numel() == 1 for value in others if isinstance(value, Tensor))
            and len(self.vectors) <= len(Roles._fields)
            and all(
                v.numel() == self.width and self.width in v.shape for v in self.vectors.values()
            )
            and all(
                isinstance(child, nn.Module) and not children_of(child) and not tensors_of(child)
                for child in self.children.values()
            )
        )

    def key(self) -> Hashable:
        """Equal for modules that must behave alike."""

        def summary(value: object) -> object:
            if isinstance(value, Tensor):
                return value.shape, value.is_floating_point()
            return repr(value) if type(value) in _SETTING_TYPES else id(value)

        return (
            self.kind,
            *((name, summary(value)) for name, value in self.attributes.items()),
            *((name, type(child)) for name, child in self.children.items()),
        )

    # ---- Running one trial ----

    def _input(self, axis: int, trial: _Trial, draw: Callable[..., Tensor]) -> Tensor:
        width = self.width or _ANY_WIDTH
        shape = list((7, 4, 6, 4) if width in (2, 3, 5) else (5, 2, 3, 2))[: trial.rank - 1]
        if trial.has_one_sample:
            shape[0] = 1
        shape.insert(axis % trial.rank, width)
        values = draw(shape) + 0.5
        if trial.has_outlier:
            values.view(-1)[0] = 1e3
        order = trial.order or range(trial.rank)
        x = torch.empty_permuted(shape, tuple(order), dtype=trial.x_type, device="cpu")
        return x.copy_(values * trial.scale)

    def _copy(
        self, roles: Roles | None, trial: _Trial, training: bool, draw: Callable[..., Tensor]
    ) -> nn.Module:
        """Without `roles` every vector is positive, since any may be a variance."""
        attributes = {**self.attributes, **trial.changes}
        for name, value in self.attributes.items():
            if name in self.vectors:
                vector = draw(value.shape)
                if roles is None:
                    vector = vector.abs() + 0.5
                elif name == roles.var:
                    vector = (vector.abs() + 0.5) * trial.scale**2
                elif name == roles.mean:
                    vector *= trial.scale
                elif name == roles.gamma:
                    vector *= trial.gain
                is_learned = trial.has_gradients and isinstance(value, nn.Parameter)
                attributes[name] = vector.to(trial.tensor_type).requires_grad_(is_learned)
            elif isinstance(value, Tensor):
                attributes[name] = torch.full(value.shape, trial.batches, device="cpu").to(
                    value.dtype
                )
        module = bare_copy(self.kind, attributes, training)
        for place, (name, child) in enumerate(self.children.items()):
            is_real = trial.has_real_children
            made = bare_copy(type(child), attributes_of(child), False) if is_real else Marker(place)
            module.add_module(name, made)
        return module

    def _prepare(
        self, axis: int, roles: Roles | None, trial: _Trial, training: bool
    ) -> tuple[nn.Module, list[Tensor], Tensor]:
        """A copy of the module, its inputs and dy, the same each time."""
        generator = torch.Generator().manual_seed(0)

        def draw(shape: Any) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=float32, device="cpu")

        module, x = self._copy(roles, trial, training, draw), self._input(axis, trial, draw)
        inputs = [x]
        if self.gate_name:
            inputs.append((draw(x.shape) * trial.gate_scale).to(trial.gate_type or x.dtype))
        return module, [t.requires_grad_(trial.has_gradients) for t in inputs], draw(x.shape)

    def _as_written(self, module: nn.Module, inputs: list[Tensor]) -> Tensor:
        with self.watch.follow(module):
            y = self.kind.forward(module, *inputs)
        if type(y) is not Tensor or not y.is_floating_point():
            raise Mismatch("its result is not a tensor of floats")
        return y

    def _as_form(
        self, form: Form, module: nn.Module, inputs: list[Tensor], dtype: torch.dtype
    ) -> Tensor:
        x, *gate = inputs
        y = form.run(module, x, form.tensors_of(module), dtype, None, *gate)
        for child in children_of(module).values():
            y = child.forward(y)
        return y

    def _outcome(
        self,
        form: Form,
        trial: _Trial,
        training: bool,
        run: Callable[[nn.Module, list[Tensor]], Tensor],
    ) -> _Outcome:
        module, inputs, dy = self._prepare(form.axis, form.roles, trial, training)
        sources = [
            t for t in (*inputs, *form.tensors_of(module)) if t is not None and t.requires_grad
        ]
        with torch.set_grad_enabled(trial.is_grad_enabled):
            y = run(module, inputs)
        found = torch.autograd.grad(y, sources, dy, allow_unused=True) if sources else ()
        return _Outcome(y, found, {str(i): t for i, t in enumerate(inputs)} | attributes_of(module))

    def compare(self, form: Form, trial: _Trial, inputs: str = "") -> torch.dtype:
        """Gives the type of the result, or raises."""
        types = (trial.x_type, trial.tensor_type)
        tolerance = max(_TOLERANCE, *(8 * torch.finfo(dtype).eps for dtype in types))
        result_type = None
        for training in (True, False):
            theirs = self._outcome(form, trial, training, self._as_written)
            result_type = dtype = result_type or theirs.y.dtype
            ours = self._outcome(form, trial, training, partial(self._as_form, form, dtype=dtype))
            if theirs.y.dtype != dtype or _error(theirs.y, ours.y) > tolerance:
                raise Mismatch(f"its values differ{inputs}{'' if training else ' in eval mode'}")
            if _strides(theirs.y) != _strides(ours.y):
                raise _OtherStrides("its result has other strides")
            if any(e > 10 * tolerance for e in map(_error, theirs.gradients, ours.gradients)):
                raise Mismatch("its gradients differ")
            if theirs.state.keys() != ours.state.keys() or not all(
                _is_same(value, ours.state[name], tolerance) for name, value in theirs.state.items()
            ):
                raise Mismatch("it changes its input or its own state")
        assert result_type is not None
        return result_type

    # ---- Finding the form ----

    def _forms(self, axis: int) -> Iterator[Form]:
        """Names and bytecode only suggest where eps is. Trials decide."""
        constants = getattr(getattr(self.kind.forward, "__code__", None), "co_consts", ())
        literals = [c for c in constants if type(c) is float and 0 < c <= _LARGEST_EPS]
        names, width = list(self.vectors), self.width or _ANY_WIDTH
        counts = {n for n in self.settings.values() if type(n) is int and n > 0 and width % n == 0}
        spare = [None] * (2 - len(names))
        affine = dict.fromkeys(permutations([*names, *spare]) if len(names) <= 2 else ())
        candidates: list[str | float] = [*self.eps_names, *literals, 0.0]
        for eps in candidates:
            for (gamma, beta), plus_one in product(affine, (False, True)):
                if gamma or not plus_one:
                    form = Form("rms", axis, Roles(gamma, beta), eps, gamma_plus_one=plus_one)
                    if self.gate_name:
                        yield from _gated_forms(form, {1, *counts, *(width // n for n in counts)})
                        continue
                    yield from (form, form._replace(layer="layer"))
                    for groups in sorted(counts) if axis == 1 and self.width else ():
                        yield form._replace(layer="group", groups=groups)
            if axis == 1 and issubclass(self.kind, BatchNormBase):
                usual = ("weight", "bias", "running_mean", "running_var")
                if set(names) <= set(usual):
                    yield Form("batch", 1, Roles(*(n if n in names else None for n in usual)), eps)
            if axis == 1 and len(names) in (2, 4):
                for *others, mean, var in permutations(names):
                    gamma, beta = others or (None, None)
                    yield Form("frozen", 1, Roles(gamma, beta, mean, var), eps)

    def resemblances(self) -> list[tuple[Form, int]]:
        """The forms that come near the module at some rank, nearest first."""
        for rank in _RANKS[:-1]:
            errors = {}
            for axis in (-1,) if self.gate_name else (-1, 1):
                prepare = partial(self._prepare, axis, None, _Trial(rank, scale=4), True)
                try:
                    y = self._as_written(*prepare()[:2])
                except Mismatch:
                    raise
                except Exception:  # It does not take such an input.
                    continue
                for form in self._forms(axis):
                    with contextlib.suppress(ValueError):
                        ours = self._as_form(form, *prepare()[:2], float32)
                        errors[form] = round(_error(y, ours), 4)
            if near := [form for form, error in errors.items() if error < _RESEMBLANCE]:
                return [(form, rank) for form in sorted(near, key=errors.__getitem__)]
        return []

    # ---- Checking it ----

    def _check_rank(self, form: Form, rank: int) -> None:
        plain = _Trial(rank)
        self.compare(form, plain._replace(has_gradients=True))
        eps = self.settings[form.eps] if isinstance(form.eps, str) else form.eps
        for scale in (1e-12, math.sqrt(eps) or 1e-6):
            self.compare(form, plain._replace(scale=scale), " on small inputs")
        self.compare(form, plain._replace(scale=1e12), " on large inputs")
        self.compare(form, plain._replace(gain=1e6), " for large weights")
        self.compare(form, plain._replace(has_outlier=True), " at an outlier")
        self.compare(form, plain._replace(is_grad_enabled=False), " under no_grad")
        if rank > (2 if form.layer == "batch" else 1):
            self.compare(form, plain._replace(has_one_sample=True), " on a single sample")
        for name, value in _changeable(form):
            self.compare(form, plain._replace(changes={name: value}), f" once {name} is {value}")
        for batches in (0, 2**40) if form.layer == "batch" else ():
            averaging = plain._replace(batches=batches, changes={"momentum": None})
            self.compare(form, averaging, f" after {batches} batches")
        if self.children:
            self.compare(form, plain._replace(has_real_children=True))
        if form.gate:
            for scale, size in ((1e-3, "small"), (10.0, "large"), (1e5, "large")):
                self.compare(form, plain._replace(gate_scale=scale), f" on {size} gates")
            return  # It runs only on row-major inputs.
        axes = list(range(rank))
        for order in {(*axes[:1], *axes[2:], *axes[1:2]), tuple(reversed(axes))}:
            self.compare(form, plain._replace(order=order), " on other strides")

    def _result_types(self, form: Form, rank: int) -> dict[Any, torch.dtype]:
        """Pairs of types that the module refuses, or treats otherwise, stay with it."""
        found = {}
        for x_type, tensor_type in _TYPE_PAIRS:
            for gate_type in {x_type, tensor_type} if form.gate else (None,):
                trial = _Trial(rank, x_type=x_type, tensor_type=tensor_type, gate_type=gate_type)
                with contextlib.suppress(Exception):
                    dtype = self.compare(form, trial)
                    found[rank, x_type, tensor_type if self.vectors else None, gate_type] = dtype
        return found

    def recipe(self, form: Form, first_rank: int) -> Recipe:
        """Raises unless the form holds at `first_rank`."""
        self._check_rank(form, first_rank)
        result_types = self._result_types(form, first_rank)
        with torch.autocast("cpu", bfloat16):
            ignores_autocast = self._result_types(form, first_rank).items() >= result_types.items()
        for rank in _RANKS:
            if rank != first_rank and (rank > 1 or form.axis == -1):
                with contextlib.suppress(Exception):
                    self._check_rank(form, rank)
                    result_types |= self._result_types(form, rank)
        followed = dict(_changeable(form))
        return Recipe(
            form=form,
            width=self.width,
            result_types=result_types,
            ignores_autocast=ignores_autocast,
            calls_pytorchs_norm=self.watch.saw_pytorchs_norm,
            forward=self.kind.forward,
            settings={name: v for name, v in self.settings.items() if name not in followed},
            children=tuple(self.children),
            gate_name=self.gate_name,
        )


def _gated_forms(form: Form, counts: set[int]) -> Iterator[Form]:
    """A setting may count the groups, or the elements of one."""
    for groups, activation in product(sorted(counts), GATE_ACTIVATIONS):
        gated = form._replace(groups=groups, gate_activation=activation)
        for placed in (gated._replace(gate="first"), gated._replace(gate="last")):
            yield from (placed, placed._replace(layer="layer"))


def _changeable(form: Form) -> list[tuple[str, object]]:
    """The attributes that a converted module reads at each call, with other values to try."""
    eps: list[tuple[str, object]] = [(form.eps, 0.25)] if isinstance(form.eps, str) else []
    return [*eps, ("momentum", 0.3), ("momentum", None)] if form.layer == "batch" else eps


def _is_same(found: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(found, Tensor) or isinstance(expected, Tensor):
        return _error(found, expected) <= tolerance
    return found is expected or bool(found == expected)


def _examine(subject: _Subject) -> Recipe | str | None:
    try:
        near = subject.resemblances()
    except Mismatch as mismatch:
        return str(mismatch) if subject.eps_names and subject.vectors else None
    complaints = []
    for form, rank in near:
        try:
            try:
                return subject.recipe(form, rank)
            except _OtherStrides:
                return subject.recipe(form._replace(keeps_strides=True), rank)
        except Exception as error:
            why = error if isinstance(error, Mismatch) else f"it raised {error!r}"
            complaints.append(
                f"it resembles {'gated ' * bool(form.gate)}{_TITLES[form.layer]}, but {why}"
            )
    return complaints[0] if complaints else None


def probe(
    module: nn.Module, kind: type[nn.Module], findings: dict[Hashable, Recipe | str | None]
) -> Recipe | str | None:
    """What `kind.forward` computes on the module; why it is a near miss; or None if it is no norm.

    `findings` spares the work for a module like one before.
    """
    subject = _Subject(module, kind)
    if not subject.is_worth_probing():
        return None
    if (key := subject.key()) not in findings:
        with isolated():
            gate_name = _second_argument(kind)
            gated = _examine(_Subject(module, kind, gate_name)) if gate_name else None
            plain = None if isinstance(gated, Recipe) else _examine(subject)
            findings[key] = plain or gated
    return findings[key]
