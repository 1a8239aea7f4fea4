// The list of threads: titles, marks, search, renaming and deleting.

import { get, post, request } from "./api.js";
import { ask } from "./dialog.js";
import { $, arrange, el, moment } from "./dom.js";

const known = new Map(); // by id: what the gateway says of it, with { label, typingUntil, node }
let found = null; // the ids that match the search, if there is one
let drawn = { current: null, cards: [] };

export const titleOf = (id) => known.get(id)?.label;
export const isTyping = (id) => known.get(id)?.typingUntil > Date.now();

export function update({ threads, revision, reset }) {
  if (reset) known.clear();
  // What was there before this browser first came counts as read.
  if (localStorage.getItem("seen") === null) localStorage.setItem("seen", revision);
  for (const thread of threads) {
    const node = known.get(thread.id)?.node ?? item(thread.id);
    known.set(thread.id, { ...thread, typingUntil: Date.now() + thread.typing_for * 1000, node });
  }
  const namesakes = new Map();
  for (const thread of [...known.values()].sort((a, b) => a.number - b.number)) {
    const start = thread.title.slice(0, 16); // what the list has room for, however wide the letters
    namesakes.set(start, (namesakes.get(start) ?? 0) + 1);
    thread.suffix = namesakes.get(start) > 1 ? `(${namesakes.get(start)})` : "";
    thread.label = `${thread.title} ${thread.suffix}`.trim();
  }
}

function item(id) {
  const parts = [el("span"), el("b"), el("i", { role: "img" }), el("time")];
  return el("li", {}, el("a", { className: "item", href: `#thread=${id}` }, ...parts));
}

export function draw(current = drawn.current, cards = drawn.cards) {
  drawn = { current, cards };
  const asking = new Set(cards.map((card) => card.thread));
  if (known.has(current) && !document.hidden) localStorage.setItem(`seen:${current}`, known.get(current).posted);
  let hasNews = cards.some((card) => card.thread !== current);
  for (const [id, { node, title, suffix, label, posted, active_at }] of known) {
    const isUnread = posted > Number(localStorage.getItem(`seen:${id}`) ?? localStorage.getItem("seen"));
    const state = asking.has(id) ? "waiting" : isTyping(id) ? "working" : isUnread ? "unread" : "";
    const [name, number, mark, time] = node.firstChild.children;
    name.textContent = title;
    number.textContent = suffix;
    time.textContent = moment(new Date(active_at * 1000));
    Object.assign(mark, { className: `mark ${state}`, ariaLabel: state, title: state, hidden: !state });
    Object.assign(node.firstChild, { title: label, ariaCurrent: id === current ? "page" : null });
    hasNews ||= state === "unread";
  }
  const listed = [...known.values()].filter(({ id }) => found?.has(id) ?? true);
  arrange($("threads"), listed.sort((a, b) => b.active_at - a.active_at).map(({ node }) => node));
  $("threads").classList.toggle("searched", found !== null);
  $("news").hidden = !hasNews;
  $("menu").ariaLabel = hasNews ? "Threads, with news" : "Threads";
  $("rename").hidden = $("delete").hidden = !known.has(current);
}

$("search").oninput = async ({ target }) => {
  const words = target.value;
  const ids = words.trim() ? await get(`search?${new URLSearchParams({ words })}`).catch(() => []) : null;
  if (words !== target.value) return;
  found = ids && new Set(ids);
  draw();
};

$("rename").onclick = () => {
  const { id, title } = known.get(drawn.current);
  const submit = (typed) => post(`threads/${id}`, { title: typed });
  ask({ title: "Rename thread", label: "Title", value: title, action: "Rename", rows: 1, submit });
};

$("delete").onclick = () => {
  const id = drawn.current;
  const label = "Its messages, files, cards and schedules are removed for good, and so is any unpublished work.";
  async function submit() {
    await request(`threads/${id}`, { method: "DELETE" });
    for (const kind of ["draft", "seen"]) localStorage.removeItem(`${kind}:${id}`);
    location.hash = "#new";
  }
  ask({ title: "Delete this thread?", label, action: "Delete", style: "danger", rows: 0, submit });
};
