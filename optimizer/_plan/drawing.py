"""Plans as pictures, for notebooks."""

from html import escape

from optimizer._formats.levels import describe
from optimizer._plan.explain import Explanation, format_count, format_seconds
from optimizer._plan.schedule import Schedule

# In pixels, for a monospace font of 12.
_CHARACTER, _LINE, _GAP, _INDENT = 7.3, 16, 8, 24
_OPERAND, _STEP = "#eef1f5", "#dcebff"


def svg(schedule: Schedule) -> str:
    """An einsum's plan as a tree, with the result at the top and each step's inputs indented beneath it."""
    operands, words = len(schedule.operands), Explanation(schedule)
    shapes, width, top = [], 0.0, _GAP
    # (tensor, depth, the foot of its reader's box)
    pending = [(operands + len(schedule.steps) - 1, 0, 0)]
    while pending:
        tensor, depth, foot = pending.pop()
        lines = _operand(schedule, words, tensor) if tensor < operands else _step(schedule, words, tensor - operands)
        left = _GAP + depth * _INDENT
        across, down = max(map(len, lines)) * _CHARACTER + 2 * _GAP, len(lines) * _LINE + _GAP
        if depth:
            shapes.append(
                f'<path d="M{left - _INDENT // 2} {foot}V{top + down // 2}H{left}" fill="none" stroke="#789"/>'
            )
        fill = _OPERAND if tensor < operands else _STEP
        shapes.append(f'<rect x="{left}" y="{top}" width="{across:.0f}" height="{down}" rx="5" fill="{fill}"/>')
        shapes += [
            f'<text x="{left + _GAP}" y="{top + row * _LINE}">{escape(line)}</text>'
            for row, line in enumerate(lines, 1)
        ]
        if tensor >= operands:
            inputs = schedule.steps[tensor - operands].inputs
            pending += [(access.tensor, depth + 1, top + down) for access in reversed(inputs)]
        width, top = max(width, left + across + _GAP), top + down + _GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{top}" viewBox="0 0 {width:.0f} {top}" '
        f'font-family="monospace" font-size="12" fill="#123" role="img">'
        f"<title>Plan for {escape(words.title())}</title>{''.join(shapes)}</svg>"
    )


def _operand(schedule: Schedule, words: Explanation, tensor: int) -> list[str]:
    axes = next(access.axes for step in schedule.steps for access in step.inputs if access.tensor == tensor)
    shape = " × ".join(f"{size:,}" for size in schedule.shape(axes)) or "scalar"
    return [f"{words.names[tensor]}[{words.labels(axes)}]: {shape}" + ", sparse" * schedule.operands[tensor].sparse]


def _step(schedule: Schedule, words: Explanation, number: int) -> list[str]:
    step = schedule.steps[number]
    estimate = step.estimate
    return [
        words.formula(number),
        f"{words.method(step)}, into {describe(step.levels)}",
        f"{format_count(estimate.nnz)} nonzeros, {format_count(estimate.flops)} flops, "
        + format_seconds(estimate.seconds),
    ]
