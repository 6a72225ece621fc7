"""Makes every run draw the same random inputs."""

import hypothesis
import numpy as np
import pytest
import torch

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seed_pytorch():
    torch.manual_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
