import { upload } from "./api.js";
import { byId, colour, html } from "./elements.js";

const digits = (text) => text.trim().replace(/[_,]/g, "").replace(/^\d+(\.\d+)?e\d+$/i, (number) => String(Number(number)));

// One row of the form: statistics that are typed in, or a stored tensor.
export class Operand {
  // `attempt(status, work)` runs the work and shows its failure.
  constructor(number, attempt) {
    const field = (name, attributes) => html("input", { name, "aria-label": `${name} of operand ${number}`, ...attributes });
    this.title = html("code", { style: { borderColor: colour(number) } });
    this.shape = field("shape", { placeholder: "1000 x 1000" });
    this.nnz = field("nonzeros", { placeholder: "dense" });
    this.stored = field("tensor", { placeholder: "name, or drop a file", list: "stored", autocomplete: "off" });
    const picker = field("file", { type: "file", hidden: "" });
    const browse = html("button", { type: "button" }, "File…");
    this.row = html("div", { class: "operand" }, this.title, this.shape, this.nnz, this.stored, browse, picker);

    const take = (file) => file && attempt(`Uploading ${file.name}…`, () => this.load(file));
    browse.onclick = () => picker.click();
    picker.onchange = () => take(picker.files[0]).finally(() => (picker.value = ""));
    this.shape.oninput = this.nnz.oninput = () => (this.stored.value = "");
    this.row.ondragover = (event) => (event.preventDefault(), this.row.classList.add("over"));
    this.row.ondragleave = () => this.row.classList.remove("over");
    this.row.ondrop = (event) => (event.preventDefault(), this.row.ondragleave(), take(event.dataTransfer.files[0]));
  }

  show({ name = "", shape, nnz, layout }) {
    this.stored.value = name;
    this.shape.value = shape.join(" x ");
    this.nnz.value = ["dense", "fortran"].includes(layout) ? "" : (nnz ?? "");
  }

  async load(file) {
    const parts = file.name.toLowerCase().replace(/\.gz$/, "").split(".");
    const format = parts[0] === "out" && !/^(mtx|tns|np[yz]|[ct]sv)$/.test(parts.at(-1)) ? "edges" : parts.at(-1);
    this.show(await upload(parts[0], file, { format, simple_graph: byId("simple-graph").checked }));
  }

  get name() {
    return this.stored.value.trim();
  }

  get statistics() {
    const shape = this.shape.value.split(/[\sx×*]+|,(?!\d{3}\b)/).filter(Boolean).map(digits);
    return { shape, nnz: digits(this.nnz.value) || undefined };
  }
}
