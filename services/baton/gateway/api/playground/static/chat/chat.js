// The open chat, and what its controls do. A reply goes on while another chat is in view.
//
// What is being typed goes to the server as a draft, so that its prompt is ready when it is sent. A draft with
// images is megabytes, so one goes when the images change, and not at each key.

import { random } from "../client/api.js";
import { Live } from "../client/live.js";
import { announce, notice } from "../shell/notices.js";
import { Composer } from "../views/composer.js";
import { Transcript } from "../views/transcript.js";
import { Generation } from "./generation.js";
import { outcomeOf, progressOf } from "./outcome.js";
import { exchangeOf, imagesOf, requestFor, shorter } from "./request.js";

const DRAFT_MS = 120; // the server reads 10 a second
const TITLE_LENGTH = 60;

/** Fires `change` when another chat is opened, a chat gets its first message, or a reply starts or ends. */
export class Chat extends EventTarget {
  conversation = null;
  #parts;
  #composer;
  #transcript = new Transcript(this);
  #running = new Map(); // generations, by chat
  #live; // carries the drafts, and then their submit
  #draftTimer = null;
  #drafted = ""; // the model and the images of the last draft
  #backAt = 0; // when the server last became ready

  /** `parts` has `api`, `monitor`, `library`, `models`, `settings` and `unsent`. */
  constructor(parts) {
    super();
    const { api, monitor, library, models, settings, unsent } = (this.#parts = parts);
    this.#live = new Live(api);
    this.#composer = new Composer(unsent, {
      send: () => this.#send(),
      stop: () => this.stop(),
      change: () => this.#draftSoon(),
      editLast: () => this.editQuestion(),
    });
    let state = monitor.state;
    monitor.addEventListener("change", () => {
      const isBack = monitor.state === "ready" && state !== "ready";
      state = monitor.state;
      if (isBack) this.#backAt = Date.now();
      this.#transcript.update(this.#generation?.message ?? this.conversation?.last);
    });
    library.addEventListener("remote", ({ detail }) => detail === this.conversation?.id && this.#draw());
    library.addEventListener("list", () => this.#dropDeleted());
    for (const source of [models, settings]) source.addEventListener("change", () => this.#draftSoon());
  }

  get #generation() {
    return this.#running.get(this.conversation?.id);
  }

  isRunning(id) {
    return this.#running.has(id);
  }

  open(conversation) {
    this.conversation = conversation;
    this.#parts.models.prefer(conversation.path.findLast((message) => message.model)?.model);
    this.#redraw({ toEnd: true });
  }

  focus() {
    this.#composer.focus();
  }

  stop() {
    this.#generation?.stop();
  }

  /** What a message's view shows beside the message itself. */
  stateOf(message, isLast) {
    const { monitor, models } = this.#parts;
    const generation = this.#generation;
    if (generation?.message === message) {
      const server = { isDraining: monitor.state === "draining", isLoading: models.isLoading(message.model) };
      return { isRunning: true, ...progressOf(generation.reply, server, this.conversation.get(message.parent)) };
    }
    if (message.role === "user") return isLast ? { label: "Not answered", ways: ["answer"] } : {};
    const canShorten = isLast && this.#shorter(message) !== null;
    return outcomeOf(message, { isLast, canShorten, backAt: this.#backAt });
  }

  exchangeOf(reply) {
    return exchangeOf(this.conversation.pathTo(reply.parent), reply);
  }

  showVersion(message) {
    this.conversation.show(message);
    this.#parts.library.save(this.conversation, { leaf: this.conversation.last.id });
    this.#draw();
  }

  editQuestion() {
    this.#transcript.edit(this.conversation?.path.findLast((message) => message.role === "user"));
  }

  /** Returns whether it was done. */
  edit({ role, parent, model, skip }, value) {
    if (role === "user") return this.#ask(parent, value);
    this.stop();
    this.#add({ role, parent, model, skip, text: value.text, status: "edited" });
    this.#redraw();
    return true;
  }

  answer(question) {
    if (this.#parts.settings.check()) this.#generate({ parent: question.id, ...this.#terms(question.id) });
  }

  /** Another answer, with the model and settings that are chosen now. */
  retry(reply, more = {}) {
    if (!this.#parts.settings.check()) return;
    const terms = this.#terms(reply.id);
    const hasText = reply.text || reply.reasoning;
    if (hasText) terms.settings.seed ??= random(); // or a server's default seed would give the same again
    this.#generate({ parent: reply.parent, ...(!hasText && { replaces: reply.id }), ...terms, ...more });
  }

  shorten(reply) {
    this.retry(reply, { skip: this.#shorter(reply) });
  }

  /** The same answer, further. */
  resume({ id, parent, model, settings, skip, text, reasoning = "", tokens, seed, finish }) {
    settings = { ...settings, ...(finish === "length" && tokens && { max_tokens: 2 * tokens }) };
    this.#generate({ parent, replaces: id, model, settings, skip, text, reasoning, tokens, seed });
  }

  #shorter(reply) {
    return shorter(this.conversation.pathTo(reply.parent), reply.skip ?? 0);
  }

  #send() {
    if (!this.conversation) return; // the library is still opening
    if (this.#generation) return announce("A reply is running. Wait for it, or press Escape to stop it.");
    let { last } = this.conversation;
    // Another tab may still be writing it, and the next reply must follow the text that it was asked with.
    if (last?.status === "running") last = this.#add({ ...last, status: "stopped", replaces: last.id });
    if (this.#ask(last?.id ?? null, this.#composer.value)) this.#composer.clear();
  }

  #ask(parent, { text, files, images }) {
    if (!this.#parts.settings.check()) return false;
    if (images.length && this.#parts.models.isTextOnly) {
      announce(`Not sent. ${this.#warnOfImages(images)}`);
      return false;
    }
    this.answer(this.#add({ role: "user", parent, text, ...(files.length && { files }), ...(images.length && { images }) }));
    return true;
  }

  /** For a reply on the branch that ends at `id`. Messages that were left out stay so, for the same model. */
  #terms(id) {
    const { models, settings } = this.#parts;
    const latest = this.conversation.pathTo(id).findLast((message) => message.role === "assistant");
    const skip = latest?.model === models.chosen ? latest.skip : 0;
    return { model: models.chosen, settings: settings.values, skip: skip ?? 0 };
  }

  #add(fields) {
    const { conversation } = this;
    const { library } = this.#parts;
    const message = conversation.add(fields);
    const title = library.head(conversation.id) ? {} : { title: titleOf(message) };
    library.save(conversation, { ...title, updated: Date.now(), leaf: message.id }, message);
    return message;
  }

  async #generate(fields) {
    this.stop();
    const { conversation } = this;
    const { api, library, monitor } = this.#parts;
    const message = this.#add({ role: "assistant", status: "running", text: "", reasoning: "", ...fields });
    const generation = new Generation(conversation, message, library, (isReshaped) =>
      isReshaped ? this.#draw() : this.#transcript.update(message),
    );
    const live = this.#live;
    this.#live = new Live(api);
    this.#running.set(conversation.id, generation);
    this.#redraw({ toEnd: true });
    announce("Replying");
    await generation.run(live);
    if (this.#running.get(conversation.id) === generation) this.#running.delete(conversation.id);
    this.#redraw();
    if (message.error) monitor.refresh();
    if (conversation !== this.conversation || this.#generation) return;
    if (message.status === "done") announce(`Reply: ${this.#transcript.spoken(message)}`);
    else announce(message.error ? `The reply failed. ${message.error.message}` : "Stopped");
    if (this.#composer.value.text) this.#draftSoon();
  }

  #dropDeleted() {
    for (const [id, generation] of this.#running) if (!this.#parts.library.head(id)) generation.stop();
  }

  #draw(options) {
    this.#transcript.show(this.conversation, options);
    const measured = this.conversation.path.findLast((message) => message.usage && message.receipt);
    this.#composer.show({
      isRunning: Boolean(this.#generation),
      context: measured && { used: measured.usage.total_tokens, limit: measured.receipt.context },
    });
    this.#warnOfImages();
  }

  /** Says so while the chosen model cannot see `unsent`, or the chat's images. Returns what it says. */
  #warnOfImages(unsent = this.#composer.value.images) {
    const { chosen, isTextOnly } = this.#parts.models;
    let advice = "";
    if (unsent.length) advice = `. Choose a model that does, or remove the image${unsent.length > 1 ? "s" : ""}.`;
    else if (this.conversation?.path.some((message) => message.images)) advice = ", so it will not see those in this chat.";
    const text = isTextOnly && advice ? `${chosen} does not read images${advice}` : "";
    notice("images", text, { tone: "warn" });
    return text;
  }

  #redraw(options) {
    this.#draw(options);
    this.dispatchEvent(new Event("change"));
  }

  #draftSoon() {
    this.#warnOfImages();
    this.#draftTimer ??= setTimeout(() => {
      this.#draftTimer = null;
      const { monitor, models } = this.#parts;
      if (this.conversation && !this.#generation && monitor.state === "ready" && models.isLoaded) this.#draft();
    }, DRAFT_MS);
  }

  async #draft() {
    const live = this.#live;
    const terms = this.#terms(this.conversation.last?.id);
    const path = [...this.conversation.path, { role: "user", ...this.#composer.value }];
    const ids = imagesOf(path, terms).map(({ id }) => id);
    const drafted = [terms.model, ...ids].join();
    if (ids.length && (drafted === this.#drafted || this.#parts.models.isTextOnly)) return;
    this.#drafted = drafted;
    const request = await requestFor(path, terms).catch(() => null); // its submit will name the fault
    if (request && live === this.#live && drafted === this.#drafted) live.draft(request);
  }
}

function titleOf({ text, files, images }) {
  const letters = [...(text.trim() || (files ?? images)[0].name).slice(0, 4 * TITLE_LENGTH).replace(/\s+/g, " ")];
  return letters.slice(0, TITLE_LENGTH).join("") + (letters.length > TITLE_LENGTH ? "…" : "");
}
