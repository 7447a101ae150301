// Uniformly random tensors with the given statistics, as files to upload.
const MOST_VALUES = 5e6;

// Returns the file and the options that read it.
export function randomFile({ shape, nnz }, name) {
  const sizes = shape.map(Number);
  const cells = sizes.reduce((product, size) => product * size, 1);
  const values = Number(nnz ?? cells);
  if (!(values <= MOST_VALUES)) {
    throw new Error(`${name} has more than the 5 million values that the page makes for a tensor. Give it a file.`);
  }
  if (nnz === undefined || !sizes.length) return [new File([denseFile(sizes, values)], "random"), { format: "npy" }];
  const lines = [...distinctCells(sizes, cells, values)].map((cell) => `${cell} ${(0.5 + Math.random()).toFixed(3)}\n`);
  return [new File([`sptensor\n${sizes.length}\n${shape.join(" ")}\n${values}\n`, lines.join("")], "random"), { format: "tns" }];
}

// Each as its coordinates from 1. Where most cells are wanted, drawing would keep meeting those it has.
function distinctCells(sizes, cells, wanted) {
  const chosen = new Set();
  if (wanted > cells / 2) {
    for (let cell = 0; cell < cells; cell++) {
      if (Math.random() * (cells - cell) >= wanted - chosen.size) continue;
      let rest = cell;
      chosen.add(sizes.map((size) => [1 + (rest % size), (rest = Math.floor(rest / size))][0]).join(" "));
    }
  }
  while (chosen.size < wanted) chosen.add(sizes.map((size) => 1 + Math.floor(Math.random() * size)).join(" "));
  return chosen;
}

// NumPy's .npy, version 1.
function denseFile(sizes, cells) {
  const header = `{'descr': '<f8', 'fortran_order': False, 'shape': (${sizes.map((size) => `${size},`).join("")})}\n`;
  const length = new Uint16Array([header.length]);
  const values = Float64Array.from({ length: cells }, Math.random);
  return new Blob([new Uint8Array([0x93]), "NUMPY\x01\x00", length, header, values]);
}
