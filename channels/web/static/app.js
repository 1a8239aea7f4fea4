// Which view is open, the thread list, and keeping both up to date.

import { get, newId, outbox, sleep } from "./api.js";
import * as composer from "./composer.js";
import { $, arrange, el, toast } from "./dom.js";
import * as log from "./log.js";
import * as waiting from "./waiting.js";

const threads = new Map(); // by id: { title, active_at, typingUntil, node }
let cards = [];
let current = null; // the open thread's id; null in the waiting view
let isNew = false; // nothing has been sent in it yet
let following = new AbortController();

function route() {
  const address = new URLSearchParams(location.hash.slice(1));
  if (address.has("key")) {
    // Kept for this origin only, port included, and out of the address bar.
    localStorage.setItem("secret", address.get("key"));
    history.replaceState(null, "", "/");
  }
  if (!localStorage.getItem("secret")) return lock(true);
  lock(false);
  // Coming back to the bare address carries on where the operator left off.
  if (!location.hash) history.replaceState(null, "", localStorage.getItem("view") ?? "#new");
  const view = new URLSearchParams(location.hash.slice(1));
  localStorage.setItem("view", location.hash);
  current = view.has("waiting") ? null : view.get("thread") || newId();
  isNew = current !== null && !view.get("thread");

  $("cards").hidden = current !== null;
  $("composer").hidden = $("log").hidden = current === null;
  clearLog();
  setMenu(false);
  if (current) composer.open(current, isNew);
  $(current ? "text" : "title").focus();
  draw();
  follow();
}

function clearLog() {
  log.clear();
  for (const message of outbox.list()) if (message.thread === current) log.showUnsent(current, message);
}

function lock(locked) {
  $("locked").hidden = !locked;
  $("app").hidden = locked;
}

// Each request returns once something has changed. A hidden tab holds none: a browser has only
// six connections for all its tabs.
async function follow() {
  following.abort();
  if (document.hidden || $("app").hidden) return;
  const { signal } = (following = new AbortController());
  let after = null;
  while (!signal.aborted) {
    try {
      const query = new URLSearchParams({ thread: current ?? "", ...(after !== null && { after }) });
      const changes = await get(`changes?${query}`, AbortSignal.any([signal, AbortSignal.timeout(30000)]));
      if (signal.aborted) return;
      if (changes.reset) {
        threads.clear();
        clearLog();
      }
      for (const thread of changes.threads) note(thread);
      log.show(current, changes.messages, { spoken: after !== null && !changes.reset });
      if (after === null || changes.reset || changes.messages.some((message) => message.card)) fetchCards();
      after = changes.revision;
      setOnline(true);
      draw();
    } catch (error) {
      if (signal.aborted) return;
      if (error.locked) return lock(true);
      setOnline(false);
      after = null;
      await sleep(1000);
    }
  }
}

async function fetchCards() {
  if ($("app").hidden) return;
  cards = await get("waiting").catch(() => cards);
  draw();
}

function note({ id, title, active_at, typing_for }) {
  const node = threads.get(id)?.node ?? el("li", {}, el("a", { className: "item", href: `#thread=${id}` }, el("span"), el("i", { role: "img" })));
  node.querySelector("span").textContent = title;
  threads.set(id, { title, active_at, typingUntil: Date.now() + typing_for * 1000, node });
}

function draw() {
  const asking = new Set(cards.map((card) => card.thread));
  const isTyping = (id) => threads.get(id)?.typingUntil > Date.now();
  for (const [id, { node }] of threads) {
    const state = asking.has(id) ? "waiting" : isTyping(id) ? "working" : "";
    Object.assign(node.querySelector("i"), { className: state, ariaLabel: state, title: state, hidden: !state });
    node.firstChild.ariaCurrent = id === current ? "page" : null;
  }
  arrange($("threads"), [...threads.values()].sort((a, b) => b.active_at - a.active_at).map(({ node }) => node));
  $("to-new").ariaCurrent = isNew ? "page" : null;
  $("to-waiting").ariaCurrent = current === null ? "page" : null;

  const title = current === null ? "Waiting" : (threads.get(current)?.title ?? "New thread");
  $("title").textContent = title;
  document.title = `${cards.length ? `(${cards.length}) ` : ""}${title} · threadgate`;
  $("welcome").hidden = !isNew;
  $("typing").hidden = !isTyping(current);
  waiting.draw(cards);
}

function setOnline(online) {
  const text = online ? "Connected" : "Reconnecting…";
  if ($("connection").textContent !== text) $("connection").textContent = text;
  $("connection").className = online ? "online" : "";
  $("offline").hidden = online;
}

function setMenu(open) {
  $("menu").ariaExpanded = String(open);
  $("app").classList.toggle("menu-open", open);
  $("main").inert = open;
  $(open ? "to-new" : "menu").focus();
}

outbox.addEventListener("added", ({ detail }) => {
  if (isNew) {
    isNew = false;
    history.replaceState(null, "", `#thread=${current}`);
    localStorage.setItem("view", location.hash);
    composer.open(current, false);
  }
  log.showUnsent(current, detail);
  draw();
});
outbox.addEventListener("refused", ({ detail }) => {
  log.show(current, [{ ...detail, state: "deleted" }]);
  composer.restore(detail);
  toast(`Not sent. ${detail.reason}`);
});

for (const starter of $("starters").children) {
  starter.onclick = () => {
    outbox.add(current, starter.textContent);
    $("text").focus();
  };
}
$("stop").onclick = () => outbox.add(current, "/stop");
$("skip").onclick = () => $(current ? "text" : "title").focus();
$("menu").onclick = () => setMenu(true);
$("shade").onclick = () => setMenu(false);
$("side").addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && setMenu(false));
$("side").addEventListener("keydown", (event) => event.key === "Escape" && setMenu(false));
matchMedia("(max-width: 760px)").onchange = () => $("main").inert && setMenu(false);
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", follow);
setInterval(fetchCards, 3000); // other platforms' cards change no thread of ours

route();
outbox.resume();
