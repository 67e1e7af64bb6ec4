// One reply being written into its message, which is stored as it grows.

import { ApiError } from "../client/api.js";
import { Reply, eachFrame } from "../client/reply.js";
import { isTooLong, requestFor, shorter, withNames } from "./request.js";

const COPIED = ["text", "reasoning", "tokens", "seed", "finish", "tier", "fingerprint", "usage", "receipt", "model"];

export class Generation {
  #conversation;
  #library;
  #onChange;
  #stopper = new AbortController();

  /** `onChange(isReshaped)` is called at most once a frame. */
  constructor(conversation, message, library, onChange) {
    this.message = message;
    this.#conversation = conversation;
    this.#library = library;
    this.#onChange = onChange;
    const { text, reasoning, tokens = 0, seed = null } = message;
    const draw = eachFrame(() => onChange(false));
    this.reply = new Reply((reply) => draw(this.#note(reply)), { text, reasoning, tokens, seed });
  }

  stop() {
    this.#stopper.abort();
  }

  /** Resolves when the message has its last status. */
  async run(live) {
    const { message, reply } = this;
    try {
      await this.#fitted(live);
      message.status = reply.finish ? "done" : "stopped";
    } catch (error) {
      if (!(error instanceof ApiError)) reportError(error);
      const { code, status } = error;
      const passes = code === "unreachable" || status === 401 || status === 503;
      Object.assign(message, { status: "failed", error: { message: this.#named(error.message), code, passes, at: Date.now() } });
    }
    live.close();
    this.#library.save(this.#conversation, {}, message);
  }

  /** Once the user has let a chat's oldest messages be left out, more go whenever they must. */
  async #fitted(live) {
    const { message } = this;
    const path = this.#conversation.pathTo(message.parent);
    for (;;) {
      try {
        return await live.run(await requestFor(path, message), this.reply, this.#stopper.signal);
      } catch (error) {
        const skip = isTooLong(error) && message.skip && shorter(path, message.skip);
        if (!skip) throw error;
        message.skip = skip;
        this.#onChange(true);
      }
    }
  }

  #named(said) {
    return withNames(said, this.#conversation.pathTo(this.message.parent), this.message);
  }

  #note(reply) {
    const { message } = this;
    for (const earlier of reply.superseded.splice(0)) this.#keep(earlier);
    for (const name of COPIED) message[name] = reply[name] ?? message[name];
    if (reply.sentSeed !== null) message.settings.seed = reply.sentSeed; // a receipt is of the request as it was sent
    if (reply.warnings) message.warning ??= this.#named(reply.warnings.join(" "));
    message.figures = reply.figures;
    this.#library.checkpoint(this.#conversation, message);
    return reply;
  }

  /** The text that a different repeat has replaced becomes a version of its own. */
  #keep({ text, reasoning }) {
    const [conversation, { parent, model, skip }] = [this.#conversation, this.message];
    const inView = conversation.last;
    const kept = conversation.add({ role: "assistant", status: "superseded", parent, model, skip, text, reasoning });
    conversation.show(inView);
    this.message.rewritten = true;
    this.#library.save(conversation, {}, kept);
    this.#onChange(true);
  }
}
