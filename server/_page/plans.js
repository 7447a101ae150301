import { html, svg } from "./elements.js";

const SHOWN = { default: "a heuristic that reads no sizes", cost: "the cheapest plan found" };

function scaled(value, units) {
  let rank = 0;
  for (; value >= 999.5 && rank < units.length - 1; rank++) value /= 1000;
  return `${value >= 1e6 ? value.toExponential(1) : Number(value.toPrecision(3))} ${units[rank]}`.trim();
}
const count = (value) => scaled(Number(value), ["", "k", "M", "G", "T", "P"]);
const bytes = (value) => scaled(value, ["B", "kB", "MB", "GB", "TB"]);
const time = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"]);

const TOTALS = [
  ["estimated flops", (entry) => entry.plan?.flops, count],
  ["predicted time", (entry) => entry.predicted_seconds, time],
  ["measured time", (entry) => entry.seconds, time],
  ["peak memory", (entry) => entry.peak_bytes ?? entry.plan?.peak_bytes, bytes],
];

export function drawComparison({ schedulers, verdict, agree }) {
  const agreement = { true: " The results agree.", false: " The results differ!" }[agree] ?? "";
  const rivals = Object.keys(SHOWN).map((name) => schedulers[name]);
  const columns = Object.entries(SHOWN).map(([name, subtitle]) => {
    const entry = schedulers[name];
    return html(
      "article",
      { id: name, class: "card" },
      html("h2", {}, `${name} `, html("small", {}, subtitle)),
      entry.error && html("p", { class: "failure" }, entry.error),
      entry.plan && [totals(entry, rivals), tree(entry.steps), entry.steps.map((_, n) => stepCard(entry, n))],
    );
  });
  return [html("p", { id: "verdict", class: "card" }, `${verdict}.${agreement}`), ...columns];
}

function totals(entry, rivals) {
  const rows = TOTALS.filter(([, read]) => read(entry) != null).map(([label, read, format]) => {
    const share = read(entry) / Math.max(...rivals.map((rival) => read(rival) ?? 0)) || 0;
    const bar = html("div", { class: "bar", style: { width: `${100 * share}%` } });
    return [html("dt", {}, label), html("dd", {}, bar), html("dd", {}, format(read(entry)))];
  });
  return html("dl", {}, rows);
}

// Operands are on the left and the result on the right. A line's width grows with the logarithm of its nonzeros.
function tree(steps) {
  const [WIDTH, HEIGHT, COLUMN, ROW] = [132, 22, 156, 28];
  // Tensors are numbered with the operands first, and only the last step's result is never read.
  const first = Math.max(0, ...steps.flatMap((step) => step.inputs)) + 2 - steps.length;
  const placed = new Map(), lines = [], boxes = [];
  let rows = 0;
  function place(tensor, access) {
    if (placed.has(tensor)) return placed.get(tensor);
    const step = steps[tensor - first];
    const accesses = step?.formula.match(/\w+\[[^\]]*\]/g) ?? [];
    const inputs = step?.inputs.map((input, n) => place(input, accesses.at(n - step.inputs.length))) ?? [];
    const x = inputs.length ? Math.max(...inputs.map((input) => input.x)) + COLUMN : 0;
    const y = inputs.length ? (inputs[0].y + inputs.at(-1).y) / 2 : ROW * (rows++ + 0.5);
    for (const input of inputs) {
      const d = `M${input.x + WIDTH} ${input.y}H${x - 24}C${x - 10} ${input.y} ${x - 14} ${y} ${x} ${y}`;
      lines.push(svg("path", { d, "stroke-width": input.weight }));
    }
    const label = step ? `${step.formula.split(" = ")[0]} ${count(step.nnz)}` : (access ?? `x${tensor}`);
    boxes.push(
      svg(
        "g",
        { class: step ? "made" : "", transform: `translate(${x + WIDTH / 2} ${y})` },
        svg("title", {}, step?.formula ?? label),
        svg("rect", { x: -WIDTH / 2, y: -HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: 5 }),
        svg("text", label.length > 17 ? { textLength: WIDTH - 8, lengthAdjust: "spacingAndGlyphs" } : {}, label),
      ),
    );
    const weight = step ? Math.min(12, 1 + Math.log10(1 + step.nnz)) : 1.5;
    return placed.set(tensor, { x, y, weight }).get(tensor);
  }
  for (let number = steps.length; number--; ) place(first + number);
  const width = Math.max(...[...placed.values()].map((box) => box.x)) + WIDTH + 2;
  const size = { viewBox: `-1 0 ${width} ${rows * ROW}`, style: { maxWidth: `${width}px`, minWidth: `${0.6 * width}px` } };
  return html("div", { class: "tree" }, svg("svg", size, lines, boxes));
}

function stepCard({ steps, profile, explanation }, number) {
  const step = steps[number];
  const actual = profile?.steps.find((measured) => measured.formula === step.formula);
  const lines = (explanation.split(/^step \d+: /m)[number + 1] ?? "").split("\n");
  const code = lines.filter((line) => line.startsWith("  | ")).map((line) => line.slice(4));
  const inputs = lines.find((line) => line.startsWith("  inputs "))?.slice(9).trim();
  const row = (tag, title, ...cells) => html("tr", {}, html("th", {}, title), cells.map((cell) => html(tag, {}, cell)));
  const figures = (title, of) => row("td", title, count(of.nnz), count(of.flops), time(of.seconds));
  const chips = [step.kernel === "matmul" ? "BLAS product" : `loops ${step.loops.join(" → ")}`, `into ${step.format}`];
  return html(
    "div",
    { class: "step" },
    html("code", {}, step.formula),
    html("p", {}, chips.map((chip) => html("span", { class: "chip" }, chip)), inputs && html("small", {}, `reads ${inputs}`)),
    html("table", {}, row("th", "", "nonzeros", "flops", "time"), figures("estimated", step), actual && figures("actual", actual)),
    code.length && html("details", steps.length > 1 ? {} : { open: "" }, html("summary", {}, "Generated loops"), html("pre", {}, code.join("\n"))),
  );
}
