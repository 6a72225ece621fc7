"""Fusion inside residual blocks: modules whose `forward` only calls children and adds results.

Such a forward is recorded once as a list of steps. Its bytecode shows that the steps depend on
nothing but the attributes it read, and each call checks those before it follows the steps.
"""

import dis
import functools
import inspect
import operator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from torch import Tensor, nn

from ._fusion import ACTIVATIONS, NORMS, is_unobserved
from ._override import Override
from ._sync import SyncBatchNorm

# Layers whose output is a new tensor, which no other step can reach and change.
_PRODUCERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)
_OUTSIDE_STATE = (
    "GLOBAL",
    "DEREF",
    "IMPORT",
    "STORE_ATTR",
    "DELETE_ATTR",
    "MAKE_FUNCTION",
    "YIELD",
)


@dataclass(frozen=True)
class Step:
    """result = activation(child(source) + addend), each part optional. Value 0 is the input."""

    result: int
    source: int
    child: str | None = None
    addend: int | None = None
    in_place: bool = False
    activation: str | None = None
    frees: tuple[int, ...] = ()


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    constants: tuple[tuple[str, bool | None], ...]  # The other attributes that forward read.
    children: tuple[str, ...]
    relied_on: tuple[tuple[str, type], ...]  # Children that must keep their type and gain no hook.


class _Opaque:
    def __bool__(self) -> NoReturn:
        raise TypeError("a branch on this cannot be recorded")


class _Value(_Opaque):
    def __init__(self, steps: list[Step]) -> None:
        self._steps, self._number = steps, len(steps)

    def _then(self, **parts: Any) -> "_Value":
        self._steps.append(Step(len(self._steps) + 1, self._number, **parts))
        return _Value(self._steps)

    def __add__(self, other: "_Value") -> "_Value":
        return self._then(addend=other._number)

    def __iadd__(self, other: "_Value") -> "_Value":
        return self._then(addend=other._number, in_place=True)


class _Child(_Opaque):
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, value: _Value, /) -> _Value:
        return value._then(child=self._name)


def _is_self_contained(function: object) -> bool:
    """Whether it takes just self and x, touches nothing else, and branches only on attributes."""
    if not inspect.isfunction(function):
        return False
    code = function.__code__
    if len(inspect.signature(function).parameters) != 2 or code.co_exceptiontable:
        return False
    previous = ""
    for name in (instruction.opname for instruction in dis.get_instructions(code)):
        if any(part in name for part in _OUTSIDE_STATE) or name in ("IS_OP", "COMPARE_OP"):
            return False
        if "_IF_" in name and previous != "LOAD_ATTR":
            return False
        if name not in ("TO_BOOL", "EXTENDED_ARG"):
            previous = name
    return True


def _record(block: nn.Module) -> tuple[list[Step], dict[str, Any]] | None:
    """The steps of the block's forward and the attributes that it read, if it is that simple."""
    forward = type(block).forward
    steps: list[Step] = []
    read: dict[str, Any] = {}

    class StandIn:
        def __getattribute__(self, name: str) -> object:
            value = read[name] = getattr(block, name)
            if value is None or isinstance(value, bool):
                return value
            if name not in block._modules:
                raise TypeError("only children and switches can be recorded")
            return _Child(name)

    if not _is_self_contained(forward):
        return None
    try:
        output = forward(StandIn(), _Value(steps))
    except (TypeError, AttributeError, AssertionError):
        return None
    return (steps, read) if isinstance(output, _Value) and output._number == len(steps) else None


def _chain(norm: Step, steps: list[Step], children: dict[str, Any]) -> list[Step]:
    """The steps from a norm to an activation, if each value between has that one use; else []."""
    chain, added = [norm], False
    while True:
        value = chain[-1].result
        users = [step for step in steps if value in (step.source, step.addend)]
        if len(users) != 1:
            return []
        step = users[0]
        if step.child is None:
            # `other += value` would change `other`, so only `other + value` may be turned round.
            if added or step.source == step.addend or (step.in_place and step.source != value):
                return []
            added = True
            if step.source != value:
                step = replace(step, source=value, addend=step.source)
            # A fused backward reads the addend, which a later step on it might change in place.
            if any(later.source == step.addend for later in steps[step.result :]):
                return []
        elif type(children[step.child]) in ACTIVATIONS:
            return [*chain, step]
        elif type(children[step.child]) is not nn.Identity:
            return []
        chain.append(step)


