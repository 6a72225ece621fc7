"""One contender in a process of its own, which is stopped while the others are timed."""

import argparse
import ctypes
import math
import multiprocessing
import os
import resource
import signal
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from .cases import Case
from .problem import MissingError, NativeCall, Problem, PythonCall, load_module

# A call that takes longer is timed once a round, and one that only outlasts its turn twice.
SLOW_SECONDS = 0.1
# A heap that keeps its pages still grows now and then, and a turn in which it did is taken again.
MOST_ATTEMPTS, STRAY_FAULTS = 8, 100


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


class Contender:
    """The worker's side."""

    def start(self, name: str, threads: int, options: argparse.Namespace) -> str:
        """Returns the contender's version. Imports wait until here, to keep the peers apart."""
        self.name, self.threads = name, threads
        self.cleanups: list[Callable[[], None]] = []
        self.prepare_call: Callable[[Problem], NativeCall | PythonCall]
        self.prepare_call, version = partial(NativeCall, threads=threads), ""
        try:
            if name in ("torch", "inductor"):
                from . import with_torch

                version = with_torch.start(threads, compiled=name == "inductor")
                self.prepare_call = partial(with_torch.prepare, compiled=name == "inductor")
            elif name == "ort":
                from . import with_ort

                version = with_ort.start()
                self.prepare_call = partial(with_ort.prepare, threads=threads)
            elif name == "earlier":  # Its functions then stand in for those that the module links.
                ctypes.CDLL(options.earlier_library, ctypes.RTLD_GLOBAL)
        except (ImportError, OSError) as error:
            raise MissingError(str(error)) from None
        # Loaded last, so that a peer gets the OpenMP runtime that it came with.
        modules = {"onednn": "onednn", "loop": "loop_avx2" if options.avx2 else "loop"}
        self.module = load_module(options.build, modules.get(name, "normkit"))
        return version or str(self.module.contender_version().decode())

    def prepare(self, case: Case) -> bool:
        """Returns whether the output passed the check."""
        self.case = case
        if self.name == "floor":
            return True
        problem = Problem(self.module, case, twin=self.name == "twin")
        self.cleanups.append(problem.close)
        self.call = self.prepare_call(problem)
        self.cleanups.append(self.call.close)
        return problem.outputs_are_right()

    def measure(self, seconds: float) -> float:
        if self.name == "floor":
            return float(self.module.bench_time_floor(self.case.row, self.threads, 2 * seconds))
        best = math.inf
        for _ in range(MOST_ATTEMPTS):
            faults = page_faults()
            best = min(best, self.take_turn(seconds))
            if page_faults() - faults < STRAY_FAULTS:
                break
        return best

    def take_turn(self, seconds: float) -> float:
        once = timeit.timeit(self.call.run, number=1)
        if once > SLOW_SECONDS:
            return once
        if once > seconds:
            return min(once, timeit.timeit(self.call.run, number=1))
        return self.call.measure(seconds)

    def finish(self) -> None:
        while self.cleanups:
            self.cleanups.pop()()


CONTENDER = Contender()


def serve(method: str, *arguments: object) -> Any:
    return getattr(CONTENDER, method)(*arguments)


class Worker:
    """The driver's side. An idle pool spins for a while, so the process runs only when asked."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self.pool.submit(os.getpid).result()

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of Contender."""
        self._signal(signal.SIGCONT)
        try:
            return self.pool.submit(serve, method, *arguments).result()
        finally:
            self._signal(signal.SIGSTOP)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self.pool.shutdown()

    def _signal(self, number: int) -> None:
        if any(child.pid == self.pid for child in multiprocessing.active_children()):
            os.kill(self.pid, number)
