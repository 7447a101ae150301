// Finds the operands and their indices, to lay out the form and the hypergraph. The server does the real parsing.
// Each access is one edge of the hypergraph; a program may access an operand more than once.
export function readTerms(text) {
  return /[[=]/.test(text) ? readProgram(text) : readSubscripts(text);
}

function readSubscripts(text) {
  const [inputs, output] = text.replace(/\s/g, "").split("->");
  const letters = (term) => term.match(/\.\.\.|[^.>-]/gu) ?? [];
  const operands = inputs.split(",").map((term, number) => ({ name: `x${number}`, indices: letters(term), number }));
  const all = operands.flatMap((operand) => operand.indices);
  const once = all.filter((index) => index === "..." || all.indexOf(index) === all.lastIndexOf(index));
  const kept = output === undefined ? [...new Set(once)].sort() : letters(output);
  return { operands, accesses: operands, kept, outputs: [{ name: "result", indices: kept }] };
}

// A name that is no part of a number, then its indices, then the "(" of a call or the "=" of an assignment.
// Directly before a value, it is an aggregate, whatever it is called.
const NAME = /(?<![\w.])([A-Za-z_]\w*)\s*(?:\[([^\]]*)\])?(?:\s*(\(|=(?!=))|(?<=\])(?=[ \t]*([\w.])))?/g;
const AGGREGATES = ["sum", "min", "max", "any"];

function readProgram(text) {
  const operands = [];
  const accesses = [];
  const assigned = new Set();
  const outputs = [];
  let kept = [];
  let isLet = false;
  for (const [, name, list, next, value] of text.replace(/#.*/g, "").matchAll(NAME)) {
    const indices = list?.match(/\w+/g) ?? [];
    const isKeyword = name === "let" || value !== undefined || (list !== undefined && AGGREGATES.includes(name));
    if (next === "=") {
      assigned.add(name);
      kept = indices;
      if (!isLet) outputs.push({ name, indices });
    } else if (next !== "(" && !isKeyword && !assigned.has(name)) {
      if (!operands.some((operand) => operand.name === name)) operands.push({ name, indices });
      accesses.push({ name, indices, number: operands.findIndex((operand) => operand.name === name) });
    }
    isLet = name === "let";
  }
  return { operands, accesses, kept, outputs };
}
