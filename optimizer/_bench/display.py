"""A report as tables and as a chart."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from optimizer._bench.report import Figure, Report, Row

SYNTHETIC = "Seeded, skewed SYNTHETIC data stands in for the real data sets; give --data DIR to use those."


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if isinstance(value, float):
        return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return "" if value is None else str(value)


def _figure_row(figure: Figure) -> Row:
    side = ">=" if figure.higher_is_better else "<="
    return {
        "figure": figure.name,
        "value": f"{'> ' * figure.bound}{cell(figure.value)} {figure.unit}".strip(),
        "target": None if figure.target is None else f"{side} {figure.target:g}",
        "met": figure.met,
    }


def print_report(report: Report, title: str, console: Console) -> None:
    """The tables are valid Markdown. Cells are `Text`, so that a config's words are never read as markup."""
    console.print(Text(f"# {title}\n", "bold"))
    if report.synthetic:
        console.print(Text(SYNTHETIC + "\n", "yellow"))
    for name, rows in (report.tables | {"Figures": list(map(_figure_row, report.figures))}).items():
        if rows:
            columns = list(dict.fromkeys(column for row in rows for column in row))
            table = Table(box=box.MARKDOWN)
            for column in columns:
                numeric = any(type(row.get(column)) in (int, float) for row in rows)
                table.add_column(Text(column), justify="right" if numeric else "left", overflow="fold")
            for row in rows:
                table.add_row(*(Text(cell(row.get(column))) for column in columns))
            console.print(Text(f"## {name}", "bold"), table)
    for failure in report.failures:
        console.print(Text(f"FAILED: {failure}", "red"))


def draw_chart(report: Report, title: str, path: Path) -> None:
    """Each figure as a dot on a log scale, joined to its target."""
    from matplotlib import figure as canvas

    figures = [figure for figure in report.figures if figure.value > 0]
    chart = canvas.Figure((9, 1.5 + 0.3 * len(figures)), layout="constrained")
    axes = chart.subplots()
    for place, figure in enumerate(figures):
        colour = {True: "#0072b2", False: "#d55e00", None: "#777777"}[figure.met]
        if figure.target:
            axes.plot([figure.target, figure.value], [place, place], color=colour, linewidth=1)
            axes.plot(figure.target, place, "k|", markersize=12)
        axes.plot(figure.value, place, ">" if figure.bound else "o", color=colour)
    labels = [f"{figure.name}: {_figure_row(figure)['value']}" for figure in figures]
    axes.set_yticks(range(len(figures)), labels, parse_math=False)
    axes.set(xscale="log", ylim=(len(figures), -1), xlabel="dot: measured (orange if it misses); tick: target")
    axes.grid(axis="x", alpha=0.3)
    chart.suptitle(title + " (synthetic data)" * report.synthetic, parse_math=False)
    chart.savefig(path)
