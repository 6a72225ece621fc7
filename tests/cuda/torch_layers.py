"""normkit.torch as a model on a GPU uses it, against PyTorch's own layers in f64 on the CPU.

With NORMKIT_TEST_DEVICE=cpu the same tests run on the CPU's kernels.
"""

import copy
import os
import unittest
from contextlib import contextmanager
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import nn

import normkit
import normkit.torch.functional as N
from normkit.torch import BatchRenorm, convert, enable

DEVICE = os.environ.get("NORMKIT_TEST_DEVICE", "cuda")
ON_CPU = DEVICE == "cpu"
TYPES = F32, F16, BF16, F64 = torch.float32, torch.float16, torch.bfloat16, torch.float64
SHAPE = (3, 16, 5, 16)  # As many channels as columns, so that one gamma serves every layer.


def random(*shape, dtype=F64):
    return torch.randn(shape, dtype=F64).to(DEVICE, dtype)


def coarse(tensor):
    """Values that every type holds exactly, as it does the sum of two."""
    return (tensor * 32).round().clamp(-127, 127) / 32


def exact(tensor):
    return tensor.detach().to("cpu", F64).contiguous()


def flat(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def with_gradients(function, inputs, parameters=()):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    results = flat(function(*leaves))
    ys, seed = [y for y in results if y.requires_grad], torch.Generator().manual_seed(1)
    dys = [coarse(torch.randn(y.shape, generator=seed)).to(y) for y in ys]
    return [*results, *torch.autograd.grad(ys, [*leaves, *parameters], dys, materialize_grads=True)]


def statistics(x):
    values = coarse(torch.linspace(0, 1, x.shape[1])).to(x.device)
    values = values.to(torch.promote_types(x.dtype, F32))
    return values - 0.5, values + 1


def tracked(function, x, w, b, **fused):
    running = statistics(x)
    return function(x, *running, w, b, True, 0.25, **fused), *running


LAYERS = {
    "batch": lambda f, x, w, b, **k: f.batch_norm(x, None, None, w, b, True, **k),
    "batch_eval": lambda f, x, w, b, **k: f.batch_norm(x, *statistics(x), w, b, **k),
    "instance": lambda f, x, w, b, **k: f.instance_norm(x, None, None, w, b, **k),
    "instance_eval": lambda f, x, w, b, **k: f.instance_norm(x, *statistics(x), w, b, False, **k),
    "group": lambda f, x, w, b, **k: f.group_norm(x, 2, w, b, **k),
    "layer": lambda f, x, w, b, **k: f.layer_norm(x, x.shape[-1:], w, b, **k),
    "rms": lambda f, x, w, b, **k: f.rms_norm(x, x.shape[-1:], w, 1e-5, **k),
}
TRACKING = {
    "batch_running": lambda f, *inputs: tracked(f.batch_norm, *inputs),
    "instance_running": lambda f, *inputs: tracked(f.instance_norm, *inputs),
}
MEANS = {F32: 1e4, F16: 64, BF16: 8, F64: 16}  # The last is as much as the reference can bear.
INPUTS = {
    "dense": lambda r: r(*SHAPE),
    "odd": lambda r: r(3, 6, 7, 6),
    "large": lambda r: r(2, 32, 400, 32),
    "channels_last": lambda r: r(*SHAPE).to(memory_format=torch.channels_last),
    "transposed": lambda r: r(*SHAPE).transpose(1, 3),
    "sliced": lambda r: r(3, 17, 10, 19)[:, 1:, ::2, 1:17],
    "broadcast": lambda r: r(1, *SHAPE[1:]).expand(SHAPE),
    "one_sample": lambda r: r(1, *SHAPE[1:]),
    "flat": lambda r: r(*SHAPE).fill_(0.7),
    "large_mean": lambda r: (x := r(*SHAPE)) + MEANS[x.dtype],
}
ACTIVATIONS = {
    **{name: getattr(F, name) for name in ("relu", "selu", "tanh", "sigmoid", "silu", "gelu")},
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "hard_swish": lambda z: z * F.relu6(z + 3) / 6,
    ("clamp", -1, 2): lambda z: z.clamp(-1, 2),
    ("leaky_relu", 0.25): lambda z: F.leaky_relu(z, 0.25),
    ("elu", 0.5): lambda z: F.elu(z, 0.5),
}


class OnePlusGammaNorm(nn.Module):
    """Gemma's RMS norm."""

    def __init__(self, width):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.zeros(width)), 1e-6

    def forward(self, x):
        z = x.to(torch.promote_types(x.dtype, F32))
        z = z * (z.square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return (z * (1 + self.weight.to(z.dtype))).to(x.dtype)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(16), nn.RMSNorm(16, 1e-6)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x):
        h = self.first(x := x.flatten(1, 2))
        x = x + self.attention(h, h, h)[0]
        return x + self.mlp(self.second(x))


