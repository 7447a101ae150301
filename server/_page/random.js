// Uniformly random tensors with the given statistics, as files to upload.
const MOST_VALUES = 5e6;

export function randomFile({ shape, nnz }) {
  const sizes = shape.map(Number);
  const values = Number(nnz ?? sizes.reduce((product, size) => product * size, 1));
  if (!(values <= MOST_VALUES)) throw new Error("The page makes up to 5 million random values a tensor. Use a file.");
  if (nnz === undefined) return [denseFile(sizes, values), { format: "npy" }];
  const coordinate = (size) => 1 + Math.floor(Math.random() * size);
  const entry = () => `${sizes.map(coordinate).join(" ")} ${Math.random().toFixed(3)}\n`;
  return [Array.from({ length: values }, entry).join(""), { format: "tns", shape: shape.join(",") }];
}

// NumPy's .npy, version 1.
function denseFile(sizes, cells) {
  const header = `{'descr': '<f8', 'fortran_order': False, 'shape': (${sizes.map((size) => `${size},`).join("")})}\n`;
  const length = new Uint16Array([header.length]);
  const values = Float64Array.from({ length: cells }, Math.random);
  return new Blob([new Uint8Array([0x93]), "NUMPY\x01\x00", length, header, values]);
}
