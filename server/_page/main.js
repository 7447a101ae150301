import { discardUploads, request, upload } from "./api.js";
import { byId, html } from "./elements.js";
import { drawHypergraph } from "./hypergraph.js";
import { Operand } from "./operands.js";
import { drawComparison } from "./plans.js";
import { randomFile } from "./random.js";
import { readTerms } from "./terms.js";

const sparse = (nnz, ...shape) => ({ shape, nnz });
const dense = (...shape) => ({ shape });
const EXAMPLES = {
  "Matrix chain": ["ij,jk,kl->il", sparse(100000, 5000, 5000), sparse(100000, 5000, 5000), dense(5000, 8)],
  MTTKRP: ["ijk,jr,kr->ir", sparse(200000, 2000, 2000, 2000), dense(2000, 32), dense(2000, 32)],
  SDDMM: ["ij,ik,jk->ij", sparse(100000, 5000, 5000), dense(5000, 64), dense(5000, 64)],
  Triangles: ["ij,jk,ki->", sparse(500000, 5000, 5000), sparse(5000, 5000, 5000), sparse(5000, 5000, 5000)],
  "Low-rank loss": [
    "let R[i,j] = X[i,j] - sum[k] U[i,k] * V[j,k]\nloss[] = sum[i,j] R[i,j]^2",
    sparse(40000, 2000, 2000),
    dense(2000, 16),
    dense(2000, 16),
  ],
};

// Rows outlive an edit of the einsum that hides them, so that a slip of the keyboard loses nothing.
const rows = [];
let shown = [];
let comparing = new AbortController();
let latest = 0;

async function attempt(status, work) {
  const mine = ++latest;
  byId("status").textContent = status;
  byId("error").textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") byId("error").textContent = error.message;
  }
  if (mine === latest) byId("status").textContent = "";
  layOut();
}

function layOut() {
  const terms = readTerms(byId("einsum").value);
  byId("einsum").rows = byId("einsum").value.split("\n").length;
  const before = shown.length;
  shown = terms.operands.map(({ name, indices }, number) => {
    rows[number] ??= new Operand(number, attempt);
    rows[number].title.textContent = `${name}[${indices}]`;
    return rows[number];
  });
  if (shown.length !== before) {
    const titles = ["", "shape", "nonzeros", "or a stored tensor"].map((title) => html("small", {}, title));
    byId("operands").replaceChildren(html("div", { class: "operand titles" }, titles), ...shown.map(({ row }) => row));
  }
  byId("hypergraph").replaceChildren(drawHypergraph(terms, (number) => shown[number].nnz.value));
}

// Hanging up on an earlier comparison also stops it on the server.
function begin() {
  comparing.abort();
  comparing = new AbortController();
  byId("comparison").replaceChildren();
  return comparing.signal;
}

async function compare(signal) {
  discardUploads(rows.map((operand) => operand.name));
  const statisticsOf = (name) => request("GET", `tensors/${encodeURIComponent(name)}`, { signal });
  for (const operand of shown) await operand.refresh(statisticsOf);
  const labels = shown.map((operand) => operand.title.textContent);
  const json = { einsum: byId("einsum").value, tensors: shown.map((operand) => operand.name || operand.statistics) };
  const comparison = await request("POST", "compare", { json, signal });
  byId("comparison").replaceChildren(...drawComparison(comparison, labels));
  const { tensors } = await request("GET", "tensors");
  const choices = tensors.map(({ name, shape }) => html("option", { value: name }, shape.join(" x ")));
  byId("stored").replaceChildren(...choices);
}

function showExample([einsum, ...statistics]) {
  byId("einsum").value = einsum;
  layOut();
  statistics.forEach((tensor, number) => shown[number].show(tensor));
  attempt("Planning…", () => compare(begin()));
}

for (const [title, example] of Object.entries(EXAMPLES)) {
  const button = html("button", { type: "button" }, title);
  button.onclick = () => showExample(example);
  byId("examples").append(button);
}
byId("query").oninput = layOut;
byId("einsum").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey) return;
  event.preventDefault();
  byId("query").requestSubmit();
};
byId("query").onsubmit = (event) => {
  event.preventDefault();
  attempt("Comparing…", () => compare(begin()));
};
byId("random").onclick = () =>
  attempt("Making random tensors, and running the plans…", async () => {
    const signal = begin();
    for (const operand of shown.filter(({ name }) => !name)) {
      const stored = await upload("random", ...randomFile(operand.statistics));
      signal.throwIfAborted();
      operand.show(stored);
    }
    await compare(signal);
  });
// A file dropped beside its row would otherwise replace the page.
window.ondragover = window.ondrop = (event) => event.preventDefault();
window.onpagehide = () => discardUploads();
showExample(EXAMPLES["Matrix chain"]);
