"""Plans as pictures, for notebooks."""

from html import escape

from optimizer._formats.levels import describe
from optimizer._plan.explain import format_count, format_seconds, formula, tensor_name
from optimizer._plan.schedule import Schedule

# In pixels, for a monospace font of 12.
_CHARACTER, _LINE, _GAP, _INDENT = 7.3, 16, 8, 24
_OPERAND, _STEP = "#eef1f5", "#dcebff"


def svg(schedule: Schedule) -> str:
    """The plan as a tree, with the result at the top and each step's inputs indented beneath it."""
    operands = len(schedule.operands)
    shapes, width, top = [], 0.0, _GAP
    # (tensor, depth, the foot of its reader's box)
    pending = [(operands + len(schedule.steps) - 1, 0, 0)]
    while pending:
        tensor, depth, foot = pending.pop()
        lines = _operand(schedule, tensor) if tensor < operands else _step(schedule, tensor - operands)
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
        f"<title>Plan for {escape(str(schedule.query))}</title>{''.join(shapes)}</svg>"
    )


def _operand(schedule: Schedule, tensor: int) -> list[str]:
    query = schedule.query
    axes = query.inputs[tensor]
    labels = ",".join(query.labels[index] for index in axes)
    shape = " × ".join(f"{size:,}" for size in query.shape(axes)) or "scalar"
    return [f"{tensor_name(schedule, tensor)}[{labels}]: {shape}" + ", sparse" * schedule.operands[tensor].sparse]


def _step(schedule: Schedule, number: int) -> list[str]:
    step = schedule.steps[number]
    loops = ",".join(schedule.query.labels[index] for index in step.loops) or "none"
    estimate = step.estimate
    return [
        formula(schedule, number),
        f"{'loops ' + loops if step.kernel == 'loops' else step.kernel}, into {describe(step.levels)}",
        f"{format_count(estimate.nnz)} nonzeros, {format_count(estimate.flops)} flops, "
        + format_seconds(estimate.seconds),
    ]
