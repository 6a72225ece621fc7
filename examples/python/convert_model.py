"""Runs a PyTorch model on normkit, first unchanged and then converted, and compares outputs."""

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

with normkit.torch.enable():
    torch.testing.assert_close(model(images), expected)

print(normkit.torch.convert(model))
torch.testing.assert_close(model(images), expected)
print("same output, with", normkit.call_count(), "calls of the library")

normkit.torch.revert(model)
