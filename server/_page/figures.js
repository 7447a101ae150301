// Numbers as people read and type them.

// Three digits and a unit.
function scaled(value, units) {
  let rank = 0;
  while (value >= 999.5 && rank < units.length - 1) {
    value /= 1000;
    rank += 1;
  }
  const digits = value >= 1e6 ? value.toExponential(1) : Number(value.toPrecision(3));
  return `${digits} ${units[rank]}`.trim();
}

export const count = (value) => scaled(Number(value), ["", "k", "M", "G", "T", "P"]);
export const bytes = (value) => scaled(Number(value), ["B", "kB", "MB", "GB", "TB"]);
export const time = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"]);

// A value from the server, which spells a complex number as an object, and what JSON lacks as a string.
export function cellText(value, digits) {
  if (typeof value === "object") {
    return `${cellText(value.re, digits)} + ${cellText(value.im, digits)}i`.replace("+ -", "- ");
  }
  return String(digits && typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(digits)) : value);
}

// Takes 1,000,000, 1_000_000 and 1e6. The digits stay text, since a double would round a large size.
export function digitsOf(text) {
  const plain = text.trim().replace(/[_,]/g, "");
  return /^\d+(\.\d+)?e\d+$/i.test(plain) ? String(Number(plain)) : plain;
}

// Commas separate the sizes, unless there is a size for each axis without them and they can be marking thousands.
export function sizesOf(text, order) {
  const parts = text.split(/[\sx×*()[\]]+/).map((part) => part.replace(/,$/, "")).filter(Boolean);
  const inThousands = parts.every((part) => /^([^,]+|\d{1,3}(,\d{3})+)$/.test(part));
  const isWhole = inThousands && (order === undefined ? parts.length > 1 : parts.length === order);
  return (isWhole ? parts : parts.flatMap((part) => part.split(",")).filter(Boolean)).map(digitsOf);
}
