// Numbers as people read them: three digits and a unit.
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
