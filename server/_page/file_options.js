// The controls for what a file does not say of itself.
import { html } from "./elements.js";

const SUFFIXES = ["mtx", "mm", "tns", "npy", "npz", "h5", "hdf5", "bsp", "parquet", "pq", "csv", "tsv"];
const YES_OR_NO = { "": "detect", true: "yes", false: "no" };
const FORMATS = ["csv", "tsv", "edges", "grid", "mtx", "tns", "npy", "npz", "h5", "parquet"];

// Edge lists go by many names, such as `roads.txt` and KONECT's `out.roads`.
function formatOf(file) {
  const suffix = file.name.toLowerCase().replace(/\.gz$/, "").split(".").at(-1);
  return SUFFIXES.includes(suffix) ? suffix : "edges";
}

function select(name, choices) {
  const keys = ["", ...Object.keys(choices).filter(Boolean)];
  return html("select", { name }, keys.map((value) => html("option", { value }, choices[value])));
}

export class FileOptions {
  #controls = {
    Format: select("format", { "": "by its suffix", ...Object.fromEntries(FORMATS.map((name) => [name, name])) }),
    Columns: html("input", { name: "columns", placeholder: "all; or user,item,count" }),
    Titles: select("header", YES_OR_NO),
    Values: select("values", YES_OR_NO),
    "First id": select("index_base", { "": "detect", 0: "0", 1: "1" }),
    "Numbers are names": html("input", { name: "names", type: "checkbox" }),
  };

  constructor() {
    const labels = Object.entries(this.#controls).map(([title, control]) => html("label", {}, `${title} `, control));
    this.element = html("details", { class: "options" }, html("summary", {}, "File options"), html("div", {}, labels));
  }

  for(file) {
    const given = Object.values(this.#controls).map((x) => [x.name, x.type === "checkbox" ? x.checked : x.value.trim()]);
    return { format: formatOf(file), ...Object.fromEntries(given.filter(([, value]) => value)) };
  }

  reset() {
    for (const control of Object.values(this.#controls)) {
      if (control.type === "checkbox") control.checked = false;
      else control.value = "";
    }
  }
}
