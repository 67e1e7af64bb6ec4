// One message: who said what, how it ended, and what can be done with it.

import { $, el, write } from "../dom.js";
import { copyText } from "../markdown/copy.js";
import { download } from "../shell/download.js";
import { icon, iconButton } from "../shell/icons.js";
import { announce, notice } from "../shell/notices.js";
import { editor } from "./editor.js";
import { QuestionBody, ReplyBody } from "./message_body.js";

const COPIED_MS = 1500;
const WAYS = {
  answer: ["Answer", (chat, message) => chat.answer(message)],
  resume: ["Continue", (chat, message) => chat.resume(message)],
  retry: ["Try again", (chat, message) => chat.retry(message)],
  shorten: ["Leave out the oldest messages", (chat, message) => chat.shorten(message)],
  edit: ["Edit the message", (chat) => chat.editQuestion()],
  fresh: ["Start a new chat", () => $("new-chat").click()],
};

export class MessageView {
  #chat;
  #body;
  #name = el("h3.who");
  #outcome = el("div.outcome");
  #actions = el("div.actions");
  #pager = el("div.pager");
  #receipt = null;
  #editor = null;
  #shownOutcome = "";
  #shownVersions = "";

  constructor(message, chat) {
    this.message = message;
    this.#chat = chat;
    const isReply = message.role === "assistant";
    this.#body = isReply ? new ReplyBody() : new QuestionBody(message);
    this.#name.classList.toggle("unseen", !isReply);
    this.#pager.dataset.repeats = "";
    this.#actions.append(
      this.#pager,
      iconButton("copy", isReply ? "Copy reply" : "Copy message", (event) => this.#copy(event.currentTarget)),
      iconButton("edit", isReply ? "Edit reply" : "Edit message", () => this.edit()),
    );
    if (isReply) {
      this.#receipt = iconButton("receipt", "Save receipt", () => this.#saveReceipt());
      this.#actions.append(iconButton("retry", "Regenerate", () => chat.retry(this.message)), this.#receipt);
    }
    const foot = el("div.foot", this.#actions, ...(isReply ? [this.#body.figures] : []));
    this.element = el(`article.message.${message.role}`, this.#name, this.#body.element, this.#outcome, foot);
  }

  get spoken() {
    return this.#body.spoken;
  }

  /** `state` has `isRunning`, and the outcome's `tone`, `label`, `text` and `ways`. */
  show(state) {
    const { message } = this;
    const unfinished = message.status === "running" && !state.isRunning;
    const status = unfinished ? "unfinished" : (message.status ?? "done");
    if (this.element.dataset.status !== status) this.element.dataset.status = status;
    write(this.#name, message.role === "user" ? "You" : (message.model ?? "Reply"));
    this.#body.show(message, Boolean(state.isRunning));
    if (this.#receipt) this.#receipt.hidden = !(message.receipt && status === "done");
    this.#showOutcome(state);
  }

  showVersions(versions) {
    const ids = versions.map(({ id }) => id);
    if (ids.join() === this.#shownVersions) return;
    this.#shownVersions = ids.join();
    this.#pager.hidden = ids.length < 2;
    if (ids.length < 2) return;
    const at = ids.indexOf(this.message.id);
    const step = (name, label, to) => {
      const button = iconButton(name, label, () => {
        if (!versions[to]) return;
        this.#chat.showVersion(versions[to]);
        announce(`Version ${to + 1} of ${ids.length}`);
      });
      return Object.assign(button, { ariaDisabled: String(!versions[to]) }); // a disabled one would drop the focus
    };
    const place = el("span", `${at + 1} / ${ids.length}`);
    this.#pager.replaceChildren(step("previous", "Previous version", at - 1), place, step("next", "Next version", at + 1));
  }

  /** Focuses the pager's button of that name. Returns whether there is one. */
  focus(label) {
    const button = [...this.#pager.children].find((each) => label && each.ariaLabel === label);
    button?.focus();
    return Boolean(button);
  }

  edit() {
    if (!this.#editor) {
      const close = () => {
        this.#editor.remove();
        this.#editor = null;
        this.element.classList.remove("editing");
        this.#actions.querySelector(".edit-icon").parentElement.focus();
      };
      this.#editor = editor(this.message, { save: (value) => this.#chat.edit(this.message, value), close });
      this.element.classList.add("editing");
      this.element.append(this.#editor);
    }
    this.#editor.querySelector("textarea").focus();
  }

  #showOutcome({ isRunning, tone = "", label = "", text = "", ways = [] }) {
    const shape = JSON.stringify([tone, label, text, ways]);
    if (shape === this.#shownOutcome) return;
    this.#shownOutcome = shape;
    const buttons = ways.map((way) => {
      const [name, act] = WAYS[way];
      return Object.assign(el("button", name), { type: "button", onclick: () => act(this.#chat, this.message) });
    });
    this.#outcome.hidden = !label && !text;
    this.#outcome.dataset.tone = tone;
    this.#outcome.replaceChildren(el("p", ...(label ? [el("strong", label), " "] : []), text), ...buttons);
    if (isRunning && tone) announce(text);
  }

  async #copy(button) {
    if (!(await copyText(this.message.text))) return announce("The browser did not allow copying.");
    announce("Copied");
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), COPIED_MS);
  }

  async #saveReceipt() {
    try {
      download(`receipt ${this.message.id}`, "json", JSON.stringify(await this.#chat.exchangeOf(this.message)));
    } catch (error) {
      return notice("archive", error.message, { canClose: true });
    }
    announce("Saved. Check it with baton verify.");
  }
}
