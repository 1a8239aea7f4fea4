// One run, step by step. It only reads: cards are decided where they were asked for.

import { address } from "./activity.js";
import { get } from "./api.js";
import { $, el, moment } from "./dom.js";
import { askerOf, badge, count, dollars, duration, tiles, titleOf } from "./figures.js";

const VERDICTS = {
  approve: "Approved",
  always: "Approved",
  approved: "Approved",
  declined: "Denied",
  rejected: "Rejected",
  answered: "Answered",
  cancelled: "Cancelled",
};
const STATUSES = { error: ["error", "Failed"], denied: ["aborted", "Did not run"], open: ["waiting", "Not finished"] };

let loading = new AbortController();

export async function open(id) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  $("run").replaceChildren(el("a", { className: "back", href: address }, "← All runs"));
  try {
    $("run").append(...page(await get(`runs/${encodeURIComponent(id)}`, signal)));
  } catch (error) {
    if (!signal.aborted) $("run").append(el("p", { className: "notice" }, error.message));
  }
}

function page(run) {
  const figures = {
    Took: run.seconds === null ? "–" : duration(run.seconds),
    "Time waited": duration(run.seconds_waited),
    Tokens: count(run.tokens),
    Cost: dollars(run.usd),
  };
  const nothing = run.title === null ? "What was said in this run has been forgotten." : "There is nothing to show yet.";
  return [
    el("h2", {}, titleOf(run)),
    el("p", {}, badge(run.outcome), " ", el("small", {}, [askerOf(run), run.conversation, moment(new Date(run.time))].join(" · "))),
    el("dl", { className: "figures" }, ...tiles(figures)),
    run.steps.length ? el("ol", { className: "steps" }, ...run.steps.map(step)) : el("p", { className: "notice" }, nothing),
  ];
}

function step({ kind, at, title, detail, html, has_diff, decisions, status, output, steps }) {
  const isCall = kind === "call";
  const head = [
    el(isCall ? "code" : "b", {}, title),
    el("span", { className: "detail", title: detail }, detail),
    STATUSES[status] && badge(...STATUSES[status]),
    el("time", {}, new Date(at * 1000).toLocaleTimeString()),
  ];
  const body = el("div", { className: "text", innerHTML: html }); // rendered by render.py
  const inner = steps.length && el("ol", { className: "steps" }, ...steps.map(step));
  const result = output && el("div", { className: "text" }, el("h4", {}, "Output"), el("pre", { className: "output", tabIndex: 0 }, el("code", {}, output)));
  const shown = isCall
    ? [el("details", { open: has_diff || status !== "ok" }, el("summary", { className: "head" }, ...head), body, inner, result)]
    : [el("p", { className: "head" }, ...head), body];
  return el("li", { className: `step is-${kind}` }, ...shown, ...decisions.map(decision));
}

function decision({ at, who, outcome, reason }) {
  const verdict = outcome === "rejected" && reason ? "Changes requested" : (VERDICTS[outcome] ?? outcome);
  const text = `${who ? ` by ${who}` : ""} at ${moment(new Date(at * 1000))}${reason ? `: ${reason}` : ""}`;
  return el("p", { className: "decision" }, el("b", {}, verdict), text);
}
