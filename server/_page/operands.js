// One row of the form. An operand is figures that are typed in, a stored tensor, or a file.
import { request } from "./api.js";
import { byId, colour, html } from "./elements.js";
import { FileOptions } from "./file_options.js";
import { digitsOf, sizesOf } from "./figures.js";
import { randomFile } from "./random.js";
import { keyOf, store } from "./uploads.js";

const ONE_WAY = "Its edges run one way. For an undirected graph, tick “Read files as simple graphs”.";

export class Operand {
  indices = [];
  file = null;
  lender = null; // the operand whose file this one stands in with, and whose options it reads it by
  typed = false; // the figures are the user's, and not an example's or a tensor's
  isGraph = false; // the box for simple graphs applies to it
  found = null; // the statistics of the file, as it was last read
  #options = new FileOptions();
  #shapeEdited = false;
  #random = null;

  // `take(operand, file)` is called with a file that is given to this row.
  constructor(name, take) {
    this.name = name;
    this.title = html("code", {});
    this.shape = html("input", { name: "shape", placeholder: "1000 x 1000" });
    this.nnz = html("input", { name: "nonzeros", placeholder: "dense" });
    this.stored = html("input", { name: "tensor", placeholder: "name, or drop a file", list: "stored" });
    this.picker = html("input", { name: "file", type: "file", hidden: "" });
    this.note = html("small", { class: "note" });
    this.failure = html("small", { class: "failure", role: "alert" });
    const browse = html("button", { type: "button" }, "File…");
    const cells = [this.title, this.shape, this.nnz, this.stored, browse, this.picker];
    this.row = html("div", { class: "operand" }, cells, this.note, this.failure, this.#options.element);
    this.#hold(null);

    browse.onclick = () => this.picker.click();
    this.picker.onchange = () => {
      if (this.picker.files[0]) take(this, this.picker.files[0]);
      this.picker.value = "";
    };
    this.row.ondragover = () => this.row.classList.add("over");
    this.row.ondragleave = () => this.row.classList.remove("over");
    this.row.ondrop = (event) => {
      event.preventDefault();
      this.row.classList.remove("over");
      if (event.dataTransfer.files.length !== 1) return;
      event.stopPropagation();
      take(this, event.dataTransfer.files[0]);
    };
    this.shape.oninput = () => {
      if (this.file) this.#shapeEdited = true;
      else this.#becomeTyped();
    };
    this.nnz.oninput = () => this.#becomeTyped();
    this.stored.oninput = () => this.#hold(null);
  }

  place(number, indices) {
    this.indices = indices;
    this.title.textContent = `${this.name}[${indices}]`;
    this.title.style.borderColor = colour(number);
    for (const input of [this.shape, this.nnz, this.stored, this.picker]) {
      input.ariaLabel = `${input.name} of operand ${number}`;
    }
  }

  get order() {
    return this.indices.includes("...") ? undefined : this.indices.length;
  }

  get storedName() {
    return this.stored.value.trim();
  }

  get figures() {
    return { shape: sizesOf(this.shape.value, this.order), nnz: digitsOf(this.nnz.value) || undefined };
  }

  get format() {
    return this.file && (this.lender ?? this).#options.for(this.file).format;
  }

  // The file and its options, if the page is to store one for this operand.
  get #upload() {
    if (!this.file) return this.#random;
    const owner = this.#shapeEdited ? this : (this.lender ?? this);
    const options = (this.lender ?? this).#options.for(this.file);
    if (owner.#shapeEdited && owner.figures.shape.length) options.shape = owner.figures.shape.join(",");
    else if (this.order !== undefined) options.ndim = this.order;
    if (this.isGraph && byId("simple-graph").checked) options.simple_graph = true;
    return [this.file, options];
  }

  get uploadKey() {
    return this.#upload && keyOf(...this.#upload);
  }

  // Equal for equal inputs.
  get identity() {
    return this.uploadKey || this.storedName || this.figures;
  }

  showFigures({ shape, nnz }) {
    this.#hold(null);
    this.stored.value = "";
    this.#show({ shape, nnz });
  }

  showFile(file, lender = null) {
    this.#hold(file, lender);
    this.#options.reset();
    this.shape.value = this.nnz.value = this.stored.value = "";
  }

  useRandomValues() {
    if (this.file || this.storedName) return;
    this.#random = randomFile(this.figures, this.name);
    this.note.textContent = "Random values stand in for these figures.";
  }

  // What a request takes for it: a stored tensor's name, or else its figures.
  async resolve(signal, report) {
    const upload = this.#upload;
    const identity = JSON.stringify(this.identity);
    const isCurrent = () => identity === JSON.stringify(this.identity);
    this.failure.textContent = "";
    try {
      if (upload) {
        const stored = await store(...upload, report);
        if (this.file && isCurrent()) this.#showRead(stored);
        return stored.name;
      }
      if (!this.storedName) return this.#typedFigures();
      const statistics = await request("GET", `tensors/${encodeURIComponent(this.storedName)}`, { signal });
      if (isCurrent()) this.#show(statistics);
      return this.storedName;
    } catch (error) {
      if (error.name === "AbortError") throw error;
      if (isCurrent()) this.#showFailure(error.message);
      throw new Error(`${this.name}: ${error.message}`);
    }
  }

  #typedFigures() {
    // An example's figures may have been left behind by an edit of its einsum.
    const { length } = this.figures.shape;
    const areStale = !this.typed && length !== this.order && [...this.indices].every((index) => /^[\p{L}\d]/u.test(index));
    if (this.order && (!length || areStale)) throw new Error("give it a file, a stored tensor or a shape");
    return this.figures;
  }

  #showRead(stored) {
    this.found = stored;
    this.stored.value = stored.name;
    this.#show(stored);
    const isEdgeList = this.format === "edges" || (["csv", "tsv"].includes(this.format) && stored.ones);
    const runsOneWay = isEdgeList && this.isGraph && stored.symmetric === false;
    const notes = [`Read ${this.file.name}.`, ...stored.warnings.map((warning) => `Note: ${warning}.`), runsOneWay && ONE_WAY];
    this.note.textContent = this.lender ? `The same file as ${this.lender.name}.` : notes.filter(Boolean).join(" ");
  }

  #showFailure(message) {
    if (this.file) {
      this.stored.value = this.nnz.value = this.note.textContent = "";
      if (!this.#shapeEdited) this.shape.value = "";
      if (message.includes("File options")) this.#options.element.open = true;
    }
    this.failure.textContent = this.file ? `${this.file.name} was not read: ${message}` : message;
  }

  #show({ shape, nnz, layout }) {
    this.typed = false;
    this.shape.value = shape.join(" x ");
    this.nnz.value = ["dense", "fortran"].includes(layout) ? "" : (nnz ?? "");
  }

  #becomeTyped() {
    this.#hold(null);
    this.stored.value = "";
    this.typed = true;
  }

  #hold(file, lender = null) {
    Object.assign(this, { file, lender, found: null });
    this.#random = null;
    this.#shapeEdited = false;
    this.note.textContent = this.failure.textContent = "";
    this.#options.element.hidden = !file || Boolean(lender);
  }
}
