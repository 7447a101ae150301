import { upload } from "./api.js";
import { byId, colour, html } from "./elements.js";

const SUFFIXES = ["mtx", "mm", "tns", "npy", "npz", "csv", "tsv"];

// Takes 1,000,000, 1_000_000 and 1e6. The digits stay text, since a double would round a large size.
function digitsOf(text) {
  const plain = text.trim().replace(/[_,]/g, "");
  return /^\d+(\.\d+)?e\d+$/i.test(plain) ? String(Number(plain)) : plain;
}

// Edge lists go by many names, such as `roads.txt` and KONECT's `out.roads`.
function formatOf(file) {
  const suffix = file.name.toLowerCase().replace(/\.gz$/, "").split(".").at(-1);
  return SUFFIXES.includes(suffix) ? suffix : "edges";
}

// One row of the form: statistics that are typed in, a stored tensor, or a file.
export class Operand {
  #file = null;
  #readWith = "";

  // `attempt(status, work)` runs the work and shows its failure.
  constructor(number, attempt) {
    const field = (name, attributes) =>
      html("input", { name, "aria-label": `${name} of operand ${number}`, ...attributes });
    this.title = html("code", { style: { borderColor: colour(number) } });
    this.shape = field("shape", { placeholder: "1000 x 1000" });
    this.nnz = field("nonzeros", { placeholder: "dense" });
    this.stored = field("tensor", { placeholder: "name, or drop a file", list: "stored", autocomplete: "off" });
    this.note = html("small", { class: "note" });
    const picker = field("file", { type: "file", hidden: "" });
    const browse = html("button", { type: "button" }, "File…");
    const cells = [this.title, this.shape, this.nnz, this.stored, browse, picker, this.note];
    this.row = html("div", { class: "operand" }, cells);

    const take = async (file) => file && attempt(`Uploading ${file.name}…`, () => this.#read(file));
    browse.onclick = () => picker.click();
    picker.onchange = async () => {
      await take(picker.files[0]);
      picker.value = "";
    };
    this.row.ondragover = () => this.row.classList.add("over");
    this.row.ondragleave = () => this.row.classList.remove("over");
    this.row.ondrop = (event) => {
      this.row.classList.remove("over");
      take(event.dataTransfer.files[0]);
    };
    this.shape.oninput = () => {
      if (!this.#file) this.stored.value = "";
    };
    this.nnz.oninput = () => {
      this.stored.value = "";
      this.#forgetFile();
    };
    this.stored.oninput = () => this.#forgetFile();
  }

  get name() {
    return this.stored.value.trim();
  }

  get statistics() {
    const sizes = this.shape.value.split(/[\sx×*()[\]]+|,(?!\d{3}\b)/).filter(Boolean);
    return { shape: sizes.map(digitsOf), nnz: digitsOf(this.nnz.value) || undefined };
  }

  show({ name = "", shape, nnz, layout }) {
    this.#forgetFile();
    this.stored.value = name;
    this.shape.value = shape.join(" x ");
    this.nnz.value = ["dense", "fortran"].includes(layout) ? "" : (nnz ?? "");
  }

  // A file is read again if its shape has been edited, or the box for simple graphs has changed.
  async refresh(statisticsOf) {
    if (this.#file && this.#readWith !== this.#settings) await this.#read(this.#file, this.statistics.shape);
    if (!this.#file && this.name) this.show({ name: this.name, ...(await statisticsOf(this.name)) });
  }

  get #settings() {
    return `${this.statistics.shape} ${byId("simple-graph").checked}`;
  }

  async #read(file, shape) {
    const options = { format: formatOf(file), simple_graph: byId("simple-graph").checked };
    if (shape?.length) options.shape = shape.join(",");
    const stored = await upload(file.name.split(".")[0], file, options);
    this.show(stored);
    this.#file = file;
    this.#readWith = this.#settings;
    this.note.textContent = stored.warnings.join("; ");
  }

  #forgetFile() {
    this.#file = null;
    this.note.textContent = "";
  }
}
