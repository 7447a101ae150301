// The einsum and its operands' rows. A row belongs to its operand's name, whatever the order in the text.
import { byId, html } from "./elements.js";
import { drawHypergraph } from "./hypergraph.js";
import { Operand } from "./operands.js";
import { readTerms } from "./terms.js";

const SPARSE_FORMATS = ["csv", "tsv", "mtx", "mm", "tns", "npz", "h5", "hdf5", "bsp", "parquet", "pq"];

export class Form {
  shown = [];
  terms = readTerms("");
  // Rows outlive an edit of the einsum that hides them, so that a slip of the keyboard loses nothing.
  #rows = new Map();
  #example = "";
  #filesGiven;

  constructor(filesGiven) {
    this.#filesGiven = filesGiven;
  }

  get text() {
    return byId("einsum").value;
  }

  // Equal for equal inputs.
  get identity() {
    return JSON.stringify([this.text, this.shown.map((operand) => operand.identity)]);
  }

  get uploadKeys() {
    return [...this.#rows.values()].map((operand) => operand.uploadKey);
  }

  layOut() {
    this.terms = readTerms(this.text);
    byId("einsum").rows = this.text.split("\n").length;
    const before = this.shown;
    this.shown = this.terms.operands.map(({ name, indices }, number) => {
      if (!this.#rows.has(name)) this.#rows.set(name, new Operand(name, (...given) => this.#giveOne(...given)));
      this.#rows.get(name).place(number, indices);
      return this.#rows.get(name);
    });
    for (const operand of this.shown) {
      if (operand.lender && operand.lender.file !== operand.file) operand.showFile(operand.file);
    }
    this.#findGraphs();
    if (before.length !== this.shown.length || before.some((operand, number) => operand !== this.shown[number])) {
      const titles = ["", "shape", "nonzeros", "or a stored tensor"].map((title) => html("small", {}, title));
      const rows = this.shown.map(({ row }) => row);
      byId("operands").replaceChildren(html("div", { class: "operand titles" }, titles), ...rows);
    }
    byId("hypergraph").replaceChildren(drawHypergraph(this.terms, (number) => this.shown[number].nnz.value));
  }

  // As on the command line: the edge lists or, if there are none, the square sparse matrices.
  #findGraphs() {
    const matrices = this.shown.filter((operand) => operand.file && operand.order === 2);
    const edgeLists = matrices.filter((operand) => operand.format === "edges");
    const isSquare = ({ format, found }) =>
      SPARSE_FORMATS.includes(format) && found?.axes && found.shape[0] === found.shape[1];
    const graphs = edgeLists.length ? edgeLists : matrices.filter(isSquare);
    for (const operand of this.shown) operand.isGraph = graphs.includes(operand);
  }

  showExample({ einsum, operands, simpleGraph = false }) {
    this.#rows.clear();
    byId("einsum").value = this.#example = einsum;
    byId("simple-graph").checked = simpleGraph;
    this.layOut();
    operands.forEach((given, number) => this.shown[number][given instanceof File ? "showFile" : "showFigures"](given));
  }

  // A file also stands for the other operands of its order, unless they have been given something themselves.
  // In an example that has not been edited, a dense operand's figures count as given.
  #giveOne(operand, file) {
    const isFree = (other) =>
      other.file
        ? other.lender === operand
        : !other.storedName && !other.typed && (this.text !== this.#example || other.nnz.value);
    const others = this.shown.filter((other) => other !== operand && other.order === operand.order && isFree(other));
    operand.showFile(file);
    for (const other of others) other.showFile(file, operand);
    this.#filesGiven();
  }

  // One file goes to every operand that is like the first. Of several, each goes to the operand whose name begins its
  // own, and the rest go in order.
  giveAll(files) {
    const [first] = this.shown;
    const waiting = [...files];
    if (!first || !waiting.length) return;
    if (waiting.length > this.shown.length) {
      throw new Error(`There are ${waiting.length} files for ${this.shown.length} operand(s). Write the einsum first.`);
    }
    const begins = (operand, file) => file.name.toLowerCase().startsWith(operand.name.toLowerCase());
    if (waiting.length === 1) {
      const alike = this.shown.filter((operand) => operand.order === first.order);
      const named = this.shown.filter((operand) => begins(operand, waiting[0]));
      const [owner, ...others] = alike.length < this.shown.length && named.length === 1 ? named : alike;
      owner.showFile(waiting[0]);
      for (const other of others) other.showFile(waiting[0], owner);
    } else {
      const unnamed = this.shown.filter((operand) => {
        const own = waiting.filter((file) => begins(operand, file));
        if (own.length === 1) operand.showFile(...waiting.splice(waiting.indexOf(own[0]), 1));
        return own.length !== 1;
      });
      waiting.forEach((file, number) => unnamed[number].showFile(file));
    }
    this.#filesGiven();
  }

  // Each operand's tensor or figures, by its name. Whether a table is a square matrix is known once it has been read.
  async resolve(signal, report, which = () => true) {
    for (;;) {
      const operands = this.shown.filter(which);
      const keys = JSON.stringify(this.uploadKeys);
      const outcomes = await Promise.allSettled(operands.map((operand) => operand.resolve(signal, report)));
      signal.throwIfAborted();
      const failed = outcomes.find(({ status }) => status === "rejected");
      if (failed) throw failed.reason;
      const graphs = operands.map((operand) => operand.isGraph).join();
      this.layOut();
      if (keys === JSON.stringify(this.uploadKeys) && graphs === operands.map((operand) => operand.isGraph).join()) {
        return Object.fromEntries(operands.map(({ name }, number) => [name, outcomes[number].value]));
      }
    }
  }
}
