// The tensors that the page has put on the server. They take names of their own, so they replace nobody's, and they
// go when nothing shown needs them. A file that several operands read alike is stored once.
import { parse, put, send } from "./api.js";
import { forThePage } from "./messages.js";

const ids = new WeakMap();
const uploads = new Map();
let files = 0;

export function ownName(stem) {
  const suffix = crypto.getRandomValues(new Uint32Array(1))[0].toString(16);
  return `${stem.replace(/\W/g, "_").slice(0, 60) || "file"}-${suffix}`;
}

export function discard(name) {
  // It may never have been stored, which is as good.
  send("DELETE", `tensors/${name}`, { keepalive: true }).catch(() => {});
}

export function keyOf(file, options) {
  if (!ids.has(file)) ids.set(file, ++files);
  return JSON.stringify([ids.get(file), options]);
}

// Resolves to the tensor's name, its statistics and the reader's warnings. One that failed is tried again next time.
export function store(file, options, report) {
  const key = keyOf(file, options);
  if (!uploads.has(key)) {
    const upload = { name: ownName(file.name.split(".")[0]), stopping: new AbortController(), settled: false };
    upload.stored = put(`tensors/${upload.name}?${new URLSearchParams(options)}`, file, upload.stopping.signal, report).then(
      (answer) => {
        upload.settled = true;
        const warnings = JSON.parse(answer.getResponseHeader("Einplan-Warnings") ?? "[]").map(forThePage);
        return { name: upload.name, warnings, ...parse(answer.response) };
      },
      (error) => {
        if (uploads.get(key) === upload) uploads.delete(key);
        throw error;
      },
    );
    uploads.set(key, upload);
  }
  return uploads.get(key).stored;
}

function drop(unwanted) {
  for (const [key, upload] of uploads) {
    if (!unwanted(key, upload)) continue;
    uploads.delete(key);
    upload.stopping.abort();
    discard(upload.name);
  }
}

export const keepOnly = (keys) => drop((key) => !keys.includes(key));
export const stopUploads = () => drop((_, upload) => !upload.settled);
