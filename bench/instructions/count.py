#!/usr/bin/env python3
"""Counts the instructions of a few calls with callgrind, and fails if one has grown by over 5%."""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT, COUNTS = HERE.parent.parent, HERE / "counts.tsv"
MOST_GROWTH = 0.05
CALL = "contender_run"

Counts = dict[str, int]


def run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}")
    if done.returncode:
        sys.exit(f"{done.stdout}{command[0]} ended with status {done.returncode}")
    return done.stdout


def total_in(dump: Path) -> int:
    found = re.search(r"^totals: ([1-9][0-9]*)", dump.read_text() if dump.exists() else "", re.M)
    if not found:
        sys.exit(f"callgrind saw no call of {CALL}; was normkit_bench stripped, or built with LTO?")
    return int(found[1])


def count(build: Path) -> tuple[str, Counts]:
    """Also returns the toolchain: compiler, build type and instruction set."""
    run("cmake", "-S", ROOT, "-B", build, "-DNORMKIT_BENCH=ON")
    run("cmake", "--build", build, "--target", "normkit_bench", f"-j{os.cpu_count() or 1}")
    with tempfile.TemporaryDirectory() as scratch:
        dump = Path(scratch, "dump")
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={dump}"]
        callgrind += [f"--toggle-collect={CALL}", f"--dump-after={CALL}"]
        output = run(*callgrind, build / "normkit_bench", "--once", "--cases", HERE / "cases.tsv")
        toolchain, *names = output.splitlines()
        return toolchain, {name: total_in(Path(f"{dump}.{n}")) for n, name in enumerate(names, 1)}


def read_counts() -> dict[str, Counts]:
    """The file has a row for each case, and a column for each toolchain."""
    recorded: dict[str, Counts] = {}
    with COUNTS.open(newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            name = row.pop("case")
            for toolchain, text in row.items():
                recorded.setdefault(toolchain, {}).update({name: int(text)} if text != "-" else {})
    return recorded


def write_counts(recorded: dict[str, Counts], names: list[str]) -> None:
    with COUNTS.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["case", *recorded])
        writer.writerows([name, *(c.get(name, "-") for c in recorded.values())] for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help=f"record the counts in {COUNTS.name}")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build directory")
    options = parser.parse_args()

    toolchain, counts = count(options.build.resolve())
    recorded = read_counts()
    before = recorded.get(toolchain, {})
    growths = {name: now / before[name] - 1 for name, now in counts.items() if name in before}
    print(f"Instructions with {toolchain}")
    for name, now in counts.items():
        print(f"{name:<16}{now:>10}" + (f"{growths[name]:>+9.1%}" if name in growths else ""))

    rewrite = f"{Path(__file__).resolve().relative_to(ROOT)} --write"
    if options.write:
        write_counts(recorded | {toolchain: counts}, list(counts))
    elif toolchain not in recorded:
        print(f"NOT COMPARED: the counts are for {' and '.join(recorded)}. `{rewrite}` adds these.")
    elif unknown := [name for name in counts if name not in growths]:
        sys.exit(f"No count is recorded for {', '.join(unknown)}. Run `{rewrite}`.")
    elif grown := [name for name, growth in growths.items() if growth > MOST_GROWTH]:
        sys.exit(f"Grown by over {MOST_GROWTH:.0%}: {', '.join(grown)}. If meant, run `{rewrite}`.")
    elif min(growths.values()) < -MOST_GROWTH:
        print(f"Some have shrunk. Run `{rewrite}` to hold them there.")


if __name__ == "__main__":
    main()
