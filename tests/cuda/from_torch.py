"""What only a GPU can test, through normkit.torch: streams, graphs and very large tensors."""

import unittest

import torch
import torch.nn.functional as F

import normkit
import normkit.torch.functional as N


def training_step(library, x, gamma, dy):
    """Its groups are split between blocks, so it takes several launches and a workspace."""
    x, gamma = x.detach().requires_grad_(), gamma.detach().requires_grad_()
    y = library.batch_norm(x, None, None, gamma, training=True)
    return y.detach(), *torch.autograd.grad(y, (x, gamma), dy)


class OnTheGpu(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.x, self.dy = torch.randn(2, 16, 8, 56, 56, device="cuda")
        self.gamma = torch.randn(8, device="cuda")

    def step(self):
        calls = normkit.call_count()
        outputs = training_step(N, self.x, self.gamma, self.dy)
        self.assertEqual(normkit.call_count(), calls + 2)
        return outputs

    def expect_right(self, outputs):
        exact = training_step(F, self.x.double(), self.gamma.double(), self.dy.double())
        torch.testing.assert_close(outputs, exact, check_dtype=False, rtol=1e-4, atol=1e-4)

    def test_runs_on_the_current_stream(self):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)  # On any other stream, the step would see the old x.
            self.x.normal_()
            self.expect_right(self.step())

    def test_replays_in_a_graph(self):
        self.step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = self.step()
        self.x.normal_()
        graph.replay()
        self.expect_right(outputs)

    def test_adds_a_residual_in_the_kernel(self):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            y, total = N.add_rms_norm(self.x, self.dy, [56])
        self.assertNotIn("aten::add", [event.name for event in profile.events()])
        self.assertTrue(torch.equal(total, self.x + self.dy))
        self.assertTrue(torch.equal(y, N.rms_norm(total, [56])))

    def test_more_than_2_to_the_31_elements(self):
        x = torch.randn(2**21 + 1, 1024, dtype=torch.bfloat16, device="cuda")
        calls = normkit.call_count()
        self.assertTrue(torch.equal(N.layer_norm(x, [1024])[-1], N.layer_norm(x[-1], [1024])))
        self.assertEqual(normkit.call_count(), calls + 2)


if __name__ == "__main__":
    unittest.main()
