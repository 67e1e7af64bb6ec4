// What a message says. A user's text is shown as it was typed, and a model's as Markdown.

import { el, write } from "../dom.js";
import { plural } from "../format.js";
import { MarkdownView } from "../markdown/view.js";
import { icon } from "../shell/icons.js";
import { thumbnail } from "./pictures.js";

const FIRST_FIGURES = 3; // the rest are folded away
const FIGURES = {
  tokens: ({ tokens }) => tokens && plural(tokens, "token"),
  rate: ({ figures }) => figures?.rate && `${figures.rate} tokens/s`,
  first: ({ figures }) => figures?.first && `first token ${figures.first}`,
  cached: ({ figures }) => figures?.cached && `${figures.cached} cached`,
  drafted: ({ figures }) => figures?.drafted && `${figures.drafted} drafts kept`,
  tier: ({ tier }) => tier && `${tier} tier`,
  seed: ({ seed, tokens }) => tokens && seed != null && `seed ${seed}`,
};

export class QuestionBody {
  constructor({ text, files = [], images = [] }) {
    this.element = el("div.body", ...files.map(folded));
    if (images.length) this.element.prepend(el("div.pictures", ...images.map(thumbnail)));
    if (text) this.element.append(Object.assign(el("p.text.bubble", text), { dir: "auto" }));
  }

  show() {}
}

function folded({ name, text }) {
  const details = el("details.attachment", el("summary", icon("file"), el("span", name)));
  const fill = () => details.append(Object.assign(el("pre", text), { tabIndex: 0 }));
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

export class ReplyBody {
  #said = new Prose("div.said");
  #thought = new Prose("div.thought");
  #summary = el("summary");
  #reasoning = el("details.reasoning", this.#summary, this.#thought.element);
  #values = Object.keys(FIGURES).map((name) => {
    const value = el("span");
    value.dataset.figure = name;
    return value;
  });
  #latest = null;
  element = el("div.body", this.#reasoning, this.#said.element);
  figures = el(
    "details.note.measures",
    el("summary", ...this.#values.slice(0, FIRST_FIGURES)),
    ...this.#values.slice(FIRST_FIGURES),
  );

  constructor() {
    this.#reasoning.addEventListener("toggle", () => this.show(...this.#latest));
  }

  get spoken() {
    const text = this.#said.element.cloneNode(true);
    for (const button of text.querySelectorAll("button")) button.remove();
    for (const part of text.querySelectorAll("div, p, br, li, td, th, pre, h1, h2, h3, h4, h5, h6")) part.before(" ");
    return text.textContent.replace(/\s+/g, " ").trim();
  }

  show(message, isRunning) {
    const { text, reasoning = "" } = message;
    this.#latest = [message, isRunning];
    this.#reasoning.hidden = !reasoning.trim();
    write(this.#summary, isRunning && !text ? "Reasoning…" : "Reasoning");
    if (this.#reasoning.open) this.#thought.show(reasoning, isRunning);
    this.#said.show(text, isRunning);
    this.figures.hidden = !message.tokens;
    Object.values(FIGURES).forEach((figure, index) => write(this.#values[index], figure(message) || ""));
  }
}

/** Markdown that is drawn only when it has changed. */
class Prose {
  #view;
  #text = "";
  #isGrowing = false;

  constructor(selector) {
    this.element = Object.assign(el(selector), { dir: "auto" });
    this.#view = new MarkdownView(this.element);
  }

  show(text, isGrowing) {
    if (isGrowing) this.#view.update(text);
    else if (this.#isGrowing || text !== this.#text) this.#view.finish(text);
    [this.#text, this.#isGrowing] = [text, isGrowing];
  }
}
