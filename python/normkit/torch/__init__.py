"""normkit for PyTorch: `enable` for its operators, `convert` for models, and drop-in layers."""

from .._public import claim as _claim
from . import functional
from ._convert import Report, convert, revert
from ._handwritten import register
from ._kernels import disable, enable, is_enabled
from ._modules import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    LocalResponseNorm,
    RMSNorm,
)
from ._renorm import BatchRenorm
from ._sync import SyncBatchNorm

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "BatchRenorm",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "LocalResponseNorm",
    "RMSNorm",
    "Report",
    "SyncBatchNorm",
    "convert",
    "disable",
    "enable",
    "functional",
    "is_enabled",
    "register",
    "revert",
]
_claim(globals())
