"""The models whose pickles and exported programs are in released/. The pickles name this module."""

import torch
from torch import nn
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU()
        self.shortcut = None

    def forward(self, x):
        y = self.norm(self.conv(x))
        if self.shortcut is not None:
            x = self.shortcut(x)
        return self.relu(y + x)


def every_conversion():
    """A model of (N, 4, H, 6) inputs, with a module for each thing that `convert` did."""
    model = nn.Sequential(
        nn.BatchNorm2d(4),
        nn.LeakyReLU(0.2),
        Residual(),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        nn.Sequential(nn.GroupNorm(2, 4), nn.SiLU()),
        nn.LayerNorm(6),
        nn.RMSNorm(6, eps=1e-3),
        LlamaRMSNorm(6, eps=0.01),
        GemmaRMSNorm(6, eps=0.02),
    )
    for place, tensor in enumerate(model.state_dict().values()):
        tensor.copy_(1 + torch.arange(place, place + tensor.numel()).sin().view_as(tensor) / 2)
    return model
