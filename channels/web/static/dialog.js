// The one modal form: a question, perhaps with a text to type, and two buttons.

import { $ } from "./dom.js";

// `submit` gets the text. The form stays open, with the reason, if that throws.
// What was typed is kept for the next form with the same `key`.
export function ask({ title, label, key, value = "", action = "Submit", style = "primary", rows = 4, submit }) {
  $("form-title").textContent = title;
  $("form-label").textContent = label;
  Object.assign($("form-submit"), { textContent: action, className: `button ${style}` });
  $("form-error").textContent = "";
  Object.assign($("form-text"), { rows: rows || 1, hidden: !rows, required: rows > 0 });
  if (!key || $("form").dataset.key !== key) $("form-text").value = value;
  $("form").dataset.key = key ?? "";
  $("form").onsubmit = async (event) => {
    event.preventDefault();
    try {
      await submit($("form-text").value);
      $("dialog").close();
    } catch (error) {
      $("form-error").textContent = error.message;
    }
  };
  $("dialog").showModal();
  if (!rows) $("form-cancel").focus();
  else if (value) $("form-text").select();
}

$("form-cancel").onclick = () => $("dialog").close();
$("form-text").onkeydown = (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey || event.target.rows === 1)) return;
  event.preventDefault();
  $("form").requestSubmit();
};
