// Every card that waits, on every platform. Only the web chat's own lead to their buttons.

import { $, ago, el } from "./dom.js";

let drawn = "";

export function draw(cards) {
  $("count").hidden = !cards.length;
  $("count").textContent = cards.length;
  if ($("cards").hidden) return;
  const state = JSON.stringify([cards, cards.map(({ since }) => ago(since))]);
  if (state === drawn) return;
  drawn = state;
  if (cards.length) {
    const list = el("ul");
    for (const card of cards.toSorted((a, b) => a.since - b.since)) list.append(row(card));
    $("cards").replaceChildren(el("p", {}, "Oldest first. A card is decided in the chat where it was asked for."), list);
  } else {
    const hint = el("p", {}, "Plans, commands and questions from every platform show up here.");
    $("cards").replaceChildren(el("div", { className: "notice" }, el("h2", {}, "Nothing is waiting"), hint));
  }
}

function row({ conversation, code, kind, summary, asked_by, since, thread }) {
  const name = conversation.split(":")[0];
  const platform = name[0].toUpperCase() + name.slice(1);
  const facts = [asked_by && `Asked by ${asked_by}`, ago(since), !thread && conversation];
  return el(
    "li",
    {},
    el(
      "div",
      {},
      el("p", {}, el("span", { className: "tag" }, kind), " ", el("code", {}, code)),
      el("p", { className: "summary" }, summary),
      el("small", {}, facts.filter(Boolean).join(" · ")),
    ),
    thread
      ? el("a", { className: "button primary", href: `#thread=${thread}` }, "Open thread")
      : el("small", { className: "elsewhere" }, `Decide in ${platform}`),
  );
}
