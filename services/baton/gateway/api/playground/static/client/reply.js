// One reply as it arrives: its text, and what the browser measures of it.
//
// After a fault the server says the reply again from its start. What was shown stays while the repeat agrees
// with it. If they differ, the repeat replaces it whole, so a text is never made of two replies.

import { count, duration } from "../format.js";

const TIERS = { priority: "fast", default: "standard", flex: "flex" };
const PARTS = { reasoning: "reasoning_content", text: "content" };

export class Reply {
  text = "";
  reasoning = "";
  tokens = 0;
  running = false;
  finish = null;
  fault = null; // while it waits to go on: unopened, dropped, silent or restart
  interruptions = 0;
  superseded = []; // each `{text, reasoning}` that a different repeat has replaced
  model = null;
  seed = null;
  sentSeed = null; // the same, once the request has been sent again with it
  tier = null;
  fingerprint = null;
  usage = null;
  receipt = null;
  warnings = null;
  elapsed = 0; // ms from sending to the latest chunk, any outage included
  #began = 0;
  #first = null; // the first chunk's time and usage
  #steady = null; // the same of the latest chunk before any fault
  #heard = { reasoning: 0, text: 0 }; // how much of each part this attempt has brought
  #onChange;

  /** `earlier` is the `{text, reasoning, tokens, seed}` of an unfinished reply that this one goes on with. */
  constructor(onChange, earlier = {}) {
    Object.assign(this, earlier);
    this.#onChange = onChange;
  }

  get reconnecting() {
    return this.fault !== null;
  }

  /** In ms, since it was sent. */
  get waited() {
    return this.running ? performance.now() - this.#began : 0;
  }

  /** Whether the server has yet to reach the end of what is shown. */
  get repeating() {
    return Object.keys(PARTS).some((part) => this.#heard[part] < this[part].length);
  }

  begin() {
    this.#began = performance.now();
    this.running = true;
    this.#onChange(this);
  }

  take({ choices: [choice], usage, receipt, warnings, model, seed, service_tier, system_fingerprint }) {
    this.receipt = receipt ?? null;
    this.warnings ??= warnings;
    // A seed that a number cannot hold is the operator's default, which a repeat gets again.
    if (Number.isSafeInteger(seed)) this.seed = seed;
    if (!usage?.completion_tokens) return; // a keep-alive
    this.elapsed = performance.now() - this.#began;
    const wasRepeating = this.repeating;
    this.finish ??= choice?.finish_reason ?? null;
    this.#add(choice?.delta ?? {});
    this.tokens = this.repeating ? Math.max(this.tokens, usage.completion_tokens) : usage.completion_tokens;
    if (!this.#first?.isCut && !wasRepeating) {
      this.#steady = { elapsed: this.elapsed, usage };
      this.#first ??= this.#steady;
    }
    Object.assign(this, { usage, model, tier: TIERS[service_tier], fingerprint: system_fingerprint, fault: null });
    this.#onChange(this);
  }

  interrupt(fault) {
    if (!this.fault) this.interruptions++;
    if (this.#first) this.#first = { ...this.#first, isCut: true };
    this.#heard = { reasoning: 0, text: 0 };
    this.finish = null;
    this.fault = fault;
    this.#onChange(this);
  }

  end() {
    this.running = false;
    this.fault = null;
    this.#onChange(this);
  }

  /** As text. The speed is that of the first stretch with no fault in it. */
  get figures() {
    if (!this.#first) return {};
    const [first, last] = [this.#first, this.#steady];
    const later = last.usage.completion_tokens - first.usage.completion_tokens;
    const rate = (1000 * later) / (last.elapsed - first.elapsed);
    const { accepted_tokens, drafted_tokens } = last.usage.draft_tokens_details;
    return {
      first: duration(first.elapsed),
      rate: later && Number.isFinite(rate) ? rate.toFixed(rate < 100 ? 1 : 0) : null,
      cached: `${count(first.usage.prompt_tokens_details.cached_tokens)} of ${count(first.usage.prompt_tokens)}`,
      drafted: `${count(accepted_tokens)} of ${count(drafted_tokens)}`,
    };
  }

  #add(delta) {
    for (const [part, field] of Object.entries(PARTS)) {
      const piece = delta[field] ?? "";
      if (!piece) continue;
      const at = this.#heard[part];
      const leavesReasoning = part === "text" && this.#heard.reasoning < this.reasoning.length;
      const lengthensReasoning = part === "reasoning" && at + piece.length > this.reasoning.length;
      const differs = at < this[part].length && !piece.startsWith(this[part].slice(at, at + piece.length));
      if (differs || leavesReasoning || (lengthensReasoning && this.text && !this.#heard.text)) this.#supersede();
      this[part] += piece.slice(this[part].length - at);
      this.#heard[part] += piece.length;
    }
    if (this.finish && this.repeating) this.#supersede();
  }

  #supersede() {
    this.superseded.push({ text: this.text, reasoning: this.reasoning });
    for (const part of Object.keys(PARTS)) this[part] = this[part].slice(0, this.#heard[part]);
  }
}

/** Draws a running reply once a frame, so that layout does not delay, and so mismeasure, the chunks behind it. */
export function eachFrame(draw) {
  let frame = null;
  return (reply) => {
    const now = () => {
      cancelAnimationFrame(frame);
      frame = null;
      draw(reply);
    };
    if (reply.running) frame ??= requestAnimationFrame(now);
    else now();
  };
}
