import { byId } from "./elements.js";

// An integer that a double would round is kept as its digits, which the server also takes.
const exact = (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^\d+$/.test(context?.source) ? context.source : value;

export async function request(method, path, { json, ...options } = {}) {
  const headers = {};
  if (json) headers["Content-Type"] = "application/json";
  if (byId("token").value) headers.Authorization = `Bearer ${byId("token").value}`;
  const answer = await fetch(`v1/${path}`, { method, headers, body: json && JSON.stringify(json), ...options });
  if (answer.status === 204) return null;
  const body = JSON.parse(await answer.text(), exact);
  if (answer.status === 401) {
    byId("login").hidden = false;
    throw new Error("This server needs its token.");
  }
  if (!answer.ok) throw new Error(body.detail);
  return body;
}

// The page's uploads take names of their own, so they replace nobody's tensor, and they go when the page does.
const uploaded = new Set();

export async function upload(stem, body, options) {
  const suffix = crypto.getRandomValues(new Uint32Array(1))[0].toString(16);
  const name = `${stem.replace(/\W/g, "_").slice(0, 60)}-${suffix}`;
  const statistics = await request("PUT", `tensors/${name}?${new URLSearchParams(options)}`, { body });
  uploaded.add(name);
  return { name, ...statistics };
}

export function discardUploads(inUse = []) {
  for (const name of uploaded) {
    if (inUse.includes(name)) continue;
    uploaded.delete(name);
    request("DELETE", `tensors/${name}`, { keepalive: true }).catch(console.warn);
  }
}
