"""The operation as a value, and the keywords that the layers share."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias, TypedDict

from numpy.typing import DTypeLike

from ._arrays import Array, Data, Parameter
from ._moments import Moments

Layer: TypeAlias = Literal[
    "batch", "instance", "group", "layer", "rms", "l2", "mvn", "mvn_across_channels"
]
Method: TypeAlias = Literal["mean_variance", "mean_only", "rms", "l2"]
EpsMode: TypeAlias = Literal["inside", "outside", "floor"]
GateActivation: TypeAlias = Literal["silu", "sigmoid"]
GATE_ACTIVATIONS: tuple[GateActivation, ...] = ("silu", "sigmoid")
Axes: TypeAlias = int | Sequence[int]
# A name, or a name and its parameters: "relu", ("leaky_relu", 0.2), ("clamp", 0, 6).
Activation: TypeAlias = str | tuple[str] | tuple[str, float] | tuple[str, float, float]


@dataclass(frozen=True)
class Op:
    """A layer's description, for `forward` and `backward`. None keeps the layer's default.

    `axes` are those that a group spans, and the parameter axes too unless those are given.
    `channel_axis` goes with neither, and not with layer, rms or l2.
    """

    layer: Layer
    _: KW_ONLY
    groups: int | None = None
    axes: Axes | None = None
    parameter_axes: Axes | None = None
    channel_axis: int = 1
    method: Method | None = None
    eps: float | None = None
    eps_mode: EpsMode | None = None
    momentum: float = 0.1
    activation: Activation | None = None
    gamma_plus_one: bool = False
    parameters_per_group: bool = False
    biased_running_var: bool = False
    skip_nonfinite: bool = False
    frozen_statistics: bool = False
    gate_first: bool = False
    gate_activation: GateActivation = "silu"

    def __post_init__(self) -> None:
        if self.layer == "group" and self.groups is None:
            raise TypeError('Op("group") needs groups')
        check_gate_activation(self.gate_activation)


class _Inputs(TypedDict, total=False):
    residual: Data | None
    skip: Data | None
    gate: Data | None
    mask: Array | None
    given_mean: Parameter | None
    given_var: Parameter | None
    given_rstd: Parameter | None
    given_moments: Array | Moments | None
    threads: int | None


class _BothWays(_Inputs, total=False):
    saved_mean: Array | None
    saved_var: Array | None
    saved_rstd: Array | None
    saved_moments: Array | Moments | None


class ForwardArguments(_BothWays, total=False):
    """Forward reads the given statistics, writes the saved ones and updates the running ones."""

    sum_out: Array | None
    running_mean: Array | None
    running_var: Array | None
    quantize: DTypeLike | None
    scale_out: Array | None


class BackwardArguments(_BothWays, total=False):
    """What forward read or saved, and what else backward may read."""

    dsum: Array | None
    y: Array | None
    total_sums: Array | None


class Options(ForwardArguments, total=False):
    """The keywords that every named layer takes beside its own."""

    activation: Activation | None
    eps_mode: EpsMode | None
    parameter_axes: Axes | None
    gamma_plus_one: bool
    parameters_per_group: bool
    biased_running_var: bool
    skip_nonfinite: bool
    gate_first: bool
    gate_activation: GateActivation


def check_gate_activation(value: object) -> None:
    """None is refused too, since it would read as no activation."""
    if not (isinstance(value, str) and value in GATE_ACTIVATIONS):
        raise ValueError(f"gate_activation is {value!r} but must be 'silu' or 'sigmoid'")


def check_keywords(keywords: Mapping[str, object], known: frozenset[str]) -> None:
    for name in keywords:
        if name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}")
