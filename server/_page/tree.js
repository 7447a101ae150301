// A plan's flow of tensors, with the operands on the left and the result on the right.
import { colour, html, svg } from "./elements.js";
import { count } from "./figures.js";

const BOX_WIDTH = 132;
const BOX_HEIGHT = 22;
const COLUMN = 156;
const ROW = 28;
const CHARACTERS_IN_A_BOX = 17;

// `operands` holds their labels. Tensors are numbered with the operands first, then each step's output.
export function drawTree(steps, operands) {
  const boxes = new Map();
  let rows = 0;

  function place(tensor) {
    if (boxes.has(tensor)) return boxes.get(tensor);
    const step = steps[tensor - operands.length];
    const inputs = step?.inputs.map(place) ?? [];
    const label = step ? `${step.formula.split(" = ")[0]} ${count(step.nnz)}` : operands[tensor];
    const box = { tensor, step, inputs, label, x: 0, y: 0 };
    if (inputs.length) {
      box.x = Math.max(...inputs.map((input) => input.x)) + COLUMN;
      box.y = (inputs[0].y + inputs.at(-1).y) / 2;
      // Steps that share their inputs would otherwise land on each other.
      while ([...boxes.values()].some((other) => other.x === box.x && Math.abs(other.y - box.y) < ROW)) {
        box.y += ROW / 2;
      }
    } else {
      box.y = ROW * (rows + 0.5);
      rows += 1;
    }
    boxes.set(tensor, box);
    return box;
  }

  for (let number = steps.length - 1; number >= 0; number--) place(operands.length + number);
  const placed = [...boxes.values()];
  const width = Math.max(0, ...placed.map((box) => box.x)) + BOX_WIDTH + 2;
  const height = Math.max(0, ...placed.map((box) => box.y)) + ROW / 2;
  const size = { viewBox: `-1 0 ${width} ${height}`, style: { maxWidth: `${width}px`, minWidth: `${0.6 * width}px` } };
  const lines = placed.map((box) => box.inputs.map((input) => drawLine(input, box)));
  return html("div", { class: "tree" }, svg("svg", size, lines, placed.map(drawBox)));
}

// Its width grows with the logarithm of the nonzeros that it carries.
function drawLine(from, { x, y }) {
  const width = from.step ? Math.min(12, 1 + Math.log10(1 + from.step.nnz)) : 1.5;
  const path = `M${from.x + BOX_WIDTH} ${from.y}H${x - 24}C${x - 10} ${from.y} ${x - 14} ${y} ${x} ${y}`;
  return svg("path", { d: path, "stroke-width": width });
}

function drawBox({ tensor, step, label, x, y }) {
  const frame = { x: -BOX_WIDTH / 2, y: -BOX_HEIGHT / 2, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 5 };
  const squeezed = { textLength: BOX_WIDTH - 8, lengthAdjust: "spacingAndGlyphs" };
  return svg(
    "g",
    { class: step ? "made" : "given", transform: `translate(${x + BOX_WIDTH / 2} ${y})` },
    svg("title", {}, step?.formula ?? label),
    svg("rect", step ? frame : { ...frame, style: { stroke: colour(tensor) } }),
    svg("text", label.length > CHARACTERS_IN_A_BOX ? squeezed : {}, label),
  );
}
