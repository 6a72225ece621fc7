"""Writes a run as a Markdown page, a TSV and a chart, and sets it against the targets."""

import csv
import os
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

from .measure import CONTENDERS, PEERS, Row

# Below this, a call's fixed cost outweighs its bytes.
FLOOR_FROM_BYTES = 256 * 1024
LEGEND = (
    "Times are microseconds a call. *lacks*: the contender does not offer the case. *missing*: it"
    " did not load. *failed*: it raised an error. A case that no peer ran has no speed-up."
    " A time marked ! is that of a peer whose output failed the check; it still counts."
)


@dataclass
class Run:
    contenders: list[str]
    method: str
    held_to_avx2: bool
    has_every_case: bool
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    probes: list[Row] = field(default_factory=list)

    @property
    def thread_counts(self) -> list[int]:
        return sorted({row.threads for row in self.rows + self.probes}, reverse=True)

    def rows_at(self, threads: int) -> list[Row]:
        return [row for row in self.rows if row.threads == threads]


def threads_text(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def microseconds(seconds: float) -> str:
    value = 1e6 * seconds
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def cell(row: Row, name: str) -> str:
    if name not in row.seconds:
        return row.reasons.get(name, "-")
    return microseconds(row.seconds[name]) + "!" * (name in row.wrong)


def ratio_text(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def table(lines: list[list[str]], text_columns: int) -> str:
    rule = ["---" if column < text_columns else "--:" for column in range(len(lines[0]))]
    return "\n".join(f"| {' | '.join(line)} |" for line in [lines[0], rule, *lines[1:]])


def target(what: str, figure: float | None, relation: str, limit: float, note: str) -> list[str]:
    goal = f"{relation} {limit}x"
    if figure is None:
        return [what, goal, "not measured", ""]
    met = figure >= limit if relation == "at least" else figure <= limit
    return [what, goal, f"{figure:.2f}x ({note})", "met" if met else "missed"]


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


def gaps_in(run: Run, rows: list[Row]) -> list[str]:
    """What a verdict would need. A peer that is absent or fails could only flatter normkit."""
    gaps = [] if run.has_every_case else ["some cases"]
    for name, label in CONTENDERS.items():
        faults = [row.case.name for row in rows if row.reasons.get(name, "lacks") != "lacks"]
        if run.versions.get(name, "missing").startswith("missing"):
            gaps.append(label)
        elif faults:
            gaps.append(f"{label} on {' and '.join(faults)}")
    return gaps


def targets(run: Run, threads: int) -> str:
    rows = run.rows_at(threads)
    speedups = {row.case.name: row.speedup for row in rows if row.speedup}
    floors = [r.over_floor for r in rows if r.over_floor and r.case.bytes >= FLOOR_FROM_BYTES]
    probes = {row.case.name: row for row in run.probes if row.threads == threads}
    growths = growth(probes)
    tiny = probes.get("tiny")
    mean = geometric_mean(speedups.values()) if speedups else None
    worst = min(speedups, key=speedups.__getitem__, default="")
    steepest = max(growths, key=growths.__getitem__, default="")
    counted = f"{len(speedups)} cases"
    # Where AVX2 is the best that the CPU has, every run holds everyone to it.
    versions = " ".join(run.versions.values()).lower()
    on_avx2 = run.versions["normkit"].endswith("avx2") and (
        run.held_to_avx2 or not re.search("avx512|amx", versions + cpu_field("flags"))
    )
    lines = [
        [threads_text(threads), "target", "reached", ""],
        target("speed-up over the best peer, geometric mean", mean, "at least", 2.0, counted),
        target("the worst single case", speedups.get(worst), "at least", 0.95, worst),
        target(
            "time over the floor from 256 KB up, geometric mean",
            geometric_mean(floors) if floors else None,
            "at most",
            1.4,
            f"{len(floors)} cases",
        ),
        target(
            "a 1x16 call with its planning, over oneDNN's execute",
            tiny.ratio("normkit", "onednn") if tiny else None,
            "at most",
            0.2,
            f"{cell(tiny, 'normkit')} and {cell(tiny, 'onednn')} us" if tiny else "",
        ),
        target("speed-up on AVX2", mean if on_avx2 else None, "at least", 1.7, counted),
        target(
            "time per byte at ten times the size, the worst probe",
            growths.get(steepest),
            "at most",
            1.2,
            steepest,
        ),
    ]
    if gaps := gaps_in(run, rows + list(probes.values())):
        for line in lines[1:]:
            line[-1] = line[-1] and "no verdict"
        return f"{table(lines, text_columns=4)}\n\nThe run lacks {', '.join(gaps)}."
    return table(lines, text_columns=4)


def cpu_field(name: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{name}\s*: (.*)", info.read_text() if info.exists() else "", re.MULTILINE)
    return found[1] if found else ""


def times_table(run: Run, rows: list[Row]) -> str:
    lines = [["case", "shape", *(CONTENDERS[name] for name in run.contenders)]]
    lines[0] += ["speed-up", "time/floor"]
    for row in rows:
        times = [cell(row, name) for name in run.contenders]
        ratios = [ratio_text(row.speedup), ratio_text(row.over_floor)]
        lines.append([row.case.name, f"{row.case.shape} {row.case.dtype}", *times, *ratios])
    return table(lines, text_columns=2)


def write_page(run: Run, path: Path) -> None:
    cpu = cpu_field("model name") or platform.machine()
    versions = [f"- {CONTENDERS[n]}: {text}" for n, text in run.versions.items() if n != "floor"]
    parts = ["# Benchmark", f"{cpu}, {os.cpu_count()} logical cores. {run.method}"]
    parts += ["\n".join(versions), LEGEND]
    for threads in run.thread_counts:
        parts += [f"## {threads_text(threads)}", targets(run, threads)]
        parts += [times_table(run, rows)] if (rows := run.rows_at(threads)) else []
    if run.probes:
        parts += [f"## Probes, {threads_text(run.probes[0].threads)}", times_table(run, run.probes)]
    path.write_text("\n\n".join(parts) + "\n")


def write_tsv(run: Run, path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        times = [f"{name}_us" for name in run.contenders]
        writer.writerow(["case", "threads", *times, "best_peer", "speedup", "time/floor", "wrong"])
        for row in run.rows + run.probes:
            times = [cell(row, name).rstrip("!") for name in run.contenders]
            wrong = ",".join(sorted(row.wrong)) or "-"
            ratios = [row.best_peer or "-", ratio_text(row.speedup), ratio_text(row.over_floor)]
            writer.writerow([row.case.name, row.threads, *times, *ratios, wrong])


def draw_chart(rows: list[Row], path: Path) -> None:
    """Each contender's time over normkit's. Marks beyond the axis stand on its edge."""
    from matplotlib.figure import Figure

    ticks = [0.25, 0.5, 1, 2, 4, 8, 16, 32]
    figure = Figure(figsize=(8, 1.6 + 0.2 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    colors = "#888888", "#0072b2", "#d55e00", "#e69f00", "#009e73"
    for name, marker, color in zip(["floor", *PEERS], "|osD^", colors, strict=True):
        ratios = {at: ratio for at, row in enumerate(rows) if (ratio := row.ratio(name, "normkit"))}
        if ratios:
            shown = [min(max(ratio, ticks[0]), ticks[-1]) for ratio in ratios.values()]
            axes.scatter(
                shown, list(ratios), 24, color, marker=marker, label=CONTENDERS[name], clip_on=False
            )
    axes.axvline(1, color="black", linewidth=1, label="normkit")
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(ticks, [f"≤{ticks[0]}", *map(str, ticks[1:-1]), f"≥{ticks[-1]}"])
    axes.set_yticks(range(len(rows)), [row.case.name for row in rows], fontsize=8)
    axes.set(xlim=(ticks[0], ticks[-1]), ylim=(len(rows), -1), axisbelow=True)
    axes.set_xlabel(f"time over normkit's, {threads_text(rows[0].threads)} (right is slower)")
    axes.grid(color="#e8e8e8")
    figure.legend(loc="outside upper center", ncols=6, fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)


def write_all(run: Run, directory: Path) -> None:
    write_tsv(run, directory / "results.tsv")
    write_page(run, directory / "results.md")
    if run.rows:
        draw_chart(run.rows_at(run.thread_counts[0]), directory / "chart.png")
