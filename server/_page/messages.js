// The server speaks of options and routes. Here they are controls.
const CONTROLS = {
  format: "“Format”",
  columns: "“Columns”",
  header: "“Titles”",
  values: "“Values”",
  names: "“Numbers are names”",
  index_base: "“First id”",
  shape: "the shape",
  simple_graph: "“Read files as simple graphs”",
};
const WORDING = [
  [/set the option names to read/g, "tick “Numbers are names” under File options to read"],
  [/the option values to false/g, "the option values to “no”"],
  [/the option (shape|simple_graph)\b/g, (_, option) => CONTROLS[option]],
  [/the option (\w+)/g, (whole, option) => (CONTROLS[option] ? `${CONTROLS[option]} under File options` : whole)],
  [/; raise memory_limit_bytes.*/s, "; sum or mask the result within the einsum, or give the server more memory"],
  [/; upload one with PUT.*/, "; choose one from the list, or drop a file"],
  [/; write with write_weighted_edgelist/, "; save the graph with its weights as a third column"],
  [/\boperand (\d+)/g, "x$1"],
  [/\btensors\.(\w+)\.shape\.\d+: [^;]*/g, "the shape of $1 takes whole numbers, as in 900 x 900"],
  [/\btensors\.(\w+)\.nnz: [^;]*/g, "the nonzeros of $1 must be a whole number"],
  [/\btensors\.(\w+): String should match[^;]*/g, "no stored tensor has the name given for $1"],
  [/\btensors\.(\w+): /g, "$1: "],
  [/\bnnz is\b/g, "the number of nonzeros is"],
];

export function forThePage(detail) {
  return WORDING.reduce((text, [pattern, words]) => text.replace(pattern, words), detail.replaceAll(".statistics", ""));
}
