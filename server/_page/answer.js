// One result of a run: its values under their names, a matrix's pattern, and its downloads.
import { request, send, token } from "./api.js";
import { byId, html } from "./elements.js";
import { cellText } from "./figures.js";

const ROWS = 20;
const MOST_IN_A_GRID = 14;

// `output` is the result's name and indices in the program. Unless it is a scalar, the result has been stored.
export async function drawAnswer(result, output, alone, signal) {
  const { shape, dtype, nnz } = result;
  if (!shape.length) {
    const text = `${alone ? "Result" : output.name}: ${cellText(result.value)}`;
    return html("article", { class: "card" }, html("code", alone ? { id: "result" } : { class: "scalar" }, text));
  }
  const preview = (order) => request("GET", `tensors/${result.name}/preview?rows=${ROWS}&order=${order}`, { signal });
  const isLong = Number(nnz) > ROWS;
  const { rows, pattern } = await preview(isLong ? "largest" : "first");
  const isSmall = shape.length === 2 && shape.every((size) => size <= MOST_IN_A_GRID);
  const titles = output.indices.length === shape.length ? output.indices : shape.map((_, axis) => `axis ${axis}`);
  const table = html("div", { class: "values" }, isSmall ? drawGrid(result) : drawRows(rows, titles));
  const order = html(
    "select",
    { "aria-label": "Which rows" },
    html("option", { value: "largest" }, `the ${ROWS} largest`),
    html("option", { value: "first" }, `the first ${ROWS}`),
  );
  order.onchange = () => shown(async () => table.replaceChildren(drawRows((await preview(order.value)).rows, titles)));
  const size = `${shape.map((length) => length.toLocaleString("en")).join(" × ")}, ${dtype}`;
  return html(
    "article",
    { class: "card", ...(alone && { id: "result" }) },
    html(
      "div",
      { class: "actions" },
      html("h2", {}, `${alone ? "Result" : output.name} `, html("small", {}, `${size}, ${nnz.toLocaleString("en")} values`)),
      isLong && !isSmall && order,
      drawDownload(result, output.name, "csv"),
      drawDownload(result, output.name, "npz"),
    ),
    html("div", { class: "views" }, table, pattern && drawPattern(pattern, shape)),
  );
}

async function shown(work) {
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") byId("error").textContent = error.message;
  }
}

function drawRows(rows, titles) {
  const head = html("tr", {}, [...titles, "value"].map((title) => html("th", {}, title)));
  const body = rows.map(({ at, value }) =>
    html("tr", {}, at.map((name) => html("td", {}, String(name))), html("td", { class: "number" }, cellText(value))),
  );
  return rows.length ? html("table", {}, head, body) : html("p", {}, "It has no entries.");
}

function drawGrid({ shape, value, labels }) {
  const name = (axis, at) => html("th", {}, labels[axis]?.[at] ?? String(at));
  const head = html("tr", {}, html("th", {}), Array.from({ length: shape[1] }, (_, at) => name(1, at)));
  const cell = (each) => html("td", { class: each === 0 ? "number zero" : "number", title: cellText(each) }, cellText(each, 4));
  return html("table", { class: "grid" }, head, value.map((row, at) => html("tr", {}, name(0, at), row.map(cell))));
}

// A block's ink grows with the logarithm of its count, so that one entry still shows beside a hub.
function drawPattern(counts, shape) {
  const [height, width] = [counts.length, counts[0].length];
  const canvas = html("canvas", { width, height, role: "img", "aria-label": "Where the matrix has nonzeros" });
  const pen = canvas.getContext("2d");
  const most = Math.log1p(Math.max(...counts.flat()));
  pen.fillStyle = "#2b7bf3";
  counts.forEach((row, y) =>
    row.forEach((count, x) => {
      pen.globalAlpha = count && 0.25 + (0.75 * Math.log1p(count)) / most;
      pen.fillRect(x, y, 1, 1);
    }),
  );
  const exact = height === shape[0] && width === shape[1];
  return html("figure", {}, canvas, html("small", {}, exact ? "Its nonzeros" : "Its nonzeros, counted in blocks"));
}

// A table gets the names. A link cannot carry a token, so with one the file comes by way of memory.
function drawDownload({ name }, title, format) {
  const path = `tensors/${name}/data?format=${format}&labels=${format === "csv"}`;
  const download = `${title}.${format}`;
  const link = html("a", { class: "button", href: `v1/${path}`, download }, `Download ${format.toUpperCase()}`);
  link.onclick = (event) => {
    if (!token()) return;
    event.preventDefault();
    shown(async () => {
      const href = URL.createObjectURL(await (await send("GET", path)).blob());
      html("a", { href, download }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    });
  };
  return link;
}
