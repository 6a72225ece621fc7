"""Installs the peers that a run needs, and builds the native half."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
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


def cmake(source: Path, directory: Path, flags: list[str], target: str) -> None:
    print(f"Building in {directory}", file=sys.stderr)
    for arguments in (
        ["-S", str(source), "-B", str(directory), "-DCMAKE_BUILD_TYPE=Release", *flags],
        ["--build", str(directory), "--parallel", str(os.cpu_count() or 1), "--target", target],
    ):
        if subprocess.run(["cmake", *arguments], stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit(f"The build in {directory} failed")


def build(directory: Path, cache: Path) -> None:
    flags = ["-DNORMKIT_BENCH=ON", "-UONEDNN_*", f"-DCMAKE_PREFIX_PATH={cache / 'onednn'}"]
    cmake(BENCH.parent, directory, flags, "normkit_contenders")


def git(*arguments: str | Path) -> str:
    command = ["git", "-C", BENCH.parent, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def find_commit(name: str) -> str | None:
    try:
        return git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except (OSError, subprocess.CalledProcessError):
        return None


def build_commit(commit: str, cache: Path) -> Path:
    """Returns its shared library, which stays in the cache."""
    library = cache / "commits" / commit / "libnormkit.so"
    if not library.exists():
        with tempfile.TemporaryDirectory() as scratch:
            archive, source, directory = (Path(scratch, n) for n in ("all.tar", "source", "build"))
            git("archive", "--output", archive, commit)
            shutil.unpack_archive(archive, source)
            cmake(source, directory, ["-DNORMKIT_TESTS=OFF"], "normkit")
            library.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(directory / library.name, library)
    return library
