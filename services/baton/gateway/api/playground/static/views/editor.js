// The form in which a message is changed. The change becomes a new version of it.

import { el } from "../dom.js";
import { isComposing, isPlainEnter } from "../shell/input.js";
import { Attachments } from "./attachments.js";

/** `save({text, files, images})` and `close()` end it. */
export function editor(message, { save, close }) {
  const isQuestion = message.role === "user";
  const field = Object.assign(el("textarea"), { value: message.text, dir: "auto", ariaLabel: "Edited text" });
  field.rows = Math.min(12, message.text.split("\n").length + 1);
  const attached = new Attachments(el("ul.chips"), field, message);
  const cancel = Object.assign(el("button", "Cancel"), { type: "button", onclick: close });
  const confirm = el("button.primary", isQuestion ? "Save and send" : "Save");
  const form = el("form.editor", attached.element, field, el("div.buttons", cancel, confirm));
  if (isQuestion) attached.listen(form);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attached.whenRead(() => {
      if (form.isConnected && (field.value.trim() || !attached.isEmpty)) save({ text: field.value, ...attached.value });
    });
  });
  form.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !isComposing(event)) close();
    else if (event.target === field && isPlainEnter(event)) form.requestSubmit();
    else return;
    event.preventDefault();
  });
  return form;
}
