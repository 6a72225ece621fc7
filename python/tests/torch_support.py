"""Layers, models and comparisons that several of the tests of normkit.torch use."""

import copy
import importlib

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from normkit.torch import convert

SHAPE = (3, 4, 5, 4)  # Four channels and four columns, so that one weight serves every layer.


def statistics(like):
    dtype = torch.promote_types(like.dtype, torch.float32)
    return torch.linspace(-1, 1, 4, dtype=dtype), torch.linspace(1, 2, 4, dtype=dtype)


LAYERS = {
    "batch": lambda f, x, w, b, **k: f.batch_norm(x, None, None, w, b, True, **k),
    "batch_eval": lambda f, x, w, b, **k: f.batch_norm(x, *statistics(x), w, b, **k),
    "instance": lambda f, x, w, b, **k: f.instance_norm(x, None, None, w, b, **k),
    "instance_eval": lambda f, x, w, b, **k: f.instance_norm(x, *statistics(x), w, b, False, **k),
    "group": lambda f, x, w, b, **k: f.group_norm(x, 2, w, b, **k),
    "layer": lambda f, x, w, b, **k: f.layer_norm(x, [4], w, b, **k),
    "rms": lambda f, x, w, b, **k: f.rms_norm(x, [4], w, **k),
}
each_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(y, inputs, dy):
    return y, torch.autograd.grad(y, inputs, dy, retain_graph=True, allow_unused=True)


class Subclass(torch.Tensor):
    pass


def form(tensor):
    strides = [s for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1]
    return tensor.dtype, tensor.shape, tensor.numel() and strides


def randomized(model):
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model.double()


def assert_same_behaviour(original, converted, shape=(3, 4, 5, 4)):
    for training in (True, True, False):
        x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        results = []
        for model in (original, converted):
            y = model.train(training)(x.clone())
            gradients = torch.autograd.grad(
                y.sin().sum(), [x, *model.parameters()], allow_unused=True
            )
            results.append((y, gradients, model.state_dict()))
        assert_close(*results)


def converted_copy(model, **options):
    duplicate = copy.deepcopy(randomized(model))
    return duplicate, convert(duplicate, **options)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.conv3 = (nn.Conv2d(4, 4, 1) for _ in range(3))
        self.norm1, self.norm2, self.norm3 = (nn.BatchNorm2d(4) for _ in range(3))
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.norm2(self.conv2(self.relu(self.norm1(self.conv1(x)))))
        y += self.norm3(self.conv3(x))
        return self.relu(y)


def hugging_face(family, name):
    return getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)
