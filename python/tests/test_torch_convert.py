"""The modules, `convert`, and what it may and may not fuse."""

import copy
import io

import pytest
import torch
from support import library_calls
from torch import nn
from torch.testing import assert_close
from torch_support import Block, assert_same_behaviour, converted_copy, randomized

import normkit.torch
from normkit.torch import _fusion, convert, enable, revert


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
    assert str(report) == "5 changed, 1 fused, 0 skipped"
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
    class Doubled(nn.LayerNorm):
        def forward(self, x):
            return 2 * super().forward(x)

    class ScaleNorm(nn.Module):
        pass

    patched = nn.LayerNorm(4)
    patched.forward = lambda x: x
    model = nn.Sequential(
        nn.TransformerEncoderLayer(4, 2),
        Doubled(4),
        nn.LazyBatchNorm1d(),
        patched,
        ScaleNorm(),
    )
    report = convert(model)
    assert not report.changed
    reasons = {"0.norm1": "fast path", "0.norm2": "fast path", "1": "not a layer", "2": "lazy"}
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


@pytest.mark.parametrize(
    ("after", "node"), [(nn.ReLU6, "_Normalize"), (nn.SiLU, "_Normalize"), (nn.Sigmoid, "Sigmoid")]
)
@pytest.mark.parametrize(
    "form", [{"dtype": torch.double, "memory_format": torch.channels_last}, {"dtype": torch.half}]
)
def test_16_bit_and_channels_last_f64_training_fuse_only_a_clamp_or_silu(after, node, form):
    model = nn.Sequential(nn.BatchNorm2d(4), after()).to(form["dtype"])
    convert(model)
    assert type(model(torch.randn(2, 4, 3, 3).to(**form)).grad_fn).__name__.startswith(node)


def test_channels_last_f32_training_fuses_any_activation(forbid_unfused):
    model = nn.Sequential(nn.BatchNorm2d(4), nn.GELU())
    convert(model)
    forbid_unfused(nn.GELU)
    assert model(torch.randn(2, 4, 3, 3).to(memory_format=torch.channels_last)).requires_grad


@pytest.mark.parametrize(("after", "node"), [(nn.ReLU, "_Normalize"), (nn.SiLU, "Silu")])
@pytest.mark.parametrize("trained", ["input", "parameters"])
def test_stored_statistics_with_gradients_fuse_only_a_clamp(after, node, trained):
    model = nn.Sequential(nn.BatchNorm2d(4), after()).eval()
    convert(model)
    model.requires_grad_(trained == "parameters")
    y = model(torch.randn(2, 4, 3, 3, requires_grad=trained == "input"))
    assert type(y.grad_fn).__name__.startswith(node)


def test_a_frozen_model_stays_fused_where_gradients_are_enabled(forbid_unfused):
    model = nn.Sequential(nn.BatchNorm2d(4), nn.SiLU()).eval().requires_grad_(False)
    convert(model)
    forbid_unfused(nn.SiLU)
    assert not model(torch.randn(2, 4, 3, 3)).requires_grad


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


def test_select_chooses_the_modules_and_its_error_changes_nothing():
    model = nn.Sequential(nn.LayerNorm(4), nn.ReLU(), nn.GroupNorm(2, 4), nn.ReLU())
    with pytest.raises(AttributeError):
        convert(model, select=lambda name, module: name < "2" or module.missing)
    with pytest.raises(TypeError, match="select must be a function"):
        convert(model, select=["0"])
    assert type(model[0]) is nn.LayerNorm
    report = convert(model, select=lambda name, module: isinstance(module, nn.GroupNorm))
    assert (report.changed, report.fused) == ({"2": "GroupNorm"}, {"2": "3"})
    assert report.skipped == {"0": "it was not selected"}


def test_the_report_has_a_line_for_each_class_and_reason():
    model = nn.Sequential(*(nn.LazyBatchNorm1d() for _ in range(3)), nn.LazyBatchNorm2d())
    assert str(convert(model)).splitlines() == [
        "0 changed, 0 fused, 4 skipped",
        "  LazyBatchNorm1d (0 and 2 more): it is lazy; run the model once, then convert it",
        "  LazyBatchNorm2d (3): it is lazy; run the model once, then convert it",
    ]


def test_a_patched_class_of_pytorchs_is_left_alone(monkeypatch):
    monkeypatch.setattr(nn.LayerNorm, "forward", lambda self, x: x)
    assert convert(nn.LayerNorm(4)).skipped == {"": "its forward has been patched"}


@pytest.mark.parametrize(("rows", "fuses"), [(2, False), (1 << 15, True)])
def test_with_enable_only_large_tensors_are_worth_a_node_in_python(rows, fuses):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU())
    convert(model)
    x = torch.randn(rows, 4)
    with enable(), library_calls(2):
        nodes = [type(module(x).grad_fn).__name__ for module in (model, model[0])]
    assert nodes == ["_NormalizeBackward" if fuses else "ReluBackward0", "NativeBatchNormBackward0"]


def test_with_enable_inference_still_bypasses_the_dispatcher():
    norm, x = nn.LayerNorm(4), torch.randn(2, 4)
    convert(norm)
    with enable(), torch.no_grad(), library_calls(1), torch.profiler.profile() as seen:
        norm(x)
    assert not [event for event in seen.events() if "norm" in event.name]
