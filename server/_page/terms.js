// Finds the operands and their indices, to lay out the form and the hypergraph. The server does the real parsing.
// Each access is one edge of the hypergraph; a program may access an operand more than once.
export function readTerms(text) {
  return text.includes("[") ? readProgram(text) : readSubscripts(text);
}

function readSubscripts(text) {
  const [inputs, output] = text.replace(/\s/g, "").split("->");
  const letters = (term) => term.match(/\.\.\.|[^.>-]/gu) ?? [];
  const operands = inputs.split(",").map((term, number) => ({ name: `x${number}`, indices: letters(term), number }));
  const all = operands.flatMap((operand) => operand.indices);
  const once = all.filter((index) => index === "..." || all.indexOf(index) === all.lastIndexOf(index));
  return { operands, accesses: operands, kept: output === undefined ? once : letters(output) };
}

function readProgram(text) {
  const operands = [], accesses = [], assigned = new Set();
  let kept = [];
  for (const [, name, list, assigns] of text.matchAll(/(\w+)\s*\[([^\]]*)\](\s*=(?!=))?/g)) {
    const indices = list.match(/\w+/g) ?? [];
    if (assigns) {
      assigned.add(name);
      kept = indices;
    } else if (!assigned.has(name) && !["sum", "min", "max", "prod", "any", "all"].includes(name)) {
      if (!operands.some((operand) => operand.name === name)) operands.push({ name, indices });
      accesses.push({ name, indices, number: operands.findIndex((operand) => operand.name === name) });
    }
  }
  return { operands, accesses, kept };
}
