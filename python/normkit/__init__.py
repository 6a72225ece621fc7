"""Fast, accurate normalization layers on NumPy and DLPack arrays. PyTorch's are in normkit.torch.

Every layer is y = activation((x + residual - mean) * rstd * gamma + beta + skip).
"""

from ._arrays import Quantized
from ._layers import (
    batch_norm,
    fold_batch_norm,
    group_norm,
    instance_norm,
    l2_norm,
    layer_norm,
    mvn,
    normalize,
    rms_norm,
)
from ._lrn import local_response_norm, local_response_norm_backward
from ._moments import Moments
from ._native import VERSION as _VERSION
from ._native import call_count, default_threads, isa
from ._options import Activation, Op, Options
from ._passes import (
    Gradients,
    backward,
    empty_moments,
    forward,
    measure,
    merge_moments,
    merge_sums,
)
from ._public import claim as _claim
from ._zscore import zscore

__version__ = _VERSION
__all__ = [
    "Activation",
    "Gradients",
    "Moments",
    "Op",
    "Options",
    "Quantized",
    "backward",
    "batch_norm",
    "call_count",
    "default_threads",
    "empty_moments",
    "fold_batch_norm",
    "forward",
    "group_norm",
    "instance_norm",
    "isa",
    "l2_norm",
    "layer_norm",
    "local_response_norm",
    "local_response_norm_backward",
    "measure",
    "merge_moments",
    "merge_sums",
    "mvn",
    "normalize",
    "rms_norm",
    "zscore",
]
_claim(globals())
