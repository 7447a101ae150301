// The page's one piece of work at a time, and the rule that what is shown belongs to the inputs now shown.
import { drawAnswer } from "./answer.js";
import { follow, request } from "./api.js";
import { byId, html } from "./elements.js";
import { EXAMPLES } from "./examples.js";
import { Form } from "./form.js";
import { drawComparison } from "./plans.js";
import { discard, keepOnly, ownName, stopUploads } from "./uploads.js";

const FIGURES_ONLY =
  "These plans are predicted from figures. For an answer, drop in files, press “Run on random data”, or try one of the first three examples.";

const form = new Form(readFiles);
let working = new AbortController();
let shownFor = null; // the inputs that the work under way, and what it has shown, belong to
let results = []; // the stored tensors behind the answer

function report(status, done) {
  byId("status").textContent = status;
  byId("working").hidden = false;
  if (done === undefined) byId("progress").removeAttribute("value");
  else byId("progress").value = done;
}

function rest(status) {
  working.abort();
  byId("working").hidden = true;
  byId("status").textContent = status;
}

function clear() {
  const hadOutput = byId("comparison").firstChild || byId("answer").firstChild || !byId("working").hidden;
  rest(hadOutput ? "The inputs have changed. Run again for their answer." : byId("status").textContent);
  byId("answer").replaceChildren();
  byId("comparison").replaceChildren();
  byId("error").textContent = byId("token-error").textContent = "";
  results.splice(0).forEach(discard);
}

// Starting new work hangs up on the old, which stops that on the server too.
async function attempt(work) {
  form.layOut();
  clear();
  const { signal } = (working = new AbortController());
  const step = (status) => (done) => signal.aborted || report(status, done);
  shownFor = form.identity;
  keepOnly(form.uploadKeys);
  let outcome = "";
  try {
    outcome = (await work(signal, step)) ?? "";
  } catch (error) {
    if (!signal.aborted) byId("error").textContent = error.message;
  }
  if (signal.aborted) return;
  byId("working").hidden = true;
  byId("status").textContent = outcome;
}

async function resolve(signal, step, which) {
  step("Reading the operands…")();
  const tensors = await form.resolve(signal, step("Reading the operands…"), which);
  shownFor = form.identity;
  keepOnly(form.uploadKeys);
  return tensors;
}

function readFiles() {
  attempt(async (signal, step) => {
    await resolve(signal, step, (operand) => operand.file);
  });
}

async function run(signal, step) {
  const json = { einsum: form.text, tensors: await resolve(signal, step) };
  const labels = form.shown.map((operand) => operand.title.textContent);
  const hasData = Object.values(json.tensors).every((tensor) => typeof tensor === "string");
  if (hasData) await showAnswer(json, signal, step("Running…"));
  const comparing = step(hasData ? "Timing each scheduler’s plan…" : "Planning…");
  comparing();
  const comparison = await follow("compare", json, signal, comparing);
  signal.throwIfAborted();
  byId("comparison").replaceChildren(...drawComparison(comparison, labels));
  const { tensors } = await request("GET", "tensors?limit=500", { signal });
  byId("stored").replaceChildren(...tensors.map(({ name, shape }) => html("option", { value: name }, shape.join(" x "))));
  return hasData ? "" : FIGURES_ONLY;
}

async function showAnswer(json, signal, running) {
  const { outputs } = form.terms;
  if (outputs.some(({ indices }) => indices.length)) results = outputs.map(({ name }) => ownName(name));
  running();
  const { result, warnings = [] } = await follow("run", { ...json, ...(results.length && { save_as: results }) }, signal, running);
  const all = [result].flat();
  const cards = await Promise.all(all.map((each, number) => drawAnswer(each, outputs[number], all.length === 1, signal)));
  signal.throwIfAborted();
  byId("answer").replaceChildren(...warnings.map((text) => html("p", { class: "failure" }, `Note: ${text}.`)), ...cards);
}

// Planning first finds figures that contradict each other, before any data is made for them.
async function runOnRandomData(signal, step) {
  await request("POST", "plan", { json: { einsum: form.text, tensors: await resolve(signal, step) }, signal });
  for (const operand of form.shown) operand.useRandomValues();
  shownFor = form.identity;
  return run(signal, step);
}

function giveFiles(files) {
  try {
    form.giveAll(files);
  } catch (error) {
    byId("error").textContent = error.message;
  }
}

function showExample(example) {
  form.showExample(example);
  attempt(run);
}

for (const [title, example] of Object.entries(EXAMPLES)) {
  const button = html("button", { type: "button" }, title);
  button.onclick = () => showExample(example);
  byId("examples").append(button);
}
byId("query").oninput = () => {
  form.layOut();
  if (form.identity !== shownFor) clear();
};
byId("query").onchange = ({ target }) => {
  const rereads = target === byId("simple-graph") || (target.closest(".options") && target.type !== "text");
  if (rereads && form.shown.some((operand) => operand.file)) readFiles();
};
byId("query").onsubmit = (event) => {
  event.preventDefault();
  attempt(run);
};
byId("einsum").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey) return;
  event.preventDefault();
  byId("query").requestSubmit();
};
byId("random").onclick = () => attempt(runOnRandomData);
byId("stop").onclick = () => {
  rest("Stopped.");
  stopUploads();
};
byId("open").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  giveFiles(target.files);
  target.value = "";
};
window.ondragover = (event) => event.preventDefault();
window.ondrop = (event) => {
  event.preventDefault();
  giveFiles(event.dataTransfer.files);
};
// If the page comes back, its files are stored again when they are next needed.
window.onpagehide = () => {
  clear();
  keepOnly([]);
};
showExample(EXAMPLES["Matrix chain"]);
