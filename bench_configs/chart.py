"""Draws the charts of a page from its own tables, so that the two cannot differ: `chart.py docs/performance.md`.

An SVG image stands for the table that follows it. Each column with "ratio" in its title becomes a series of marks.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from matplotlib import rc_context
from matplotlib.figure import Figure

Table = list[list[str]]
MARKS = [("o", "#0072b2"), ("x", "#d55e00"), ("s", "#009e73")]


def charts_of(page: Path) -> Iterator[tuple[Path, Table]]:
    target = None
    for node in SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))).walk():
        if node.type == "image" and str(node.attrs["src"]).endswith(".svg"):
            target = page.parent / str(node.attrs["src"])
        elif node.type == "table" and target:
            rows = [row.children for row in node.walk() if row.type == "tr"]
            yield target, [[cell.children[0].content for cell in row] for row in rows]
            target = None


def draw(target: Path, table: Table) -> None:
    titles, *rows = [row for row in table if row[0] != "Geometric mean"]
    chart = Figure((8, 1.3 + 0.25 * len(rows)), layout="constrained")
    axes = chart.subplots()
    axes.axvline(1, color="black", linewidth=1)
    columns = [column for column, title in enumerate(titles) if "ratio" in title.lower()]
    for column, (marker, colour) in zip(columns, MARKS, strict=False):
        places = [place for place, row in enumerate(rows) if re.fullmatch(r"[\d.]+", row[column])]
        axes.plot([float(rows[place][column]) for place in places], places, marker, color=colour, label=titles[column])
    axes.set_yticks(range(len(rows)), [row[0].replace("`", "") for row in rows], parse_math=False)
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5), xlabel="einplan wins to the right of 1")
    low, high = axes.get_xlim()
    ticks = [tick for power in range(-3, 4) for digit in (1, 2, 5) if low <= (tick := digit * 10.0**power) <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    chart.legend(loc="outside upper center", ncols=len(columns), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": target.name}):
        chart.savefig(target, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    for found in charts_of(Path(sys.argv[1])):
        draw(*found)
