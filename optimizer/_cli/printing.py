"""Writing to standard output and standard error."""

import sys


def echo(text: str, stderr: bool = False, end: str = "\n") -> None:
    """It flushes, so that text keeps its place among tables, which are written as bytes."""
    if (stream := sys.stderr if stderr else sys.stdout) is not None:
        print(text, end=end, file=stream, flush=True)


def show(text: str, stderr: bool = False) -> None:
    """A plan or a comparison, with its headings picked out on a terminal."""
    from rich.console import Console

    console = Console(stderr=stderr, highlight=False, soft_wrap=True)
    styled = console.render_str(text, markup=False, emoji=False)
    styled.highlight_regex(r"(?m)^(step \d+|scheduler .*|default|greedy|cost|rejected|phases)\b", "bold")
    styled.highlight_regex(r"(?m)^  actual .*", "green")
    console.print(styled)
