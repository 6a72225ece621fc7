"""The modules, `convert`, and what it may and may not fuse."""

import copy
import io
import random

import pytest
import torch
from support import library_calls
from torch import nn
from torch.testing import assert_close

import normkit.torch
from normkit.torch import _fusion, convert, revert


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


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("BatchNorm1d", (4,), (5, 4)),
        ("BatchNorm1d", (4, 1e-3, None), (5, 4, 3)),
        ("BatchNorm2d", (4, 1e-5, 0.3, False), (2, 4, 3, 3)),
        ("BatchNorm3d", (4, 1e-5, 0.1, True, False), (2, 4, 3, 3, 2)),
        ("SyncBatchNorm", (4,), (2, 4, 3)),
        ("InstanceNorm1d", (4,), (4, 6)),
        ("InstanceNorm2d", (4, 1e-5, 0.2, True, True), (2, 4, 3, 3)),
        ("InstanceNorm3d", (4, 1e-5, None, False, True), (2, 4, 3, 3, 2)),
        ("GroupNorm", (2, 4), (3, 4)),
        ("LayerNorm", ([3, 4], 1e-3, True, False), (2, 3, 4)),
        ("RMSNorm", (4,), (2, 3, 4)),
    ],
)
def test_module_matches_pytorch_and_shares_checkpoints(name, arguments, shape):
    theirs = randomized(getattr(nn, name)(*arguments))
    ours = getattr(normkit.torch, name)(*arguments).double()
    assert isinstance(ours, type(theirs)) or name == "SyncBatchNorm"
    ours.load_state_dict(theirs.state_dict())
    with library_calls(6):
        assert_same_behaviour(theirs, ours, shape)
    theirs.load_state_dict(ours.state_dict())


def test_unbatched_instance_norm_takes_unbatched_keywords():
    x, skip = torch.randn(2, 4, 6)
    norm = normkit.torch.InstanceNorm1d(4)
    assert_close(norm(x, skip=skip, mask=torch.ones(1, 6).bool()), nn.InstanceNorm1d(4)(x) + skip)


def test_convert_keeps_objects_sharing_and_hooks_and_revert_undoes_it():
    shared = nn.BatchNorm2d(4)
    model = nn.Sequential(shared, nn.ReLU(), Block(), shared, nn.LayerNorm(4))
    seen = []
    model[4].register_forward_hook(lambda module, inputs, y: seen.append(module))
    before = [(m, type(m), set(vars(m))) for m in model.modules()], list(model.parameters())

    report = convert(model, sync_batch_norm=True)
    assert report.changed["0"] == "BatchNorm2d"
    assert str(report) == "5 changed, 2 fused, 0 skipped"
    assert model[0] is model[3] is shared
    assert type(shared) is normkit.torch.SyncBatchNorm
    assert all(a is b for a, b in zip(model.parameters(), before[1], strict=True))
    with library_calls(6):
        model(torch.randn(3, 4, 5, 4))
    assert seen == [model[4]]
    assert not convert(model).changed

    revert(model)
    assert [(m, type(m), set(vars(m))) for m in model.modules()] == before[0]


def test_convert_a_lone_norm():
    norm = nn.LayerNorm(4)
    assert convert(norm).changed == {"": "LayerNorm"}
    assert type(norm) is normkit.torch.LayerNorm


def test_converted_models_copy_and_pickle():
    model = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), Block())
    converted, _ = converted_copy(model)
    file = io.BytesIO()
    torch.save(copy.deepcopy(converted), file)
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    assert [type(m) for m in loaded.modules()] == [type(m) for m in converted.modules()]
    assert_same_behaviour(model, loaded)
    revert(loaded)
    assert type(loaded[2]) is Block


def test_skipped_norms_have_reasons():
    class ChannelsFirst(nn.LayerNorm):
        pass

    class ScaleNorm(nn.Module):
        pass

    patched = nn.LayerNorm(4)
    patched.forward = lambda x: x
    model = nn.Sequential(
        nn.TransformerEncoderLayer(4, 2),
        ChannelsFirst(4),
        nn.LazyBatchNorm1d(),
        patched,
        ScaleNorm(),
    )
    report = convert(model)
    assert not report.changed
    reasons = {"0.norm1": "fast path", "0.norm2": "fast path", "1": "subclass", "2": "lazy"}
    reasons |= {"3": "replaced", "4": "not a layer that normkit knows"}
    assert report.skipped.keys() == reasons.keys()
    assert all(reason in report.skipped[name] for name, reason in reasons.items())


@pytest.fixture
def forbid_unfused(monkeypatch):
    return lambda kind: monkeypatch.setattr(kind, "forward", None)


@pytest.mark.parametrize(
    "activation",
    [
        *(kind() for kind in _fusion.ACTIVATIONS),
        nn.Hardtanh(-0.5, 0.25),
        nn.LeakyReLU(0.3, inplace=True),
        nn.ELU(0.5),
        nn.GELU("tanh"),
    ],
    ids=str,
)
def test_sequential_fuses(activation, forbid_unfused):
    model = nn.Sequential(nn.GroupNorm(2, 4), activation)
    converted, report = converted_copy(model)
    assert report.fused == {"0": "1"}
    assert_same_behaviour(model, converted)
    forbid_unfused(type(activation))
    converted(torch.randn(2, 4).double())
    assert not converted_copy(model, fuse=False)[1].fused


