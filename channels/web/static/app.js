// Which view is open, and keeping it up to date.

import * as activity from "./activity.js";
import { get, newId, outbox, request, sleep } from "./api.js";
import * as composer from "./composer.js";
import { $, toast } from "./dom.js";
import * as log from "./log.js";
import * as threads from "./threads.js";
import * as timeline from "./timeline.js";
import * as waiting from "./waiting.js";

const OVERVIEWS = { waiting: "Waiting", activity: "Activity", run: "Run" };

let cards = [];
let overview = null; // one of OVERVIEWS, unless a thread is open
let current = null; // the open thread's id
let isNew = false; // nothing has been sent in it yet
let following = new AbortController();

async function route() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key !== null) {
    history.replaceState(null, "", "/"); // out of the address bar
    await keep(key);
  }
  if (!localStorage.getItem("secret")) return lock(true);
  lock(false);
  // Coming back to the bare address carries on where the operator left off.
  if (!location.hash) history.replaceState(null, "", localStorage.getItem("view") ?? "#new");
  const view = new URLSearchParams(location.hash.slice(1));
  localStorage.setItem("view", location.hash);
  overview = Object.keys(OVERVIEWS).find((name) => view.has(name)) ?? null;
  current = overview ? null : view.get("thread") || newId();
  isNew = current !== null && !view.get("thread");

  $("cards").hidden = overview !== "waiting";
  $("activity").hidden = overview !== "activity";
  $("run").hidden = overview !== "run";
  $("composer").hidden = $("log").hidden = $("status").hidden = current === null;
  clearLog();
  setMenu(false);
  if (current) composer.open(current, isNew);
  if (overview === "activity") activity.open(view);
  if (overview === "run") timeline.open(view.get("run"));
  if (overview) $("scroll").scrollTop = 0;
  $(current ? "text" : "title").focus();
  draw();
  follow();
}

// A key is stored for this origin only, port included. It replaces another only if it works.
async function keep(key) {
  const known = localStorage.getItem("secret");
  while (known && known !== key) {
    const failure = await request("about", {}, key).then(() => null, (error) => error);
    if (!failure) break;
    if (failure.locked || failure.final || !/^[ -~]*$/.test(key)) return;
    await sleep(1000);
  }
  localStorage.setItem("secret", key);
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
      if (after === null) {
        const about = await get("about", signal);
        composer.limitFiles(about.largest_file);
        $("to-activity").hidden = !about.has_activity;
      }
      const query = new URLSearchParams({ thread: current ?? "", ...(after !== null && { after }) });
      const changes = await get(`changes?${query}`, AbortSignal.any([signal, AbortSignal.timeout(30000)]));
      if (signal.aborted) return;
      const isFresh = after === null || changes.reset;
      if (changes.reset) clearLog();
      threads.update(changes);
      log.show(current, changes.messages, { spoken: !isFresh });
      if (isFresh || changes.messages.some((message) => message.card)) fetchCards();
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

function draw() {
  threads.draw(current, cards);
  $("to-new").ariaCurrent = isNew ? "page" : null;
  $("to-waiting").ariaCurrent = overview === "waiting" ? "page" : null;
  $("to-activity").ariaCurrent = overview === "activity" || overview === "run" ? "page" : null;
  const title = OVERVIEWS[overview] ?? threads.titleOf(current) ?? "New thread";
  $("title").textContent = title;
  document.title = `${cards.length ? `(${cards.length}) ` : ""}${title} · threadgate`;
  $("welcome").hidden = !isNew;
  $("typing").hidden = !threads.isTyping(current);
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
$("stop").onclick = () => {
  outbox.add(current, "/stop");
  $("text").focus();
};
$("text").addEventListener("keydown", (event) => {
  if (event.key === "Tab" && event.shiftKey && log.focusCard()) event.preventDefault();
});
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
