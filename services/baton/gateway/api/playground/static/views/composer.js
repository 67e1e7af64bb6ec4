// The message box, with its files and images. Send and Stop each keep their place, so a double click cannot mean both.

import { $, write } from "../dom.js";
import { count } from "../format.js";
import { isComposing, isPlainEnter } from "../shell/input.js";
import { notice } from "../shell/notices.js";
import { Attachments } from "./attachments.js";

const NEARLY_FULL = 0.85;

export class Composer {
  #field = $("message");
  #unsent;
  #actions;
  #attached;
  #isRunning = false;

  /** `actions` has `send`, `stop`, `change` and `editLast`. */
  constructor(unsent, actions) {
    const field = this.#field;
    this.#unsent = unsent;
    this.#actions = actions;
    this.#attached = new Attachments($("files"), field, { files: unsent.get("files") ?? [] }, () => this.#keepAttached());
    this.#attached.restore(unsent.getImages());
    field.value ||= unsent.get("text") ?? "";
    this.#fit();
    $("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#attached.whenRead(() => this.#isEmpty || actions.send());
    });
    $("stop").addEventListener("click", actions.stop);
    field.addEventListener("input", () => this.#changed());
    field.addEventListener("focus", actions.change);
    field.addEventListener("keydown", (event) => {
      if (isPlainEnter(event)) $("composer").requestSubmit();
      else if (event.key === "ArrowUp" && !field.value && !isComposing(event)) actions.editLast();
      else return;
      event.preventDefault();
    });
    for (const example of $("welcome").querySelectorAll("button")) {
      example.addEventListener("click", () => {
        field.value = [field.value, example.textContent].filter(Boolean).join("\n");
        field.focus();
        this.#changed();
      });
    }
    $("attach").addEventListener("click", () => $("attach-file").click());
    $("attach-file").addEventListener("change", ({ target }) => {
      this.#attached.add([...target.files]);
      target.value = "";
    });
    this.#attached.listen(document);
  }

  get value() {
    return { text: this.#field.value, ...this.#attached.value };
  }

  get #isEmpty() {
    return !this.#field.value.trim() && this.#attached.isEmpty;
  }

  clear() {
    this.#field.value = "";
    this.#attached.value = { files: [], images: [] };
    this.#keepAttached();
    notice("files", "");
  }

  /** On a touch screen that would bring up the keyboard, over the reply. */
  focus() {
    (matchMedia("(pointer: coarse)").matches ? $("transcript") : this.#field).focus();
  }

  show({ isRunning, context }) {
    if (!isRunning && document.activeElement === $("stop")) this.focus();
    this.#isRunning = isRunning;
    $("stop").hidden = !isRunning;
    write($("context"), context ? `${count(context.used)} of ${count(context.limit)} tokens` : "");
    $("context").classList.toggle("full", context?.used > NEARLY_FULL * context?.limit);
    this.#fit();
  }

  #keepAttached() {
    const { files, images } = this.#attached.value;
    this.#unsent.set("files", files);
    this.#unsent.setImages(images);
    this.#changed();
  }

  #changed() {
    this.#unsent.set("text", this.#field.value);
    this.#fit();
    this.#actions.change();
  }

  #fit() {
    $("send").classList.toggle("idle", this.#isRunning || this.#isEmpty);
    // A hidden copy of the text gives the box its height, with no measuring.
    this.#field.parentElement.dataset.text = this.#field.value.slice(0, 4000);
  }
}
