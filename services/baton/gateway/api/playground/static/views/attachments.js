// The text files and images of a message that is being written: taking them in, and a button to remove each.

import { IMAGES_MIB, mibOf, readImage } from "../chat/image_file.js";
import { readText } from "../chat/text_file.js";
import { el } from "../dom.js";
import { icon, iconButton } from "../shell/icons.js";
import { announce, notice } from "../shell/notices.js";
import { thumbnail } from "./pictures.js";

const FILE_MIB = 1;
const MOST = 10; // of each kind

export class Attachments {
  #value;
  #field;
  #onChange;
  #chips = new Map(); // by file or image
  #reading = 0;
  #queue = Promise.resolve();

  /** `field` is the message's text box. `onChange()` follows each change that the user makes. */
  constructor(element, field, { files = [], images = [] }, onChange = () => {}) {
    this.element = element;
    this.#field = field;
    this.#onChange = onChange;
    this.value = { files, images };
  }

  /** `{files, images}`, where a file is `{name, text}`. */
  get value() {
    return this.#value;
  }

  set value(value) {
    const all = [...value.images, ...value.files];
    this.#value = value;
    this.#chips = new Map(all.map((each) => [each, this.#chips.get(each) ?? this.#chip(each)]));
    this.element.replaceChildren(...this.#chips.values());
  }

  get isEmpty() {
    return !this.#chips.size;
  }

  /** Calls `then` once the files that are being read are in, so that a quick Enter leaves none behind. */
  whenRead(then) {
    if (this.#reading) this.#queue.then((isWhole) => isWhole && then());
    else then();
  }

  /** Takes the files that are pasted or dropped within `target`. */
  listen(target) {
    target.addEventListener("paste", (event) => {
      if (event.defaultPrevented || !pastesFiles(event.clipboardData)) return;
      event.preventDefault();
      this.add([...event.clipboardData.files]);
    });
    for (const type of ["dragover", "drop"]) {
      target.addEventListener(type, (event) => {
        if (event.defaultPrevented || !event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        if (type === "drop") this.add([...event.dataTransfer.files]);
      });
    }
  }

  add(files) {
    this.#after(async () => {
      const refusals = [];
      for (const file of files) await this.#take(file).catch((error) => refusals.push(error.message));
      notice("files", refusals.join(" "), { canClose: true });
      this.#field.focus();
      return !refusals.length;
    });
  }

  /** `loading` resolves to the images of an earlier visit, and the names of any that are gone. */
  restore(loading) {
    this.#after(async () => {
      const { images, gone } = await loading;
      const text = gone.map((name) => `“${name}” is no longer stored, so attach it again.`).join(" ");
      notice("files", text, { tone: "warn", canClose: true });
      if (images.length || gone.length) this.#change({ images });
      return !gone.length;
    });
  }

  /** `work` resolves to whether all went in. */
  #after(work) {
    this.#reading++;
    this.#queue = this.#queue.then(work).finally(() => this.#reading--);
  }

  async #take(file) {
    const leaveOut = (limit) => new Error(`“${file.name}” was left out: a message takes ${limit}.`);
    const image = await readImage(file);
    const added = image ?? { name: file.name, text: await readText(file, FILE_MIB) };
    const kind = image ? "images" : "files";
    const all = [...this.#value[kind], added];
    if (all.length > MOST) throw leaveOut(`${MOST} ${kind}`);
    if (mibOf(all) > IMAGES_MIB) throw leaveOut(`${IMAGES_MIB} MiB of images`);
    this.#change({ [kind]: all });
    announce(`Attached ${file.name}`);
  }

  #change(parts) {
    this.value = { ...this.#value, ...parts };
    this.#onChange();
  }

  #chip(attached) {
    const kind = this.#value.images.includes(attached) ? "images" : "files";
    const remove = iconButton("close", `Remove ${attached.name}`, () => {
      this.#change({ [kind]: this.#value[kind].filter((other) => other !== attached) });
      this.#field.focus();
    });
    return el("li", kind === "images" ? thumbnail(attached) : icon("file"), el("span", attached.name), remove);
  }
}

/** A spreadsheet's cells come with their picture, and are meant as text. A page's copied image comes with its tag. */
function pastesFiles(clipboard) {
  if (!clipboard.files.length) return false;
  const html = clipboard.getData("text/html");
  return !html || (/<img\b/i.test(html) && !html.replace(/<[^<>]*>/g, "").trim());
}
