"""Installs the peers that a run needs, and builds the native half."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .cases import BENCH

PACKAGES = {
    "normkit": ["matplotlib"],
    "torch": ["torch"],
    "inductor": ["torch"],
    "ort": ["onnx", "onnxruntime"],
}


def enter_environment(cache: Path) -> None:
    """Starts the command again inside the cache's virtual environment, unless it is there."""
    environment = cache / "venv"
    if Path(sys.prefix).resolve() == environment.resolve():
        return
    if not (environment / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    python = str(environment.resolve() / "bin/python")
    os.execv(python, [python, "-m", "compare", *sys.argv[1:]])


def install_peers(cache: Path, contenders: list[str]) -> None:
    """A peer that fails to install is later shown as missing."""
    for package in sorted({package for name in contenders for package in PACKAGES.get(name, [])}):
        if importlib.util.find_spec(package) is None:
            print(f"Installing {package} in {cache}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "pip", "install", "-q", package], check=False)
    importlib.invalidate_caches()
    if "onednn" not in contenders or (cache / "onednn/include/oneapi").exists():
        return
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        print("oneDNN 3 needs micromamba, mamba or conda, or CMAKE_PREFIX_PATH", file=sys.stderr)
        return
    print(f"Installing oneDNN in {cache}", file=sys.stderr)
    arguments = ["-q", "-y", "-c", "conda-forge", "--override-channels", "onednn>=3.9,<4=omp_*"]
    subprocess.run([conda, "create", "-p", cache / "onednn", *arguments], check=False)


def build(directory: Path, cache: Path) -> None:
    print(f"Building in {directory}", file=sys.stderr)
    flags = [
        "-DCMAKE_BUILD_TYPE=Release",
        "-DNORMKIT_BENCH=ON",
        "-DNORMKIT_TESTS=OFF",
        "-UONEDNN_*",
    ]
    flags.append(f"-DCMAKE_PREFIX_PATH={cache / 'onednn'}")
    for arguments in (
        ["-S", str(BENCH.parent), "-B", str(directory), *flags],
        ["--build", str(directory), "--parallel", str(os.cpu_count() or 1)],
    ):
        if subprocess.run(["cmake", *arguments], stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit("The build failed")
