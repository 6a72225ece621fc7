"""The package as users get it: installed, with only NumPy, and its examples and manual."""

import doctest
import os
from pathlib import Path

import pytest
from support import run_python

import normkit.torch

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

USE = """
import importlib.metadata, importlib.util, subprocess, sysconfig
import normkit, numpy as np
assert normkit.__version__ == importlib.metadata.version("normkit")
files = [file.name for file in importlib.metadata.files("normkit")]
assert "py.typed" in files and [name for name in files if ".so" in name] == ["_native.abi3.so"]
x = np.array([[1.0, 3.0]])
np.save("x.npy", x)
command = sysconfig.get_path("scripts") + "/normkit"
subprocess.run([command, "run", "layer", "x.npy", "-o", "y.npy", "--eps", "0"], check=True)
assert np.load("y.npy").tolist() == normkit.layer_norm(x, eps=0).tolist() == [[-1, 1]]
"""


def test_the_installed_package_imports_only_numpy(tmp_path):
    others = "import sys; assert not {'torch', 'ml_dtypes'} & sys.modules.keys()"
    run_python("-c", USE + others, cwd=tmp_path)


def test_calls_leak_no_reference_to_a_constant():
    """CI builds on Python 3.12, whose constants are immortal, and runs this on 3.11."""
    script = """
import sys, numpy as np, normkit
x, op = np.ones((2, 2)), normkit.Op("layer")
def counts():
    for _ in range(100):
        normkit.merge_moments([normkit.measure(op, x)] * 2), normkit.backward(op, x, x)
    return [sys.getrefcount(constant) for constant in (None, True, False)]
counts()
assert all(abs(a - b) < 100 for a, b in zip(counts(), counts()))
"""
    run_python("-c", script)


@pytest.mark.rebuilds
@pytest.mark.parametrize("source", [str(ROOT), f"git+{ROOT.as_uri()}"], ids=["directory", "git"])
def test_pip_install(source, tmp_path):
    run_python("-m", "venv", tmp_path / "venv")
    options = {"python": tmp_path / "venv/bin/python", "cwd": tmp_path}
    options["env"] = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run_python("-m", "pip", "install", source, **options)
    run_python("-c", USE, **options)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/python/*.py")), ids=lambda p: p.name)
def test_example(path):
    assert run_python(path, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if "```python" in page.read_text()], ids=lambda p: p.name
)
def test_the_examples_in_the_manual(page):
    results = doctest.testfile(str(page), module_relative=False)
    normkit.torch.disable()  # The README leaves it on.
    assert results.attempted > 0
    assert results.failed == 0
