"""Draws the chart of docs/performance.md: `chart.py OUT.svg RUN.json...`, from saved runs of the `workloads` suite."""

import json
import sys
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def main(target: Path, *runs: Path) -> None:
    rows = [row for run in runs for row in json.loads(run.read_text("utf-8"))["tables"]["Summary"]]
    rows.sort(key=lambda row: row["ratio"])
    places = range(len(rows))
    chart = Figure((8, 1.2 + 0.27 * len(rows)), layout="constrained")
    axes = chart.subplots()
    axes.axvline(1, color="black", linewidth=1)
    axes.plot([row["ratio"] for row in rows], places, "o", color="#0072b2", label="repeated calls")
    axes.plot([row["first calls' ratio"] for row in rows], places, "x", color="#d55e00", label="first call")
    axes.set_yticks(places, [row["case"] for row in rows], parse_math=False)
    axes.set(xscale="log", xlabel="The fastest alternative's time over einplan's. einplan wins to the right of 1.")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left")
    with rc_context({"svg.fonttype": "none"}):
        chart.savefig(target, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
