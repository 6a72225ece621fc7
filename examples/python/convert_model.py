"""Converts a PyTorch model, compares its output, and converts it back."""

import torch
from torch import nn

import normkit.torch

model = nn.Sequential(
    nn.Conv2d(3, 16, 3),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.Conv2d(16, 16, 3),
    nn.GroupNorm(4, 16),
    nn.SiLU(),
).eval()
images = torch.randn(2, 3, 32, 32)
expected = model(images)

print(normkit.torch.convert(model))
torch.testing.assert_close(model(images), expected)
print("same output, with", normkit.call_count(), "calls of the library")

normkit.torch.revert(model)
