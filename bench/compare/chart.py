"""Draws a run's times."""

from pathlib import Path

from .measure import CONTENDERS, RIVALS, Row


def draw_chart(rows: list[Row], setting: str, path: Path) -> None:
    """Each contender's time over normkit's. Marks beyond the axis stand on its edge."""
    from matplotlib.figure import Figure  # It is installed after this module is imported.

    ticks = [0.25, 0.5, 1, 2, 4, 8, 16, 32]
    figure = Figure(figsize=(8, 1.6 + 0.2 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    colors = "#888888", "#cc79a7", "#0072b2", "#d55e00", "#e69f00", "#009e73"
    for name, marker, color in zip(["floor", *RIVALS], "|xosD^", colors, strict=True):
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
    axes.set_xlabel(f"time over normkit's, {setting} (right is slower)")
    axes.grid(color="#e8e8e8")
    figure.legend(loc="outside upper center", ncols=7, fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)
