"""Writes a run as a Markdown page, a TSV and a chart, with the figures that sum it up."""

import csv
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean

from .cases import REAL_LOOKING, Case
from .chart import draw_chart
from .machine import describe_machine, last_cache_bytes
from .measure import CONTENDERS, PEERS, RIVALS, Row

# Below this, a call's fixed cost outweighs its bytes.
FLOOR_FROM_BYTES = 256 * 1024
# A smaller difference is neither a win nor a loss.
NOISE = 1.03
LEGEND = (
    "Times are microseconds a call. *lacks*: the contender does not offer the case. *missing*: it"
    " did not load. *failed*: it raised an error. A case that no peer ran has no speed-up."
    " A time marked ! is that of a rival whose output failed the check; it still counts in the"
    " means. *twin* is normkit on the same case with centred data, f32 for integers, no mask and"
    " one layout throughout."
)


@dataclass
class Run:
    contenders: list[str]
    method: str
    has_every_case: bool
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    probes: list[Row] = field(default_factory=list)

    @property
    def thread_counts(self) -> list[int]:
        return sorted({row.threads for row in self.rows + self.probes}, reverse=True)

    @property
    def isa(self) -> str:
        return self.versions["normkit"].rpartition(", ")[2]

    def setting(self, threads: int) -> str:
        return f"{self.isa}, {threads_text(threads)}"

    def rows_at(self, threads: int) -> list[Row]:
        return [row for row in self.rows if row.threads == threads]


