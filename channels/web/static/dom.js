// Small helpers for building the page. Strings given to them always stay text.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? straight(child) : child)));
  return node;
}

// A name could otherwise reverse the words that follow it.
const straight = (text) => text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

export function icon(name) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.ariaHidden = "true";
  svg.appendChild(document.createElementNS(svg.namespaceURI, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

// Put `nodes` in `parent` in this order, touching only what differs: focus and selection stay.
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = node.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

// Give `node` this HTML, changing only what differs, so that a selection outlasts streaming.
export function morph(node, html) {
  patch(node, el("template", { innerHTML: html }).content);
}

function patch(node, wanted) {
  const news = [...wanted.childNodes];
  for (const [index, next] of news.entries()) {
    const old = node.childNodes[index];
    if (!old) node.append(next);
    else if (old.isEqualNode(next)) continue;
    else if (old instanceof Text && next instanceof Text) {
      let same = 0;
      while (same < old.length && old.data[same] === next.data[same]) same++;
      old.replaceData(same, old.length, next.data.slice(same));
    } else if (old.cloneNode().isEqualNode(next.cloneNode())) patch(old, next);
    else old.replaceWith(next);
  }
  while (node.childNodes.length > news.length) node.lastChild.remove();
}

// The time of day, and the date too if that is not today's.
export function moment(when) {
  const today = when.toDateString() === new Date().toDateString();
  return when.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "short" });
}

export function toast(text) {
  const node = $("toasts").appendChild(el("p", {}, text));
  setTimeout(() => node.remove(), 7000);
}

// Say it to a screen reader only.
export function announce(text) {
  const node = $("spoken").appendChild(el("p", {}, text));
  setTimeout(() => node.remove(), 7000);
}

export function ago(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}
