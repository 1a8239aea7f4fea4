// The message box: a draft for each thread, files, and the menu of commands.

import { get, outbox, post, request } from "./api.js";
import { $, el, icon, toast } from "./dom.js";
import { fileLabel, size } from "./files.js";

const MOST_FILES = 10;
const box = $("text");
let place = null; // { thread, draft }: where a message goes, and the key that keeps its draft
let uploading = 0;
let commands = null;
let choice = 0;
let largestFile = Infinity;

const load = (key) => JSON.parse(localStorage.getItem(key)) ?? { text: "", files: [] };

function change(key, edit) {
  const draft = load(key);
  edit(draft);
  if (draft.text || draft.files.length) localStorage.setItem(key, JSON.stringify(draft));
  else localStorage.removeItem(key);
  if (key === place?.draft) draw();
}

export const limitFiles = (bytes) => (largestFile = bytes);

export function open(thread, isNew) {
  place = { thread, draft: `draft:${isNew ? "new" : thread}` };
  draw();
}

// Give a refused message back, so that nothing typed is lost.
export function restore({ thread, text, files }) {
  change(`draft:${thread}`, (draft) => {
    draft.text = [text, draft.text].filter(Boolean).join("\n");
    draft.files.unshift(...files);
  });
}

function draw() {
  const { text, files } = load(place.draft);
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
  $("attached").replaceChildren(...files.map(chip));
  if (uploading) $("attached").append(el("li", { className: "file" }, "Uploading…"));
  $("send").disabled = uploading > 0 || !(text.trim() || files.length);
  drawCommands();
}

function chip(file, index) {
  const onclick = () => {
    change(place.draft, (draft) => draft.files.splice(index, 1));
    request(`files/${file.ref}`, { method: "DELETE" }).catch(() => {}); // or it goes with the thread
    box.focus();
  };
  const remove = el("button", { type: "button", className: "icon", ariaLabel: `Remove ${file.name}`, onclick }, icon("close"));
  return el("li", { className: "file" }, ...fileLabel(file), remove);
}

async function attach(files) {
  const { thread, draft: key } = place;
  uploading++;
  draw();
  for (const file of files) {
    try {
      if (load(key).files.length >= MOST_FILES) throw new Error(`A message takes ${MOST_FILES} files at most.`);
      if (file.size > largestFile) throw new Error(`That is over the limit of ${size(largestFile)}.`);
      const stored = await post(`files?${new URLSearchParams({ name: file.name, thread })}`, file);
      change(key, (draft) => draft.files.push(stored));
    } catch (error) {
      toast(`${file.name}: ${error.message}`);
    }
  }
  uploading--;
  draw();
}

function matches() {
  const typed = /^\/(\w*)$/.exec(box.value.toLowerCase());
  const names = typed && commands ? Object.keys(commands).filter((name) => name.startsWith(typed[1])) : [];
  return names.toSorted((a, b) => (b === typed[1]) - (a === typed[1]));
}

function drawCommands() {
  const options = matches().map((name, index) =>
    el(
      "li",
      { id: `command-${name}`, role: "option", ariaSelected: String(index === choice), onclick: () => complete(name) },
      el("b", {}, `/${name}`),
      el("span", {}, commands[name]),
    ),
  );
  $("commands").replaceChildren(...options);
  $("commands").hidden = !options.length;
  box.setAttribute("aria-activedescendant", options[choice]?.id ?? "");
  options[choice]?.scrollIntoView({ block: "nearest" });
}

function complete(name) {
  change(place.draft, (draft) => (draft.text = `/${name} `));
  box.focus();
}

box.oninput = async () => {
  choice = 0;
  change(place.draft, (draft) => (draft.text = box.value));
  if (!commands && box.value.startsWith("/")) {
    commands = await get("commands").catch(() => null);
    drawCommands();
  }
};

box.onkeydown = (event) => {
  if (event.isComposing) return;
  const names = $("commands").hidden ? [] : matches();
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (names.length && step) {
    choice = (choice + step + names.length) % names.length;
    drawCommands();
  } else if (names.length && event.key === "Escape") $("commands").hidden = true;
  else if (names.length && event.key === "Tab" && !event.shiftKey) complete(names[choice]);
  else if (event.key !== "Enter" || event.shiftKey) return;
  else if (names.length && box.value.slice(1).toLowerCase() !== names[choice]) complete(names[choice]);
  else $("composer").requestSubmit();
  event.preventDefault();
};

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if ($("send").disabled) return;
  const key = place.draft;
  const { text, files } = load(key);
  const { thread } = place;
  const name = /^\/(\w+)/.exec(text.trim())?.[1].toLowerCase();
  const kept = commands && Object.hasOwn(commands, name) ? files : [];
  outbox.add(thread, text, kept.length ? [] : files);
  change(key, (draft) => Object.assign(draft, { text: "", files: [] }));
  if (kept.length) {
    restore({ thread, text: "", files: kept });
    toast("A command takes no file, so it is still attached for your next message.");
  }
  box.focus();
};

$("attach").onclick = () => $("picker").click();
$("picker").onchange = ({ target }) => {
  attach([...target.files]);
  target.value = "";
};
function take(event, { files }) {
  if (!files.length || $("composer").hidden) return;
  event.preventDefault();
  attach([...files]);
}
box.onpaste = (event) => take(event, event.clipboardData);
$("main").ondrop = (event) => take(event, event.dataTransfer);
$("main").ondragover = (event) => event.preventDefault();
addEventListener("storage", ({ key }) => key === place?.draft && draw()); // typed in another tab
