// The Activity view: sums and charts by day, and the list of runs. Its filters are in the address.

import { get } from "./api.js";
import { $, el, moment, toast } from "./dom.js";
import { OUTCOMES, askerOf, badge, count, dollars, duration, pullRequests, tiles, titleOf } from "./figures.js";

const DAY = 86400_000;
const form = $("filters");
const places = new Set(); // every one that has been seen, so that a filter hides none
const loading = { overview: new AbortController(), runs: new AbortController() };
let last = ""; // the last run in the list
let typing; // the timer that waits for a pause in the typing

export let address = "#activity"; // to come back to from a run

export function open(view) {
  form.reset();
  if (view.get("place")) places.add(view.get("place"));
  drawPlaces();
  for (const field of form.elements) if (view.has(field.name)) field.value = view.get(field.name);
  form.elements.days.value ||= "7";
  address = location.hash;
  showOverview();
  showRuns();
}

const filters = () => [...new FormData(form)].filter(([, value]) => value);

// Only the newest request of each kind is drawn.
async function load(kind, path, extra = []) {
  loading[kind].abort();
  const { signal } = (loading[kind] = new AbortController());
  return get(`${path}?${new URLSearchParams([...filters(), ...extra])}`, signal).catch((error) => {
    if (!signal.aborted) toast(error.message);
  });
}

async function showOverview() {
  const found = await load("overview", "activity");
  if (!found) return;
  const { total, first_day } = found;
  for (const { place } of found.places) places.add(place);
  drawPlaces();
  $("figures").replaceChildren(...tiles(figuresOf(total)));
  $("places").hidden = found.places.length < 2;
  $("places").lastElementChild.replaceChildren(placeTable(found.places, total));
  const known = new Map(found.days.map((day) => [day.day, day]));
  const days = Array.from({ length: form.elements.days.value }, (_, index) => {
    const day = new Date(Date.parse(first_day) + index * DAY).toISOString().slice(0, 10);
    return known.get(day) ?? { day, requests: 0, outcomes: {}, tokens: 0, usd: 0 };
  });
  const isPriced = total.usd > 0 || !total.tokens;
  $("charts").replaceChildren(
    chart("Requests by day", days, (day) => day.requests, count, (day) => day.outcomes.error ?? 0),
    isPriced ? chart("Cost by day", days, (day) => day.usd, dollars) : chart("Tokens by day", days, (day) => day.tokens, count),
  );
}

const figuresOf = (sums) => ({
  Cost: dollars(sums.usd),
  Requests: count(sums.requests),
  Failed: count(sums.outcomes.error ?? 0),
  "Pull requests": pullRequests(sums),
  "Time waited": duration(sums.seconds_waited),
  Tokens: count(sums.tokens),
});

function placeTable(places, total) {
  const line = (tag, [first, ...rest]) =>
    el("tr", {}, el(tag, { className: "left" }, first), ...rest.map((text) => el(tag, { className: "right" }, text)));
  const head = line("th", ["Place", ...Object.keys(figuresOf(total))]);
  const rows = places.map((sums) => line("td", [sums.place, ...Object.values(figuresOf(sums))]));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, ...rows));
}

function chart(title, days, valueOf, written, failedOf = () => 0) {
  const highest = Math.max(...days.map(valueOf));
  const date = ({ day }) => new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
  const bars = days.map((day) => {
    const [value, failed] = [valueOf(day), failedOf(day)];
    const label = `${date(day)}: ${written(value)}${failed ? `, ${failed} failed` : ""}`;
    const bar = el("i", {}, failed && el("i", { className: "failed" }));
    bar.style.height = `${highest && (100 * value) / highest}%`;
    if (failed) bar.firstChild.style.height = `${(100 * failed) / value}%`;
    return el("li", { title: label, ariaLabel: label }, value && bar);
  });
  return el(
    "figure",
    {},
    el("figcaption", {}, el("b", {}, title), el("small", {}, days.some(failedOf) && el("span", { className: "key" }, "failed"), `highest ${written(highest)}`)),
    el("ol", { className: days.length > 40 ? "bars dense" : "bars" }, ...bars),
    el("p", { className: "axis" }, el("small", {}, date(days[0])), days.length > 1 && el("small", {}, date(days.at(-1)))),
  );
}

async function showRuns(after = "") {
  const found = await load("runs", "runs", [["after", after]]);
  if (!found) return;
  if (!after) $("runs").replaceChildren();
  $("runs").append(...found.runs.map(row));
  last = found.runs.at(-1)?.run;
  $("more").hidden = !found.more;
}

function row(run) {
  const facts = [askerOf(run), run.place, moment(new Date(run.time))];
  const about = [el("b", {}, titleOf(run)), el("small", {}, facts.join(" · ")), run.error && el("small", { className: "why" }, run.error)];
  const cost = el("small", {}, run.usd || !run.tokens ? dollars(run.usd) : `${count(run.tokens)} tokens`);
  return el("li", {}, el("a", { href: `#run=${encodeURIComponent(run.run)}` }, el("div", {}, ...about), el("div", {}, badge(run.outcome), cost)));
}

function drawPlaces() {
  const select = form.elements.place;
  const chosen = select.value;
  select.replaceChildren(new Option("All places", ""), ...[...places].sort().map((place) => new Option(place, place)));
  select.value = chosen;
}

form.elements.outcome.append(new Option("Any outcome", ""), ...Object.entries(OUTCOMES).map(([value, label]) => new Option(label, value)));
form.onsubmit = (event) => event.preventDefault();
$("activity").oninput = ({ target }) => {
  address = `#activity&${new URLSearchParams(filters())}`;
  history.replaceState(null, "", address);
  if (form.contains(target)) showOverview();
  clearTimeout(typing);
  typing = setTimeout(showRuns, target.type === "search" ? 250 : 0);
};
$("more").onclick = () => showRuns(last);