def threads_text(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def microseconds(seconds: float) -> str:
    value = 1e6 * seconds
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def cell(row: Row, name: str) -> str:
    if name not in row.seconds:
        reason = row.reasons.get(name, "wrong" if name in row.wrong else "-")
        return "-" if (name, reason) == ("twin", "lacks") else reason
    return microseconds(row.seconds[name]) + "!" * (name in row.wrong)


def ratio_text(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def table(lines: list[list[str]], text_columns: int) -> str:
    rule = ["---" if column < text_columns else "--:" for column in range(len(lines[0]))]
    return "\n".join(f"| {' | '.join(line)} |" for line in [lines[0], rule, *lines[1:]])


def spread(ratios: dict[str, float], worst: Callable[..., str]) -> str:
    if not ratios:
        return "-"
    name = worst(ratios, key=ratios.__getitem__)
    mean = geometric_mean(ratios.values())
    return f"{mean:.2f}x of {len(ratios)}; worst {ratios[name]:.2f}x, {name}"


def losses(speedups: dict[str, float]) -> dict[str, float]:
    return dict(sorted(((n, s) for n, s in speedups.items() if s * NOISE < 1), key=itemgetter(1)))


def figures(rows: list[Row]) -> dict[str, str]:
    """Each is a geometric mean over the cases that have it, with their number and the worst."""
    cache = last_cache_bytes()

    def ratios(
        of: Callable[[Row], float | None], where: Callable[[Case], object] = bool
    ) -> dict[str, float]:
        return {row.case.name: ratio for row in rows if where(row.case) and (ratio := of(row))}

    def speedups(over: str) -> dict[str, float]:
        return ratios(lambda row: row.ratio(over, "normkit"))

    def cost(beside: str, where: Callable[[Case], object]) -> str:
        return spread(ratios(lambda row: row.ratio("normkit", beside), where), max)

    def count_lost(all_speedups: dict[str, float]) -> str:
        return f"{len(losses(all_speedups))} of {len(all_speedups)}" if all_speedups else "-"

    def over_right(names: Iterable[str]) -> dict[str, float]:
        return ratios(lambda row: row.ratio(row.best_of(set(names) - row.wrong), "normkit"))

    return {
        "speed-up over the earlier build": spread(speedups("earlier"), min),
        "speed-up over the best peer": spread(ratios(lambda row: row.speedup), min),
        "speed-up over PyTorch": spread(speedups("torch"), min),
        "speed-up over the plain loop": spread(speedups("loop"), min),
        "cases lost to the earlier build": count_lost(speedups("earlier")),
        "cases lost to a peer that is right": count_lost(over_right(PEERS)),
        "cases lost to such a peer or the loop": count_lost(over_right(RIVALS)),
        "time over a copy, from 256 KB up": cost("floor", lambda c: c.bytes >= FLOOR_FROM_BYTES),
        "time over a copy, beyond the last cache": cost(
            "floor", lambda c: cache and c.reread_bytes < cache < c.bytes
        ),
        "real-looking data over centred": cost("twin", lambda c: c.option_set & REAL_LOOKING),
        "s8 and u8 over f32": cost("twin", lambda c: c.is_quantized),
    }


def lost_cases(rows: list[Row]) -> list[str]:
    lines = []
    for row in rows:
        right = (name for name in ["earlier", *RIVALS] if name not in row.wrong)
        speedups = {CONTENDERS[n]: ratio for n in right if (ratio := row.ratio(n, "normkit"))}
        if lost := losses(speedups):
            to = ", ".join(f"{ratio:.2f}x over {name}" for name, ratio in lost.items())
            lines.append(f"- {row.case.name}: {to}")
    return lines


def growth(probes: dict[str, Row]) -> dict[str, float]:
    """Time per byte of each probe named *_x10, over that of its namesake."""
    per_byte = {
        name: row.seconds["normkit"] / row.case.bytes
        for name, row in probes.items()
        if "normkit" in row.seconds
    }
    return {
        name: per_byte[f"{name}_x10"] / time
        for name, time in per_byte.items()
        if f"{name}_x10" in per_byte
    }


def probe_lines(probes: dict[str, Row]) -> list[str]:
    lines = []
    if (tiny := probes.get("tiny")) and (ratio := tiny.ratio("normkit", "onednn")):
        lines.append(f"A 1x16 call takes {cell(tiny, 'normkit')} us, {ratio:.2f}x oneDNN's.")
    if growths := growth(probes):
        lines.append(f"Time per byte at ten times the size: {spread(growths, max)}.")
    return lines


def gaps_in(run: Run, rows: list[Row]) -> list[str]:
    """A rival that is absent or fails could only flatter normkit."""
    gaps = [] if run.has_every_case else ["some cases"]
    for name in RIVALS:
        faults = [row.case.name for row in rows if row.reasons.get(name, "lacks") != "lacks"]
        if run.versions.get(name, "missing").startswith("missing"):
            gaps.append(RIVALS[name])
        elif faults:
            gaps.append(f"{RIVALS[name]} on {' and '.join(faults)}")
    return gaps


def summary(run: Run, threads: int) -> str:
    rows, parts = run.rows_at(threads), []
    probes = {row.case.name: row for row in run.probes if row.threads == threads}
    if rows:
        names = list(dict.fromkeys(row.case.table for row in rows))
        columns = [figures([row for row in rows if row.case.table == name]) for name in names]
        lines = [[what, *(column[what] for column in columns)] for what in columns[0]]
        measured = [line for line in lines if set(line[1:]) != {"-"}]
        parts.append(table([[run.setting(threads), *names], *measured], 1 + len(names)))
    if lost := lost_cases(rows):
        parts += [f"Lost by over {NOISE - 1:.0%}, {run.setting(threads)}:", "\n".join(lost)]
    parts += probe_lines(probes)
    if gaps := gaps_in(run, [*rows, *probes.values()]):
        parts.append(f"The run lacks {', '.join(gaps)}.")
    return "\n\n".join(parts)


def preamble(run: Run) -> str:
    versions = (
        f"- {CONTENDERS[name]}: {text}"
        for name, text in run.versions.items()
        if name not in ("floor", "twin")
    )
    return "\n".join([f"{describe_machine()}. {run.method}\n", *versions])


def times_table(run: Run, rows: list[Row]) -> str:
    lines = [["case", "shape", *(CONTENDERS[name] for name in run.contenders)]]
    lines[0] += ["speed-up", "time/floor"]
    for row in rows:
        times = [cell(row, name) for name in run.contenders]
        ratios = [ratio_text(row.speedup), ratio_text(row.over_floor)]
        lines.append([row.case.name, f"{row.case.shape} {row.case.dtype}", *times, *ratios])
    return table(lines, text_columns=2)


def write_page(run: Run, path: Path) -> None:
    parts = ["# Benchmark", preamble(run), LEGEND]
    for threads in run.thread_counts:
        parts += [f"## {run.setting(threads)}", summary(run, threads)]
        parts += [times_table(run, rows)] if (rows := run.rows_at(threads)) else []
    if run.probes:
        parts += [f"## Probes, {run.setting(run.probes[0].threads)}", times_table(run, run.probes)]
    path.write_text("\n\n".join(parts) + "\n")


def write_tsv(run: Run, path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        times = [f"{name}_us" for name in run.contenders]
        writer.writerow(
            ["case", "threads", "isa", *times, "best_peer", "speedup", "time/floor", "wrong"]
        )
        for row in run.rows + run.probes:
            times = [cell(row, name).rstrip("!") for name in run.contenders]
            wrong = ",".join(sorted(row.wrong)) or "-"
            ratios = [row.best_peer or "-", ratio_text(row.speedup), ratio_text(row.over_floor)]
            writer.writerow([row.case.name, row.threads, run.isa, *times, *ratios, wrong])


def write_all(run: Run, directory: Path) -> None:
    write_tsv(run, directory / "results.tsv")
    write_page(run, directory / "results.md")
    if run.rows:
        threads = run.thread_counts[0]
        draw_chart(run.rows_at(threads), run.setting(threads), directory / "chart.png")
