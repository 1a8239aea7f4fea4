// Requests to the gateway, and the outbox that repeats a message until it is stored.

export const newId = () =>
  [...crypto.getRandomValues(new Uint8Array(10))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Failure extends Error {
  constructor(status, text) {
    super(text);
    this.locked = status === 401;
    this.final = status >= 400 && status < 500 && !this.locked; // repeating will not help
  }
}

export async function request(path, options = {}, secret = localStorage.getItem("secret")) {
  const headers = { Authorization: `Bearer ${secret}` };
  const response = await fetch(`/web/${path}`, { ...options, headers }).catch(() => {
    throw new Failure(0, "The gateway is not answering. Try again in a moment.");
  });
  if (!response.ok) throw new Failure(response.status, await response.text());
  return response;
}

export const get = async (path, signal) => (await request(path, { signal })).json();

export const post = async (path, body) =>
  (await request(path, { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) })).json();

// One storage key for each message, so that two tabs cannot overwrite each other's.
export const outbox = Object.assign(new EventTarget(), {
  list: () =>
    Object.keys(localStorage)
      .filter((key) => key.startsWith("outbox:"))
      .map((key) => JSON.parse(localStorage.getItem(key)))
      .filter(Boolean)
      .sort((a, b) => a.sent_at - b.sent_at),

  add(thread, text, files = []) {
    const message = { id: newId(), thread, text, files, sent_at: Date.now() / 1000 };
    localStorage.setItem(`outbox:${message.id}`, JSON.stringify(message));
    this.dispatchEvent(new CustomEvent("added", { detail: message }));
    drain(thread);
  },

  resume() {
    for (const { thread } of this.list()) drain(thread);
  },
});

const draining = new Set();

async function drain(thread) {
  if (draining.has(thread)) return;
  draining.add(thread);
  for (let message; (message = outbox.list().find((each) => each.thread === thread)); ) {
    try {
      const waited = Math.max(0, Date.now() / 1000 - message.sent_at);
      await post("messages", { ...message, waited, files: message.files.map((file) => file.ref) });
    } catch (error) {
      if (!error.final) {
        await sleep(1000);
        continue;
      }
      outbox.dispatchEvent(new CustomEvent("refused", { detail: { ...message, reason: error.message } }));
    }
    localStorage.removeItem(`outbox:${message.id}`);
  }
  draining.delete(thread);
}
