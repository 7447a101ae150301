// An answer from /v1/compare: the verdict, then two schedulers' plans side by side.
import { html } from "./elements.js";
import { bytes, count, time } from "./figures.js";
import { forThePage } from "./messages.js";
import { drawTree } from "./tree.js";

const SCHEDULERS = { default: "a heuristic that reads no sizes", cost: "the cheapest plan found" };
const KERNELS = { matmul: "BLAS product", tblis: "TBLIS product", pointwise: "entry by entry", fold: "fold" };
const MOST_STEPS_WITH_OPEN_LOOPS = 2;
const TOTALS = [
  { label: "estimated flops", format: count, read: (entry) => entry.plan?.flops },
  { label: "predicted, repeated call", format: time, read: (entry) => entry.predicted_seconds },
  { label: "measured, first call", format: time, read: (entry) => entry.first_seconds },
  { label: "measured, repeated call", format: time, read: (entry) => entry.seconds },
  { label: "peak memory", format: bytes, read: (entry) => entry.peak_bytes ?? entry.plan?.peak_bytes },
];

export function drawComparison(comparison, operands) {
  const rivals = Object.keys(SCHEDULERS).map((name) => comparison.schedulers[name]);
  const columns = Object.entries(SCHEDULERS).map(([name, subtitle]) => {
    const entry = comparison.schedulers[name];
    return html(
      "article",
      { id: name, class: "card" },
      html("h2", {}, `${name} `, html("small", {}, subtitle)),
      entry.error && html("p", { class: "failure" }, forThePage(entry.error)),
      entry.plan && [
        drawTotals(entry, rivals),
        drawConversions(entry.explanation),
        drawTree(entry.steps, operands),
        entry.steps.map((_, number) => drawStep(entry, number)),
        drawRejected(entry.plan.rejected ?? []),
      ],
    );
  });
  return [drawVerdict(comparison), ...columns];
}

function drawVerdict({ verdict, agree }) {
  const agreement = { true: " The results agree.", false: " The results differ!" }[agree] ?? "";
  return html("p", { id: "verdict", class: "card" }, `${verdict}.${agreement}`);
}

function drawConversions(explanation) {
  const lines = [...explanation.matchAll(/^convert: (.*)$/gm)];
  return lines.map(([, line]) => html("p", {}, html("small", {}, `First it brings ${line}.`)));
}

function drawTotals(entry, rivals) {
  const known = TOTALS.filter(({ read }) => read(entry) != null);
  const rows = known.map(({ label, format, read }) => {
    const largest = Math.max(...rivals.map((rival) => read(rival) ?? 0));
    const bar = html("div", { class: "bar", style: { width: `${largest && (100 * read(entry)) / largest}%` } });
    return [html("dt", {}, label), html("dd", {}, bar), html("dd", {}, format(read(entry)))];
  });
  return html("dl", {}, rows);
}

function tableRow(tag, title, ...cells) {
  return html("tr", {}, html("th", {}, title), ...cells.map((cell) => html(tag, {}, cell)));
}

function drawStep({ steps, profile, explanation }, number) {
  const step = steps[number];
  const actual = profile?.steps.find((measured) => measured.formula === step.formula);
  const { inputs, code } = readExplanation(explanation, number);
  const method = KERNELS[step.kernel] ?? `loops ${step.loops.join(" → ") || "none"}`;
  const chips = [method, `into ${step.format}`].map((chip) => html("span", { class: "chip" }, chip));
  const figures = (title, { nnz, flops, seconds }) => tableRow("td", title, count(nnz), count(flops), time(seconds));
  const opened = steps.length <= MOST_STEPS_WITH_OPEN_LOOPS ? { open: "" } : {};
  return html(
    "div",
    { class: "step" },
    html("code", {}, step.formula),
    html("p", {}, chips, inputs && html("small", {}, `reads ${inputs}`)),
    html(
      "table",
      {},
      tableRow("th", "", "nonzeros", "flops", "time"),
      figures("estimated", step),
      actual && figures("actual", actual),
    ),
    code && html("details", opened, html("summary", {}, "Generated loops"), html("pre", {}, code)),
  );
}

// One step's paragraph of `Plan.explain(loops=True)`.
function readExplanation(explanation, number) {
  const paragraph = explanation.split(/^step \d+: /m)[number + 1] ?? "";
  const code = [...paragraph.matchAll(/^ {2}\| (.*)$/gm)].map((match) => match[1]).join("\n");
  return { inputs: paragraph.match(/^ {2}inputs +(.*)$/m)?.[1], code };
}

function drawRejected(rejected) {
  if (!rejected.length) return null;
  const items = rejected.map(({ summary, flops, seconds }) =>
    html("li", {}, `${time(seconds)}, ${count(flops)} flops: `, html("code", {}, summary)),
  );
  return html("details", { class: "step" }, html("summary", {}, "Plans that it rejected"), html("ul", {}, items));
}
