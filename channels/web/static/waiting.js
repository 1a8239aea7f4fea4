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

function row({ conversation, code, kind, summary, asked_by, since, thread, name, title, chat, url }) {
  const platform = platformOf(conversation);
  const where = thread ? "here" : `${platform}, ${chat || conversation.replace(/^\w+:|:$/g, "")}`;
  const who = name || asked_by;
  const link = thread ? { href: `#thread=${thread}` } : { href: url, target: "_blank", rel: "noopener noreferrer" };
  return el(
    "li",
    {},
    el(
      "div",
      {},
      el("p", {}, el("span", { className: "tag" }, kind), " ", el("code", {}, code)),
      el("p", { className: "summary" }, summary),
      title && el("p", { className: "request" }, `For “${title}”`),
      el("small", { title: `${asked_by} in ${conversation}` }, [who && `Asked by ${who}`, where, ago(since)].filter(Boolean).join(" · ")),
    ),
    link.href
      ? el("a", { className: `button ${thread ? "primary" : ""}`, ...link }, thread ? "Open thread" : `Open in ${platform}`)
      : el("small", { className: "elsewhere" }, `Decide in ${platform}`),
  );
}

function platformOf(address) {
  const [name] = address.split(":");
  return name[0].toUpperCase() + name.slice(1);
}
