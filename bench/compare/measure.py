"""Takes the contenders through the cases, in alternating rounds."""

import argparse
import math
import os
import sys
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

from .cases import Case
from .problem import LacksCaseError, MissingError
from .worker import Worker

PEERS = {
    "onednn": "oneDNN",
    "torch": "PyTorch",
    "inductor": "torch.compile",
    "ort": "ONNX Runtime",
}
RIVALS = {"loop": "plain loop", **PEERS}
OWN_BUILDS = {"normkit": "normkit", "twin": "twin", "earlier": "earlier"}
CONTENDERS = {**OWN_BUILDS, "floor": "floor", **RIVALS}

# A peer this many times slower than the best peer, and slow enough for that to cost time, sits out
# the later rounds.
HOPELESS_RATIO, HOPELESS_SECONDS = 3, 0.02

# A contender within this many times normkit's time takes part in the further rounds.
CLOSE = 1.2

# glibc keeps freed pages, or PyTorch would fault its output in again on every call.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
# ONNX Runtime has no such switch.
HOLD_TO_AVX2 = {
    "NORMKIT_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
}


@dataclass
class Row:
    """Every contender either has a time or a reason for having none."""

    case: Case
    threads: int
    seconds: dict[str, float] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    # A peer that fails the check keeps its time, since dropping it could only flatter normkit.
    wrong: set[str] = field(default_factory=set)

    def best_of(self, names: Iterable[str]) -> str | None:
        timed = [name for name in names if name in self.seconds]
        return min(timed, key=self.seconds.__getitem__, default=None)

    @property
    def best_peer(self) -> str | None:
        return self.best_of(PEERS)

    @property
    def normkit_failed(self) -> bool:
        return "normkit" in self.reasons or self.reasons.get("twin", "lacks") != "lacks"

    def ratio(self, above: str | None, below: str) -> float | None:
        if above in self.seconds and below in self.seconds:
            return self.seconds[above] / self.seconds[below]
        return None

    @property
    def speedup(self) -> float | None:
        return self.ratio(self.best_peer, "normkit")

    @property
    def over_floor(self) -> float | None:
        return self.ratio("normkit", "floor")


def set_environment(options: argparse.Namespace, threads: int) -> None:
    """Workers inherit it. Pools wait as they do by default, whatever the shell says."""
    for name in "OMP_WAIT_POLICY", "GOMP_SPINCOUNT":
        os.environ.pop(name, None)
    os.environ.update(
        KEEP_PAGES | (HOLD_TO_AVX2 if options.avx2 else {}),
        OMP_NUM_THREADS=str(threads),
        OPENBLAS_NUM_THREADS="1",
        ORT_DISABLE_TELEMETRY="1",
        TORCHINDUCTOR_CACHE_DIR=str(options.cache / "inductor"),
        TORCHINDUCTOR_COMPILE_THREADS="1",
    )


class Field:
    """The contenders at one thread count."""

    def __init__(self, options: argparse.Namespace, threads: int) -> None:
        self.options, self.threads = options, threads
        self.workers: dict[str, Worker] = {}
        self.versions: dict[str, str] = {}
        self.stack = ExitStack()
        # What is not timed takes most of a short run, so workers do it side by side.
        self.untimed = self.stack.enter_context(ThreadPoolExecutor(os.cpu_count()))

    def start(self) -> None:
        set_environment(self.options, self.threads)
        # The report lists versions in this order, whichever worker starts first.
        self.versions = dict.fromkeys(self.options.contenders, "missing")
        list(self.untimed.map(self.start_worker, self.options.contenders))

    def start_worker(self, name: str) -> None:
        worker = self.stack.enter_context(closing(Worker()))
        try:
            self.versions[name] = worker.ask("start", name, self.threads, self.options)
            self.workers[name] = worker
        except MissingError as error:
            self.versions[name] = f"missing: {error}"
            print(f"{CONTENDERS[name]} is {self.versions[name]}", file=sys.stderr)

    def close(self) -> None:
        self.stack.close()

    def attempt(self, row: Row, name: str, method: str, *arguments: object) -> float | None:
        try:
            result: float | None = self.workers[name].ask(method, *arguments)
            return result
        except LacksCaseError:
            row.reasons[name] = "lacks"
        # A peer's fault or crash costs it the case, and the run goes on.
        except Exception as error:
            row.reasons[name] = "failed"
            print(f"{name} failed on {row.case.name}: {error!r}", file=sys.stderr)
            if isinstance(error, BrokenExecutor):
                self.start_worker(name)
        if method != "finish":
            row.seconds.pop(name, None)
        return None

    def prepare(self, row: Row, name: str) -> None:
        if self.attempt(row, name, "prepare", row.case) is False:
            row.wrong.add(name)

    def measure(self, case: Case, names: list[str]) -> Row:
        row = Row(case, self.threads)
        row.reasons = {name: "missing" for name in names if name not in self.workers}
        present = [name for name in names if name in self.workers]
        # oneDNN times its ways to apply an activation, for which it needs the machine to itself.
        alone = {"onednn"} & set(present) if case.act != "none" else set()
        slowest_first = [name for name in reversed(present) if name not in alone]
        list(self.untimed.map(partial(self.prepare, row), slowest_first))
        for name in alone:
            self.prepare(row, name)
        row.reasons |= dict.fromkeys(row.wrong & OWN_BUILDS.keys(), "wrong")
        for round_number in range(self.options.rounds + self.options.close_rounds):
            racing = present if round_number < self.options.rounds else close_finishers(row)
            for name in racing[:: -1 if round_number % 2 else 1]:
                if name in row.reasons or is_hopeless(row, name):
                    continue
                if seconds := self.attempt(row, name, "measure", self.options.seconds):
                    row.seconds[name] = min(seconds, row.seconds.get(name, math.inf))
        for name in present:
            self.attempt(row, name, "finish")
        return row


def close_finishers(row: Row) -> list[str]:
    """normkit and whoever beats it or nearly does, where noise could decide who wins."""
    close = [
        name
        for name in row.seconds
        if name not in ("normkit", "floor") and (row.ratio(name, "normkit") or math.inf) < CLOSE
    ]
    return ["normkit", *close] if close else []


def is_hopeless(row: Row, name: str) -> bool:
    best = row.best_peer
    if name not in PEERS or best is None:
        return False
    return row.seconds.get(name, 0) > max(HOPELESS_SECONDS, HOPELESS_RATIO * row.seconds[best])