def test_fusion_hides_nothing_from_slices_or_later_hooks():
    model = nn.Sequential(nn.LayerNorm(4), nn.ReLU())
    convert(model)
    x, seen = torch.randn(3, 4), []
    assert model[:1](x).min() < 0
    assert model[0](x).min() < 0
    with model[0].register_forward_hook(lambda *call: seen.append(call[2])):
        assert model(x).min() == 0
    with nn.modules.module.register_module_forward_hook(lambda *call: seen.append(call[2])):
        model(x)
    assert seen[0].min() < 0
    assert seen[1].min() < 0


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.conv3 = (nn.Conv2d(4, 4, 1) for _ in range(3))
        self.norm1, self.norm2, self.norm3 = (nn.BatchNorm2d(4) for _ in range(3))
        self.drop, self.relu, self.extra = nn.Identity(), nn.ReLU(inplace=True), None
        self.pool = nn.AdaptiveAvgPool2d(1)

    def forward(self, x):
        y = self.relu(self.drop(self.norm1(self.conv1(x))))
        y = self.norm2(self.conv2(y))
        if self.extra is not None:
            y = self.extra(y)
        y += self.norm3(self.conv3(x))
        return self.relu(y)


def test_block_fuses_activations_and_the_shortcut(forbid_unfused):
    model = Block()
    converted, report = converted_copy(model)
    assert report.fused == {"norm1": "relu", "norm2": "relu"}
    assert_same_behaviour(model, converted)
    forbid_unfused(nn.ReLU)
    converted(torch.randn(3, 4, 5, 4).double())


@pytest.mark.parametrize(
    "change",
    [
        lambda block: setattr(block, "extra", nn.Softsign()),
        lambda block: setattr(block, "drop", nn.Softsign()),
        lambda block: setattr(block, "relu", nn.Softplus()),
        lambda block: block.norm2.register_forward_hook(lambda module, inputs, y: -y),
        lambda block: block.relu.register_forward_pre_hook(lambda module, inputs: -inputs[0]),
    ],
)
def test_block_follows_changes_made_after_convert(change):
    model = Block()
    converted, _ = converted_copy(model)
    change(model), change(converted)
    assert_same_behaviour(model, converted)


def used_twice(self, x):
    y = self.norm1(x)
    return self.relu(self.drop(y)) + y


def added_into_the_input(self, x):
    y = self.conv1(x)
    z = y
    y += self.norm1(x)
    return self.pool(self.relu(y)) + z


def input_changed_before_the_addition(self, x):
    y = self.conv1(x)
    return self.relu(self.norm1(y) + self.relu(y))


def depends_on_a_global(self, x):
    return self.relu(self.norm1(x)) if random.random() < 2 else x


def keeps_a_value(self, x):
    self.kept = self.norm1(x)
    return self.relu(self.kept)


def branches_on_a_value(self, x):
    y = self.drop(x)
    return x if y is None else self.relu(self.norm1(y))


def broadcast_shortcut(self, x):
    return self.relu(self.pool(x) + self.norm1(self.conv1(x)))


def depends_on_training(self, x):
    y = self.norm1(x)
    if self.training:
        y = self.relu(y)
    return y


@pytest.mark.parametrize(
    ("forward", "fuses"),
    [
        (used_twice, False),
        (added_into_the_input, False),
        (input_changed_before_the_addition, False),
        (depends_on_a_global, False),
        (keeps_a_value, False),
        (branches_on_a_value, False),
        (broadcast_shortcut, True),
        (depends_on_training, True),
    ],
)
def test_block_fuses_only_where_it_is_safe(forward, fuses):
    model = type("Variant", (Block,), {"forward": forward})()
    converted, report = converted_copy(model)
    assert bool(report.fused) == fuses
    with torch.no_grad():
        for training in (True, False):
            x = torch.randn(3, 4, 5, 4).double()
            assert_close(converted.train(training)(x), model.train(training)(x))


class ChangesItsShortcut(nn.Module):
    def __init__(self):
        super().__init__()
        self.shortcut, self.norm, self.relu = nn.Linear(4, 4), nn.LayerNorm(4), nn.ReLU()

    def forward(self, x):
        shortcut = self.shortcut(x)
        shortcut += self.relu(self.norm(x) + shortcut)
        return shortcut


def test_a_shortcut_that_changes_later_is_not_fused():
    original, x = ChangesItsShortcut(), torch.randn(3, 4, requires_grad=True)
    model = copy.deepcopy(original)
    assert not convert(model).fused
    assert_close(*(torch.autograd.grad(m(x).sum(), x) for m in (model, original)))


def test_revert_refuses_to_drop_a_later_change_of_class():
    model = nn.Sequential(nn.LayerNorm(4), nn.ReLU())
    convert(model)
    converted = type(model)
    nn.utils.parametrize.register_parametrization(model[0], "weight", nn.Softplus())
    with pytest.raises(TypeError, match="0 has become a ParametrizedLayerNorm"):
        revert(model)
    assert type(model) is converted
    nn.utils.parametrize.remove_parametrizations(model[0], "weight")
    revert(model)
    assert [type(module) for module in model.modules()] == [nn.Sequential, nn.LayerNorm, nn.ReLU]


class Perceptron(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.relu = nn.Linear(4, 4), nn.LayerNorm(4), nn.ReLU()

    def forward(self, rows):
        return self.relu(self.norm(self.linear(rows)))


@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.export.export(
            model, (x,), dynamic_shapes={"rows": {0: torch.export.Dim("batch")}}
        ).module(),
        lambda model, _: torch.fx.symbolic_trace(model),
    ],
    ids=["export", "fx"],
)
def test_a_fused_block_keeps_its_signature(capture):
    model, x = Perceptron(), torch.randn(5, 4)
    expected = model(x)
    assert convert(model).fused
    assert_close(capture(model, torch.randn(3, 4))(x), expected)
