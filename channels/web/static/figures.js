// How the Activity view and a run's timeline write numbers and outcomes.

import { el } from "./dom.js";

export const OUTCOMES = {
  complete: "Complete",
  error: "Failed",
  aborted: "Stopped",
  waiting: "Waiting",
  running: "Running",
  forgotten: "Forgotten",
};

export const count = (number) => number.toLocaleString([], number < 1e7 ? {} : { notation: "compact" });

export function dollars(amount) {
  const digits = amount && amount < 0.1 ? 4 : 2;
  return `$${amount.toLocaleString([], { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export const badge = (outcome, text = OUTCOMES[outcome]) => el("span", { className: `tag ${outcome}` }, text);
export const titleOf = (run) => (run.title === null ? "(forgotten)" : run.title || "(no text)");
export const askerOf = (run) => run.name ?? run.person ?? "The gateway";

export function duration(seconds) {
  if (seconds < 60) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const pullRequests = ({ pull_requests_opened: opened, pull_requests_merged: merged }) =>
  el("span", {}, count(opened), (opened || merged) && el("small", {}, ` · ${count(merged)} merged`));

// The items of a <dl>, from an object of labels and values.
export const tiles = (figures) =>
  Object.entries(figures).map(([label, value]) => el("div", {}, el("dt", {}, label), el("dd", {}, value)));
