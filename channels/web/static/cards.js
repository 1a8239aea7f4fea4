// A card's buttons, and the form that one of them may open.

import { newId, post } from "./api.js";
import { restore } from "./composer.js";
import { ask } from "./dialog.js";
import { el, toast } from "./dom.js";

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
  if (whisper && text) {
    // The card did not take the words, perhaps because it has been decided meanwhile.
    restore({ thread, text, files: [] });
    toast(`${whisper} Your words are in the message box.`);
  } else if (whisper) toast(whisper);
  if (form) ask({ ...form, key: form.data, submit: (typed) => press(thread, form.data, typed) });
}