def _relied_on(chain: list[Step], steps: list[Step], children: dict[str, Any]) -> list[str]:
    """The children on which fusing the chain depends; [] if it is not safe.

    The fused step stands where the chain's addition or activation did. Putting the norm off until
    then is safe if no step between can change its input or call it.
    """
    norm, names = chain[0], [step.child for step in chain if step.child]
    addition = next((step for step in chain if step.child is None), norm)
    between = [s for s in steps if norm.result < s.result < addition.result and s not in chain]
    if not between:
        return names
    # A hook on one rank alone stops fusion there, and must not change the order of exchanges.
    if type(children[names[0]]) is SyncBatchNorm:
        return []
    producer = steps[norm.source - 1].child if norm.source else None
    uses = sum(norm.source in (step.source, step.addend) for step in steps)
    called = [module for s in between if s.child for module in children[s.child].modules()]
    if not producer or type(children[producer]) not in _PRODUCERS or uses != 1:
        return []
    return [] if children[names[0]] in called else [*names, producer]


def _with_frees(steps: list[Step]) -> tuple[Step, ...]:
    last_use = {value: step for step in steps for value in (step.source, step.addend)}
    return tuple(
        replace(step, frees=tuple(v for v, last in last_use.items() if last is step and v))
        for step in steps
    )


def plan_for(block: nn.Module) -> Plan | None:
    """A plan in which at least one norm is fused, or None."""
    if not any(type(child) in NORMS for child in block.children()):
        return None
    if (recording := _record(block)) is None:
        return None
    steps, read = recording
    children = {name: value for name, value in read.items() if isinstance(value, nn.Module)}
    planned = {step.result: step for step in steps}
    relied_on: list[str] = []
    for norm in steps:
        if not norm.child or type(children[norm.child]) not in NORMS:
            continue
        chain = _chain(norm, steps, children)
        # Two norms may feed one addition, and only the first can take it.
        if not chain or any(planned.get(step.result) != steps[step.result - 1] for step in chain):
            continue
        names = _relied_on(chain, steps, children)
        if not names or not all(is_unobserved(children[name]) for name in names):
            continue
        relied_on += names
        place = next((step for step in chain if step.child is None), norm)
        for step in chain:
            del planned[step.result]
        planned[place.result] = replace(
            place,
            result=chain[-1].result,
            source=norm.source,
            child=norm.child,
            activation=chain[-1].child,
        )
    if not relied_on:
        return None
    return Plan(
        _with_frees([planned[place] for place in sorted(planned)]),
        tuple((name, value) for name, value in read.items() if name not in children),
        tuple(children),
        tuple((name, type(children[name])) for name in dict.fromkeys(relied_on)),
    )


def _run_step(step: Step, children: dict[str, Any], x: Any, addend: Any) -> Any:
    activation = None if step.activation is None else children[step.activation]
    if step.child is not None:
        # Broadcasting and promotion are left to the original operators.
        if activation is not None and (
            step.addend is None
            or (isinstance(addend, Tensor) and addend.shape == x.shape and addend.dtype == x.dtype)
        ):
            fused = ACTIVATIONS[type(activation)](activation)
            return children[step.child](x, activation=fused, skip=addend)
        x = children[step.child](x)
    if step.addend is not None:
        x = operator.iadd(x, addend) if step.in_place else x + addend
    return x if activation is None else activation(x)


class FusingBlock(Override):
    _normkit_plan: Plan

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Keeps the signature of the block's `forward`, by which exporters name its input."""
        super().__init_subclass__(**keywords)
        if cls.__bases__[0] is FusingBlock:

            @functools.wraps(super(FusingBlock, cls).forward)
            def forward(self: FusingBlock, *args: Any, **kwargs: Any) -> Any:
                return FusingBlock.forward(self, *args, **kwargs)

            cls.forward = forward  # type: ignore[method-assign]

    def _plan_holds(self, plan: Plan) -> bool:
        children: dict[str, Any] = self._modules
        return (
            all(getattr(self, name) is value for name, value in plan.constants)
            and all(children.get(name) is not None for name in plan.children)
            and all(
                type(children[name]) is kind and is_unobserved(children[name])
                for name, kind in plan.relied_on
            )
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # An instance made by calling type(block) has no plan.
        plan: Plan | None = self.__dict__.get("_normkit_plan")
        if len(args) != 1 or kwargs or plan is None or not self._plan_holds(plan):
            return super().forward(*args, **kwargs)
        values: dict[int | None, Any] = {None: None, 0: args[0]}
        for step in plan.steps:
            values[step.result] = _run_step(
                step, self._modules, values[step.source], values[step.addend]
            )
            for value in step.frees:
                del values[value]
        return values[plan.steps[-1].result]