def conv_net():
    norms = nn.BatchNorm2d(16), nn.GroupNorm(4, 16), nn.InstanceNorm2d(16, affine=True)
    blocks = zip(norms, (nn.ReLU(inplace=True), nn.SiLU(), nn.Tanh()), strict=True)
    return nn.Sequential(*(m for b in blocks for m in (nn.Conv2d(16, 16, 3, 1, 1, bias=False), *b)))


MODULES = [  # With the rank of the input.
    (nn.BatchNorm1d(16), 2),
    (nn.BatchNorm1d(16, momentum=None, affine=False), 3),
    (nn.BatchNorm2d(16), 4),
    (nn.BatchNorm3d(16, track_running_stats=False), 5),
    (nn.InstanceNorm1d(16), 3),
    (nn.InstanceNorm2d(16, affine=True, track_running_stats=True), 4),
    (nn.InstanceNorm3d(16, affine=True), 5),
    (nn.GroupNorm(4, 16), 4),
    (nn.LayerNorm([5, 16]), 4),
    (nn.LayerNorm(16, bias=False), 2),
    (nn.RMSNorm(16, 1e-6), 4),
    (OnePlusGammaNorm(16), 4),
    (nn.Sequential(nn.BatchNorm2d(16), nn.ReLU6()), 4),
    (nn.Sequential(nn.GroupNorm(4, 16), nn.SiLU(inplace=True)), 4),
]


def pair(model, dtype):
    """A converted copy on the device, and an unconverted one with the same values in f64."""
    ours = copy.deepcopy(model).to(DEVICE, dtype)
    theirs = copy.deepcopy(ours).to("cpu", F64)
    convert(ours)
    return ours, theirs


