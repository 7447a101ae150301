// Requests to the server. A refusal is thrown as an Error, in the page's words.
import { byId } from "./elements.js";
import { forThePage } from "./messages.js";

// An integer that a double would round is kept as its digits, which the server also takes.
function exact(_, value, context) {
  const rounded = typeof value === "number" && !Number.isSafeInteger(value) && /^\d+$/.test(context?.source);
  return rounded ? context.source : value;
}

export const parse = (text) => JSON.parse(text, exact);
export const token = () => byId("token").value.trim();

// Headers are bytes, so a token's other characters go as UTF-8.
function authorization() {
  const bytes = String.fromCharCode(...new TextEncoder().encode(token()));
  return bytes ? { Authorization: `Bearer ${bytes}` } : {};
}

function refusal(status, body) {
  if (status === 401) {
    const message = token() ? "The server refused this token." : "This server needs its token.";
    byId("login").hidden = false;
    byId("token-error").textContent = message;
    return new Error(message);
  }
  try {
    return new Error(forThePage(JSON.parse(body).detail));
  } catch {
    return new Error(`The server answered with status ${status}.`);
  }
}

const unreachable = () => new Error("The server cannot be reached, or it closed the connection.");

function lost(error) {
  throw error instanceof TypeError ? unreachable() : error;
}

export async function send(method, path, { json, headers, ...options } = {}) {
  headers = { ...headers, ...authorization(), ...(json && { "Content-Type": "application/json" }) };
  const body = json && JSON.stringify(json);
  const answer = await fetch(`v1/${path}`, { method, headers, body, ...options }).catch(lost);
  if (!answer.ok) throw refusal(answer.status, await answer.text());
  return answer;
}

export async function request(method, path, options) {
  return parse(await (await send(method, path, options)).text());
}

// A run or a comparison, which reports the fraction done until it answers. Aborting stops it on the server too.
export async function follow(path, json, signal, report) {
  const answer = await send("POST", path, { json, signal, headers: { Accept: "application/x-ndjson" } });
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(lost);
    if (done) throw unreachable();
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const message of lines.map(parse)) {
      if (message.error) throw refusal(message.error.status, JSON.stringify(message.error));
      if (message.answer) return message.answer;
      report(message.progress);
    }
  }
}

// Only XMLHttpRequest tells how much of a body has gone.
export function put(path, body, signal, report) {
  return new Promise((resolve, reject) => {
    const transfer = new XMLHttpRequest();
    transfer.open("PUT", `v1/${path}`);
    for (const header of Object.entries(authorization())) transfer.setRequestHeader(...header);
    transfer.upload.onprogress = ({ loaded, total }) => report(loaded < total ? loaded / total : undefined);
    transfer.onload = () => (transfer.status < 300 ? resolve(transfer) : reject(refusal(transfer.status, transfer.response)));
    transfer.onerror = () => reject(unreachable());
    transfer.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => transfer.abort());
    transfer.send(body);
  });
}
