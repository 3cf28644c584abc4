"""Results as a picture: each row against its best peer, and the sweep of copy sizes."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.table import Results, size_text

_BLUE, _ORANGE, _OTHER = "#2a7ab0", "#d9822b", "#777777"


def draw(results: Results, path: Path) -> None:
    rows = results["rows"]
    figure = Figure(figsize=(9, 15), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(4, 1))
    _draw_speedups(
        top.subplots(),
        [row for row in rows if row["group"] not in ("sweep", "growth", "general", "math", "compat")],
    )
    directions = {"upload": "NumPy array to the device", "download": "Back into a NumPy array"}
    for axes, (direction, title) in zip(bottom.subplots(1, 2, sharey=True), directions.items(), strict=True):
        _draw_sweep(axes, [row for row in rows if row["nbytes"] and row["title"] == direction], title)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dynacuda"}):
        figure.savefig(path, metadata={"Date": None})


def _draw_speedups(axes: Any, rows: list[Results]) -> None:
    rows = [row for row in rows if row["verdicts"] and row["kind"] != "difference"]
    for place, row in enumerate(rows):
        verdict = row["verdicts"][0]
        speedup = verdict["value"] ** (1 if row["kind"] == "rate" else -1)
        axes.barh(place, speedup - 1, left=1, color=_BLUE if speedup >= 1 else _ORANGE)
        label = f"{speedup:.2f}x {verdict['against']}"
        axes.annotate(label, (max(speedup, 1), place), (5, 0), textcoords="offset points", va="center")
    axes.axvline(1, color=_OTHER, linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlim(0.15, axes.get_xlim()[1] * 5)
    axes.set_yticks(range(len(rows)), [row["title"] for row in rows])
    axes.invert_yaxis()
    axes.set_title("Speed against the best peer. Orange is slower.", size=10)


def _draw_sweep(axes: Any, rows: list[Results], title: str) -> None:
    for name, colour in (("plain copy", _OTHER), ("dynacuda", _BLUE)):
        sizes = [row["nbytes"] for row in rows if name in row["figures"]]
        figures = [row["figures"][name] for row in rows if name in row["figures"]]
        low, median, high = ([figure[key] for figure in figures] for key in ("low", "median", "high"))
        axes.plot(sizes, median, ".-", color=colour, label=name)
        axes.fill_between(sizes, low, high, color=colour, alpha=0.2, linewidth=0)
    ticks = [1 << power for power in (10, 15, 20, 25, 30)]
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, map(size_text, ticks))
    axes.set_ylabel("GB/s")
    axes.set_title(title, size=10)
    axes.legend()
