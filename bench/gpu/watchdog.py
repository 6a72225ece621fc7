"""Runs a command. If it falls silent, prints its last lines and where it stands, and ends it.

The exit status is the command's, or 124 if it was stuck.
"""

import argparse
import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

STUCK = 124
LAST_LINES, DEBUGGER_LINES = 12, 80
DEBUGGER_SECONDS = 30
PR_SET_PTRACER = 0x59616D61

# cuda-gdb starts in the running kernel, if it finds one. Thread 1 is the host's.
DEBUGGERS = {
    "cuda-gdb": [
        "info cuda kernels",
        "backtrace 12",
        "x/i $pc",
        "thread apply 1 backtrace 20",
        "info cuda threads",
    ],
    "gdb": ["backtrace 20"],
}


def prepare_child() -> None:
    os.setpgid(0, 0)
    # Many systems let only a process's ancestors attach to it, unless it names another.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)


def cpu_ticks_of_family(root: int) -> dict[int, int]:
    """For the process and each of its descendants."""
    parents, ticks = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):  # It has just ended.
            pid, fields = int(stat.parent.name), stat.read_bytes().rpartition(b")")[2].split()
            parents[pid], ticks[pid] = int(fields[1]), int(fields[11]) + int(fields[12])
    family = [root]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return {pid: ticks.get(pid, 0) for pid in family}


def whereabouts(pid: int) -> bytes:
    """What a debugger says of the process, or why it says nothing."""
    debugger = next(filter(shutil.which, DEBUGGERS), None)
    if not debugger:
        return b"neither cuda-gdb nor gdb is on the PATH\n"
    command = [debugger, "-nx", "-batch", "-iex", "set print thread-events off", "-p", str(pid)]
    command += [f"-ex={step}" for step in [*DEBUGGERS[debugger], "kill"]]
    # cuda-gdb reads its input while it attaches, even in batch mode, and quits if that ends.
    silence = os.pipe()
    try:
        return subprocess.run(
            command,
            stdin=silence[0],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=DEBUGGER_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"") + f"{debugger} did not finish\n".encode()
    finally:
        for end in silence:
            os.close(end)


def show(lines: list[bytes]) -> None:
    print(b"\n".join(lines).decode(errors="replace"), flush=True)


def report_stuck(root: int, patience: float, log: BinaryIO) -> None:
    print(f"STUCK: no output for {patience:g} s. The last lines were:")
    log.seek(0)
    show(log.read().splitlines()[-LAST_LINES:])
    # A host that waits for a kernel spins, which tells it from a sanitizer's or a shell's process.
    ticks = cpu_ticks_of_family(root)
    busiest = max(ticks, key=ticks.__getitem__)
    print(f"Process {busiest} stands at:", flush=True)
    place = whereabouts(busiest)
    log.write(b"\n" + place)
    show(place.splitlines()[:DEBUGGER_LINES])


def ends_in_time(child: subprocess.Popen[bytes], patience: float, copies: list[BinaryIO]) -> bool:
    """Copies the child's output for as long as it comes."""
    assert child.stdout
    while select.select([child.stdout], [], [], patience)[0]:
        output = os.read(child.stdout.fileno(), 1 << 16)
        if not output:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(patience)
            break
        for copy in copies:
            copy.write(output)
            copy.flush()
    return child.poll() is not None


def end_family(child: subprocess.Popen[bytes]) -> None:
    """The group has those whose parent has gone, and the family those that left the group."""
    family = cpu_ticks_of_family(child.pid) if child.poll() is None else {}
    for pid in [-child.pid, *family]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    # The next program should find the GPU free, but a driver may never let this one go.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--echo", action="store_true", help="print the output as well")
    parser.add_argument("patience", type=float, help="the seconds of silence that are too many")
    parser.add_argument("log", type=argparse.FileType("w+b"), help="the file for the output")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command or not 0 < options.patience < 1e6:
        parser.error("give a positive patience, a log and a command")
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        child = subprocess.Popen(
            options.command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=prepare_child,
        )
    except OSError as error:
        sys.exit(f"cannot run {options.command[0]}: {error.strerror}")
    try:
        copies = [options.log, sys.stdout.buffer] if options.echo else [options.log]
        if ends_in_time(child, options.patience, copies):
            return child.returncode if child.returncode >= 0 else 128 - child.returncode
        report_stuck(child.pid, options.patience, options.log)
        return STUCK
    finally:
        end_family(child)


if __name__ == "__main__":
    sys.exit(main())