class Layers(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.enterContext(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))

    @contextmanager
    def calls(self, count):
        before = normkit.call_count()
        yield
        if count is not None:
            self.assertEqual(normkit.call_count() - before, count, "calls that normkit took")

    def close(self, results, expected, slack=0.0):
        """Within one rounding of each value, and the arithmetic's error at the tensor's scale."""
        for place, (got, want) in enumerate(zip(flat(results), flat(expected), strict=True)):
            rtol = torch.finfo(got.dtype).eps if got.is_floating_point() else 0
            scale = max(1, want.detach().abs().max().item()) if want.numel() else 1
            atol = scale * max(slack, {F64: 1e-11, F32: 1e-5}.get(got.dtype, 5e-5))
            note = partial("result {}: {}".format, place)
            self.assertEqual(got.device.type, torch.device(DEVICE).type)
            torch.testing.assert_close(exact(got), exact(want), rtol=rtol, atol=atol, msg=note)

    def check(self, ours, theirs, inputs, calls=1, slack=0.0):
        """Inference, then forward and backward, each of which makes `calls` calls."""
        expected = with_gradients(theirs, map(exact, inputs))
        with torch.inference_mode(), self.calls(calls):
            results = flat(ours(*inputs))
        self.assertEqual(results[0].dtype, inputs[0].dtype)
        self.close(results, expected[: len(results)], slack)
        with self.calls(calls and 2 * calls):
            results = with_gradients(ours, inputs)
        self.close(results, expected, slack)

    def each(self, *choices, types=TYPES, body):
        """Calls body(x, gamma, beta, *choice) in a subtest for each type and choice."""
        for dtype, choice in product(types, product(*choices)):
            with self.subTest(str(choice), dtype=dtype):
                body(*(random(*shape, dtype=dtype) for shape in (SHAPE, [16], [16])), *choice)

    def test_functions(self):
        def body(x, w, b, name, kind):
            layer, x = (LAYERS | TRACKING)[name], INPUTS[kind](partial(random, dtype=x.dtype))
            # 16-bit data has f32 parameters beside its f32 statistics, as under autocast.
            dtype = x.dtype if name in ("group", "layer", "rms") else statistics(x)[0].dtype
            inputs = [x, *random(2, x.shape[1], dtype=dtype)]
            slack = 1e-9 if kind == "flat" else 0  # For the reference.
            self.check(partial(layer, N), partial(layer, F), inputs, slack=slack)

        self.each(LAYERS | TRACKING, INPUTS, body=body)

    def test_empty_batch(self):
        def body(x, w, b, name):
            y, dx, *sums = with_gradients(partial(LAYERS[name], N), [x[:0], w, b])
            self.close([y, dx, *sums], [x[:0], x[:0], w * 0, b * 0])

        self.each(LAYERS, body=body)

    def test_gradient_of_a_sum(self):
        """Its dy has strides of 0."""

        def body(x, w, b, name):
            def total(f, *inputs):
                return LAYERS[name](f, *inputs).sum((0, 3))

            results = with_gradients(partial(total, N), [x, w, b])
            self.close(results[1:], with_gradients(partial(total, F), map(exact, [x, w, b]))[1:])

        self.each(LAYERS, body=body)

    def test_activation_skip_and_residual(self):
        def body(x, w, b, name, activation):
            self.check(
                lambda x, w, b, r, s: LAYERS[name](
                    N, x, w, b, residual=r, skip=s, activation=activation
                ),
                lambda x, w, b, r, s: ACTIVATIONS[activation](LAYERS[name](F, x + r, w, b) + s),
                [coarse(x), w, b, coarse(torch.randn_like(x)), torch.randn_like(x)],
            )

        self.each(["batch", "batch_eval", "group", "layer"], ACTIVATIONS, body=body)

    def test_add_and_norm(self):
        def body(x, w, b, name):
            ours, theirs = getattr(N, f"add_{name}"), getattr(F, name)
            self.check(
                lambda x, r, w: ours(x, r, [16], w, eps=1e-5),
                lambda x, r, w: (theirs(x + r, [16], w, eps=1e-5), x + r),
                [coarse(x), coarse(torch.randn_like(x)), w],
                slack=torch.finfo(x.dtype).eps,  # Autograd adds two rounded gradients.
            )

        self.each(["layer_norm", "rms_norm"], body=body)

    def test_masks(self):
        def body(x, w, b, name):
            x[:, :, 3:] = torch.nan
            mask = (torch.arange(5, device=DEVICE) < 3).view(1, 1, 5, 1)
            self.check(
                partial(LAYERS[name], N, mask=mask),
                lambda x, w, b: F.pad(LAYERS[name](F, x[:, :, :3], w, b), (0, 0, 0, 2)),
                [x, w, b],
            )

        self.each(LAYERS, body=body)

    def test_gates_and_groups(self):
        """On a GPU these are composed of PyTorch's operators."""

        def body(x, w, b, first, groups):
            def theirs(x, w, z):
                runs = (x * F.silu(z) if first else x).unflatten(-1, (groups, -1))
                y = F.rms_norm(runs, [16 // groups], eps=1e-5).flatten(-2) * w
                return y if first else y * F.silu(z)

            def ours(x, w, z):
                return N.rms_norm(x, [16], w, 1e-5, gate=z, gate_first=first, groups=groups)

            self.check(ours, theirs, [x, w, torch.randn_like(x)], calls=int(ON_CPU))

        self.each([False, True], [1, 2], body=body)

    def test_quantized_rows(self):
        def body(x, w, b, name, dtype):
            x, residual, total = coarse(x), coarse(torch.randn_like(x)), torch.empty_like(x)
            with self.calls(int(ON_CPU)):
                q, scale = LAYERS[name](
                    N, x, w, b, quantize=dtype, residual=residual, sum_out=total
                )
            y = LAYERS[name](F, *map(exact, (x + residual, w, b)))
            limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
            steps = y.abs().amax(-1, keepdim=True) / limits.max
            self.assertEqual(q.dtype, dtype)
            self.close([total, scale * limits.max], [x + residual, y.abs().amax(-1)], 5e-5)
            rtol, atol = (limits.eps / 2, 0.01) if dtype.is_floating_point else (0, 0.51)
            torch.testing.assert_close(exact(q.float()), y / steps, rtol=rtol, atol=atol)

        self.each(["layer", "rms"], [torch.int8, torch.float8_e4m3fn, torch.float8_e5m2], body=body)

    def test_local_response_norm(self):
        def body(x, w, b):
            ours, theirs = pair(nn.LocalResponseNorm(5, alpha=0.5), x.dtype)
            self.check(ours, theirs, [x], int(ON_CPU), slack=4 * torch.finfo(x.dtype).eps)

        self.each(body=body)

    def test_double_backward(self):
        def penalty(function, *inputs):
            (dx,) = torch.autograd.grad(function(*inputs).sin().sum(), inputs[0], create_graph=True)
            return dx

        def body(x, w, b, name):
            ours, theirs = (partial(penalty, partial(LAYERS[name], f)) for f in (N, F))
            expected = with_gradients(theirs, map(exact, [x, w, b]))
            self.close(with_gradients(ours, [x, w, b]), expected, 1e-4 * (x.dtype == F32))

        self.each(LAYERS, types=[F32, F64], body=body)

    def test_modules(self):
        for (module, rank), dtype in product(MODULES, TYPES):
            with self.subTest(str(module), dtype=dtype):
                for parameter in module.parameters():
                    nn.init.normal_(parameter, 0, 2)
                ours, theirs = pair(module, dtype)
                for training in (True, True, False):
                    x = random(*(6, 16, 5, 16, 3)[:rank], dtype=dtype) + 1
                    self.compare_models(ours.train(training), theirs.train(training), x, 2)
                    self.close(list(ours.buffers()), list(theirs.buffers()))
                    theirs.load_state_dict(ours.state_dict())

    def compare_models(self, ours, theirs, x, calls, slack=0.0):
        with self.calls(calls):
            results = with_gradients(ours, [x], ours.parameters())
        self.close(results, with_gradients(theirs, [exact(x)], theirs.parameters()), slack)

    def test_batch_renorm(self):
        ours, theirs = BatchRenorm(16, device=DEVICE), BatchRenorm(16, dtype=F64)
        self.compare_models(ours, theirs, random(*SHAPE, dtype=F32) * 5 + 1, None)
        self.close(list(ours.buffers()), list(theirs.buffers()))

    def test_autocast(self):
        for (module, rank), narrow, is_wide in product(MODULES, [F16, BF16], [False, True]):
            with self.subTest(str(module), autocast=narrow, f32_input=is_wide):
                plain, (ours, theirs) = copy.deepcopy(module).to(DEVICE), pair(module, F32)
                x = random(*(6, 16, 5, 16, 3)[:rank], dtype=F32 if is_wide else narrow)
                is_taken = "BatchNorm" in str(module) or "InstanceNorm" in str(module)
                with torch.autocast(x.device.type, narrow):
                    with self.calls(None if ON_CPU else int(is_taken)):
                        y = ours(x)
                    self.assertEqual(y.dtype, plain(x).dtype)
                self.close(y, theirs(exact(x)), 0 if is_wide else torch.finfo(narrow).eps)

    def test_strides_are_pytorchs(self):
        def body(x, w, b, name, kind):
            x = INPUTS[kind](partial(random, dtype=F32))
            # On a GPU, older versions of PyTorch make this one contiguous.
            model = x if (name, kind) == ("group", "channels_last") else LAYERS[name](F, x, w, b)
            self.assertEqual(LAYERS[name](N, x, w, b).stride(), model.stride())

        names = ["batch", "batch_eval", "group", "layer", "rms"]
        self.each(names, ["dense", "channels_last", "transposed", "sliced"], types=[F32], body=body)

    def test_enable_changes_only_the_cpu(self):
        def body(x, w, b, name):
            expected = with_gradients(partial(LAYERS[name], F), map(exact, [x, w, b]))
            for library, calls in ((F, 2 * ON_CPU), (N, 2)):
                with enable(), self.calls(calls):
                    self.close(with_gradients(partial(LAYERS[name], library), [x, w, b]), expected)

        self.each(LAYERS, types=[F32], body=body)

    def test_training(self):
        layouts = torch.contiguous_format, torch.channels_last
        models = (conv_net, 3), (Transformer, 2)
        for (make, norms), dtype, layout in product(models, [F32, F64], layouts):
            with self.subTest(make.__name__, dtype=dtype, layout=layout):
                (ours, theirs), slack = pair(make(), dtype), 5e-5 * (dtype == F32)
                for _ in range(4):
                    x = random(*SHAPE, dtype=dtype).to(memory_format=layout)
                    for model, data, calls in ((ours, x, 2 * norms), (theirs, exact(x), 0)):
                        with self.calls(calls):
                            model(data).sin().mean().backward()
                        with torch.no_grad():
                            for parameter in model.parameters():
                                parameter -= parameter.grad
                        model.zero_grad()
                self.close(*(list(m.state_dict().values()) for m in (ours, theirs)), slack)
                with torch.no_grad(), self.calls(norms):
                    self.close(ours.eval()(x), theirs.eval()(exact(x)), slack)

    def test_compiled_model(self):
        ours, theirs = pair(conv_net()[:6], F32)
        ours.compile(fullgraph=True)
        self.compare_models(ours, theirs, random(*SHAPE, dtype=F32), 4, 5e-5)
        self.close(list(ours.buffers()), list(theirs.buffers()))

    def test_moves_between_devices(self):
        model, theirs = pair(nn.Sequential(conv_net(), OnePlusGammaNorm(16)), F64)
        for device in (DEVICE, "cpu", DEVICE):
            model, x = copy.deepcopy(model).to(device), random(*SHAPE)
            with self.calls(4):
                y = model(x.to(device))
            self.close(y.to(DEVICE), theirs(exact(x)))
            model.load_state_dict(theirs.state_dict())

    @unittest.skipIf(ON_CPU, "needs two devices")
    def test_mixed_devices_raise(self):
        def body(x, w, b, name):
            for inputs in ((x, w.cpu(), b.cpu()), (x.cpu(), w, b)):
                with self.calls(0), self.assertRaisesRegex(RuntimeError, "(?i)device|cuda"):
                    LAYERS[name](N, *inputs)

        self.each(["batch", "instance", "group", "layer", "rms"], types=[F32], body=body)


if __name__ == "__main__":
    unittest.main()
