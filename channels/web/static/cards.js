// A card's buttons, and the form that one of them may open.

import { newId, post } from "./api.js";
import { $, el, toast } from "./dom.js";

export function buttonRow(thread, buttons) {
  const row = el("div", { className: "buttons" });
  for (const { label, data, style } of buttons) {
    const onclick = async () => {
      if (row.ariaBusy) return; // not `disabled`, which would drop the keyboard's focus
      row.ariaBusy = "true";
      await press(thread, data).catch((error) => toast(error.message));
      row.ariaBusy = null;
    };
    row.append(el("button", { className: `button ${style}`, onclick }, label));
  }
  return row;
}

async function press(thread, data, text) {
  const { whisper, form } = await post("clicks", { id: newId(), thread, data, text });
  if (text !== undefined) $("dialog").close();
  if (whisper) toast(whisper);
  if (form) ask(thread, form);
}

function ask(thread, { title, label, data }) {
  $("form-title").textContent = title;
  $("form-label").textContent = label;
  $("form-error").textContent = "";
  if ($("form").dataset.data !== data) $("form-text").value = "";
  $("form").dataset.data = data;
  $("form").onsubmit = async (event) => {
    event.preventDefault();
    await press(thread, data, $("form-text").value).catch((error) => {
      $("form-error").textContent = error.message;
    });
  };
  $("dialog").showModal();
}

$("form-cancel").onclick = () => $("dialog").close();
$("form-text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("form").requestSubmit();
};
