// What to say under a reply, and which ways on to offer.

import { count } from "../format.js";
import { isBadImage, isTooLong, isUnseen } from "./request.js";

const RESTARTING = "The server is restarting. The reply will go on when it is back.";
const FAULTS = {
  unopened: "Cannot reach the server. Trying again…",
  dropped: "The connection dropped. Reconnecting…",
  silent: "The connection went silent. Reconnecting…",
  restart: RESTARTING,
};
const REWRITTEN =
  "After the interruption the server gave a different text, so this reply began again. " +
  "The earlier text is kept as another version.";

/** Of a reply that this tab is writing. `server` has `isDraining` and `isLoading`, and `asked` its question's `images`. */
export function progressOf(reply, server, asked) {
  if (reply.fault) return { tone: "warn", text: FAULTS[reply.fault] };
  if (server.isDraining) return { tone: "warn", text: "The server is restarting. The reply will go on." };
  if (server.isLoading) return { text: "Loading the model…" };
  if (reply.repeating) return { text: "Catching up with the text so far…" };
  if (reply.tokens || !asked.images) return { text: reply.tokens ? "" : "Reading the prompt…" };
  const seconds = Math.floor(reply.waited / 1000);
  return { text: `Reading the image${asked.images.length > 1 ? "s" : ""}…${seconds ? ` ${seconds} s` : ""}` };
}

/**
 * Of any other reply: `{tone, label, text, ways}`, where each way is `resume`, `retry`, `shorten`, `edit` or `fresh`.
 * `backAt` is when the server last became ready, which outdates an error that was only about its absence.
 */
export function outcomeOf(message, { isLast, canShorten, backAt }) {
  const { status, finish, error, usage, receipt } = message;
  const again = (message.text || message.reasoning) && message.settings ? ["resume", "retry"] : ["retry"];
  const room = canShorten ? ["shorten", "fresh"] : ["edit", "fresh"];
  const remark = [message.rewritten && REWRITTEN, message.warning].filter(Boolean).join(" ");
  let outcome = { text: remark };
  if (status === "failed" && isTooLong(error)) {
    const outgrown = error.code === "context_length_exceeded" ? "the model’s context" : "what one request can hold";
    const advice = canShorten ? `The chat has outgrown ${outgrown}.` : "The message is too long.";
    outcome = { tone: "bad", label: "Failed", text: `${advice} ${error.message}`, ways: room };
  } else if (status === "failed" && (isBadImage(error) || isUnseen(error))) {
    outcome = { tone: "bad", label: "Failed", text: error.message, ways: ["edit", "retry"] };
  } else if (status === "failed") {
    const isOver = !error || (error.passes && error.at < backAt);
    outcome = { tone: isOver ? "" : "bad", label: "Failed", text: isOver ? "" : error.message, ways: again };
  } else if (status === "stopped") {
    outcome = { ...outcome, label: "Stopped", ways: again };
  } else if (status === "running") {
    outcome = { label: "Unfinished", text: "Its page was closed, or another tab is writing it.", ways: again };
  } else if (status === "superseded") {
    outcome = { label: "Unfinished", text: "The server went on with a different text, which is another version." };
  } else if (status === "edited") {
    outcome = { label: "Edited by you" };
  } else if (finish === "length" && usage?.total_tokens >= receipt?.context) {
    const text = `The model’s context of ${count(receipt.context)} tokens is full.`;
    outcome = { tone: "warn", label: "Cut short", text, ways: canShorten ? room : ["retry", "fresh"] };
  } else if (finish === "length") {
    outcome = { ...outcome, label: "Reached the token limit", ways: message.settings ? ["resume"] : [] };
  } else if (!message.text) {
    outcome = { label: "The model gave no answer", ways: ["retry"] };
  }
  return isLast ? outcome : { label: outcome.label, text: remark };
}
