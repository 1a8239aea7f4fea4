// The open thread's messages.

import { buttonRow } from "./cards.js";
import { $, announce, arrange, el, moment, morph } from "./dom.js";
import { fileItem } from "./files.js";

const shown = new Map(); // by id: { message, node, timer }
let following = true; // the reader is at the end, and stays there as text arrives
let lastTop = 0;

export function clear() {
  for (const { timer } of shown.values()) clearTimeout(timer);
  shown.clear();
  $("log").replaceChildren();
  follow(true);
}

// A message from the outbox, until the gateway reports its own copy.
export function showUnsent(thread, message) {
  if (shown.has(message.id)) return;
  follow(true);
  show(thread, [{ ...message, typed: true, state: "sending", buttons: [], position: 2 ** 53 }]);
}

export function show(thread, messages, { spoken = false } = {}) {
  for (const message of messages) {
    const entry = shown.get(message.id) ?? { node: frame(message) };
    clearTimeout(entry.timer);
    if (message.state === "deleted") {
      shown.delete(message.id);
      continue;
    }
    fill(entry.node, thread, message, entry.message);
    shown.set(message.id, Object.assign(entry, { message }));
    // Read a streamed answer out once it rests, not at every word.
    if (spoken && !message.typed) entry.timer = setTimeout(() => announce(entry.node.innerText), 1200);
  }
  const entries = [...shown.values()].sort((a, b) => a.message.position - b.message.position);
  arrange($("log"), entries.map(({ node }) => node));
}

function frame({ typed, sent_at, files = [] }) {
  const time = moment(new Date(sent_at * 1000));
  return el(
    "article",
    { className: `message ${typed ? "typed" : "posted"}`, tabIndex: -1 },
    el("p", { className: "meta" }, el("b", {}, typed ? "You" : "Agent"), " ", el("time", {}, time)),
    el("div", { className: "body" }, el("div", { className: "text" })),
    files.length && el("ul", { className: "files" }, ...files.map(fileItem)),
  );
}

function fill(node, thread, message, before = {}) {
  const text = node.querySelector(".text");
  if (message.html === undefined) text.replaceChildren(el("p", { className: "plain" }, message.text));
  else if (message.html !== before.html) morph(text, message.html); // rendered by render.py
  text.parentNode.hidden = !text.hasChildNodes();

  node.classList.toggle("card", Boolean(message.card));
  node.classList.toggle("open", message.buttons.length > 0);
  node.querySelector(".sending")?.remove();
  if (message.state === "sending") node.append(el("p", { className: "sending" }, "Sending…"));

  if (JSON.stringify(message.buttons) === JSON.stringify(before.buttons)) return;
  const row = node.querySelector(".buttons");
  if (row?.contains(document.activeElement)) $("text").focus({ preventScroll: true });
  row?.remove();
  if (message.buttons.length) text.after(buttonRow(thread, message.buttons));
}

// Put the keyboard on the newest card that waits, and not on one of its buttons.
export function focusCard() {
  const card = [...$("log").querySelectorAll(".card.open")].at(-1);
  card?.focus();
  return Boolean(card);
}

function follow(on) {
  following = on;
  $("newest").hidden = on || !shown.size;
}

const scroller = $("scroll");
scroller.onscroll = () => {
  if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40) follow(true);
  else if (scroller.scrollTop < lastTop) follow(false);
  lastTop = scroller.scrollTop;
};
$("newest").onclick = () => {
  follow(true);
  scroller.scrollTop = scroller.scrollHeight;
  $("text").focus();
};
const resized = new ResizeObserver(() => {
  if (following && shown.size) scroller.scrollTop = scroller.scrollHeight;
});
for (const id of ["log", "scroll"]) resized.observe($(id));
