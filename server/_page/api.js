import { byId } from "./elements.js";

// An integer that a double would round is kept as its digits, which the server also takes.
function exact(_, value, context) {
  const rounded = typeof value === "number" && !Number.isSafeInteger(value) && /^\d+$/.test(context?.source);
  return rounded ? context.source : value;
}

async function send(method, path, { json, ...options } = {}) {
  const headers = {};
  if (json) headers["Content-Type"] = "application/json";
  if (byId("token").value) headers.Authorization = `Bearer ${byId("token").value}`;
  const answer = await fetch(`v1/${path}`, { method, headers, body: json && JSON.stringify(json), ...options });
  if (answer.status === 401) {
    byId("login").hidden = false;
    throw new Error("This server needs its token.");
  }
  if (!answer.ok) throw new Error((await answer.json()).detail);
  return answer;
}

export async function request(method, path, options) {
  const answer = await send(method, path, options);
  return JSON.parse(await answer.text(), exact);
}

// The page's uploads take names of their own, so they replace nobody's tensor, and they go when the page does.
const uploaded = new Set();

export async function upload(stem, body, options) {
  const suffix = crypto.getRandomValues(new Uint32Array(1))[0].toString(16);
  const name = `${stem.replace(/\W/g, "_").slice(0, 60) || "file"}-${suffix}`;
  const answer = await send("PUT", `tensors/${name}?${new URLSearchParams(options)}`, { body });
  uploaded.add(name);
  const warnings = JSON.parse(answer.headers.get("Einplan-Warnings") ?? "[]");
  return { name, warnings, ...JSON.parse(await answer.text(), exact) };
}

export function discardUploads(inUse = []) {
  for (const name of uploaded) {
    if (inUse.includes(name)) continue;
    uploaded.delete(name);
    send("DELETE", `tensors/${name}`, { keepalive: true }).catch(console.warn);
  }
}
