"""Real models before and after `convert`."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from support import library_calls
from torch.testing import assert_close

from normkit.torch import convert


@pytest.mark.pretrained
@torch.no_grad()
def test_pretrained_resnet():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    images = F.interpolate(torch.randn(4, 3, 14, 14), size=224, mode="bicubic")
    expected = model(images)
    report = convert(model)
    assert (len(report.changed), len(report.fused), report.skipped) == (20, 0, {})
    for layout in (torch.contiguous_format, torch.channels_last):
        with library_calls(20):
            logits = model(images.contiguous(memory_format=layout))
        assert torch.equal(logits.topk(5).indices, expected.topk(5).indices)
        assert_close(logits, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "norms"), [("openai-community/gpt2", 25), ("HuggingFaceTB/SmolLM2-135M-Instruct", 61)]
)
@torch.no_grad()
def test_pretrained_language_model(name, norms):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    text = "A normalization layer subtracts the mean, divides by the standard deviation, and then"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    expected = model(**tokens).logits
    report = convert(model)
    assert (len(report.changed), report.skipped) == (norms, {})
    with library_calls(norms):
        logits = model(**tokens).logits
    assert torch.equal(logits.topk(5).indices, expected.topk(5).indices)
    assert_close(logits, expected, rtol=1e-4, atol=1e-3)


def test_resnet_training_follows_the_loss_curve_of_pytorch():
    original = timm.create_model("resnet18", num_classes=4).to(memory_format=torch.channels_last)
    converted = copy.deepcopy(original)
    convert(converted)
    labels = torch.arange(16) % 4
    batches = torch.randn(10, 16, 3, 32, 32) + torch.randn(4, 3, 32, 32)[labels]
    curves = []
    for model, calls in [(converted, 40 * len(batches)), (original, 0)]:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
        curves.append([])
        with library_calls(calls):
            for images in batches:
                optimizer.zero_grad()
                loss = F.cross_entropy(model(images), labels)
                loss.backward()
                optimizer.step()
                curves[-1].append(loss.item())
    assert curves[0] == pytest.approx(curves[1], rel=1e-2)
    assert curves[0][-1] < curves[0][0] / 2
