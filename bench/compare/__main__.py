"""Times normkit beside its peers and a plain copy, installing what that needs."""

import argparse
import os
import signal
import sys
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

from . import install, report
from .cases import BENCH, Case, read_cases
from .measure import CONTENDERS, Field, Row


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError
    return int(text)


def thread_list(text: str) -> list[int]:
    return sorted(set(map(positive, text.split(","))))


def contender_list(text: str) -> list[str]:
    chosen = {"normkit", *text.split(",")}
    if not chosen <= CONTENDERS.keys():
        raise argparse.ArgumentTypeError(f"choose from {','.join(CONTENDERS)}")
    return [name for name in CONTENDERS if name in chosen]


def absolute(text: str) -> Path:
    return Path(text).resolve()


def parse_options() -> argparse.Namespace:
    build = BENCH.parent / "build-bench"
    parser = argparse.ArgumentParser(
        "bench/run", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="names of cases or probes, such as 'ln_*'")
    add("--contenders", type=contender_list, default=",".join(CONTENDERS), help="whom to time")
    add("--earlier", metavar="COMMIT", help="also time this commit, or this libnormkit.so")
    add("--threads", type=thread_list, default="1,2", help="the probes use the largest count")
    add("--rounds", type=positive, default=4, help="the best of their medians counts")
    add("--close-rounds", type=natural, default=0, help="more, for whoever is near or ahead")
    add("--milliseconds", type=positive, default=30, help="a contender's turn in a round")
    add("--avx2", action="store_true", help="hold everyone to AVX2, but for ONNX Runtime")
    add("--cases", type=absolute, action="append", help="a table in place of the two; may repeat")
    add("--no-probes", action="store_true", help="leave out probes.tsv")
    add("--check", action="store_true", help="time nothing: check outputs, and fill the cache")
    add("--output", type=absolute, default=build / "results", help="for the tables and the chart")
    add("--build", type=absolute, default=build, help="the build directory")
    add(
        "--cache",
        type=absolute,
        default=os.environ.get("NORMKIT_BENCH_CACHE", build / "cache"),
        help="for the peers and torch.compile's code; also set by NORMKIT_BENCH_CACHE",
    )
    options = parser.parse_args()
    options.seconds = options.milliseconds / 1000

    if options.check:
        options.rounds = options.close_rounds = 0
    options.commit = None
    if not options.earlier:
        options.contenders = [name for name in options.contenders if name != "earlier"]
    else:
        options.contenders = contender_list(",".join([*options.contenders, "earlier"]))
        options.commit = install.find_commit(options.earlier)
        if not options.commit and not Path(options.earlier).is_file():
            parser.error(f"--earlier: '{options.earlier}' is neither a commit nor a file")

    cases = []
    for path in options.cases or [BENCH / "cases.tsv", BENCH / "variants.tsv"]:
        try:
            cases += read_cases(path)
        except (OSError, TypeError) as error:
            parser.error(f"{path} is not a table like bench/cases.tsv: {error}")
    tables = cases, [] if options.no_probes else read_cases(BENCH / "probes.tsv")
    for pattern in options.patterns:
        if not any(fnmatchcase(case.name, pattern) for table in tables for case in table):
            parser.error(f"no case or probe matches '{pattern}'")
    options.chosen, options.probes = (
        [case for case in table if any(fnmatchcase(case.name, p) for p in options.patterns)]
        for table in tables
    )
    options.has_every_case = options.chosen == cases
    return options


def probe_contenders(probe: Case, contenders: list[str]) -> list[str]:
    return [n for n in contenders if n == "normkit" or (n, probe.name) == ("onednn", "tiny")]


def show_progress(row: Row, done: int, total: int) -> None:
    cells = [
        f"{name} {report.cell(row, name)}" for name in CONTENDERS if report.cell(row, name) != "-"
    ]
    speedup = f"  => {row.speedup:.2f}x" if row.speedup else ""
    where = f"[{done}/{total}] {row.case.name}, {report.threads_text(row.threads)}"
    print(f"{where:<42} {'  '.join(cells)}{speedup}", file=sys.stderr)


def measure_all(options: argparse.Namespace, run: report.Run) -> None:
    total = len(options.chosen) * len(options.threads) + len(options.probes)
    for threads in options.threads:
        work = [(run.rows, case, options.contenders) for case in options.chosen]
        if threads == options.threads[-1]:
            work += [
                (run.probes, p, probe_contenders(p, options.contenders)) for p in options.probes
            ]
        if not work:
            continue
        with closing(Field(options, threads)) as field:
            field.start()
            run.versions = field.versions
            for rows, case, names in work:
                rows.append(field.measure(case, names))
                show_progress(rows[-1], len(run.rows + run.probes), total)


def main() -> None:
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    install.enter_environment(options.cache)
    install.install_peers(options.cache, options.contenders)
    install.build(options.build, options.cache)
    if options.commit:
        options.earlier_library = install.build_commit(options.commit, options.cache)
    elif options.earlier:
        options.earlier_library = absolute(options.earlier)

    # Stopped workers cannot end themselves, so this process must live to end them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    method = f"The best of {options.rounds} alternating rounds of medians."
    if options.close_rounds:
        method += f" Close and lost cases had {options.close_rounds} more."
    method += " Held to AVX2, but for ONNX Runtime." if options.avx2 else ""
    method += (
        f" The earlier build is {options.commit or options.earlier}." if options.earlier else ""
    )
    run = report.Run(options.contenders, method, options.has_every_case)
    measure_all(options, run)
    if not options.check:
        report.write_all(run, options.output)
        print(f"\n{report.preamble(run)}")
        for threads in reversed(run.thread_counts):
            print(f"\n{report.summary(run, threads)}")
        print(f"\nThe tables and the chart are in {options.output}")
    if faulty := {row.case.name for row in run.rows + run.probes if row.normkit_failed}:
        sys.exit(f"normkit did not pass {', '.join(sorted(faulty))}")


if __name__ == "__main__":
    main()
