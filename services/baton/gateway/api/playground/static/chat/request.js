// From a branch of a chat to the request that answers it, and to the file that `baton verify` checks.

import { ApiError } from "../client/api.js";
import { IMAGES_MIB, mibOf, toDataUrl } from "./image_file.js";

const TOO_LONG = ["context_length_exceeded", "request_too_large", "request_too_costly", "too_many_images"];
const BAD_IMAGE = ["invalid_image", "image_too_large", "image_lost"];
const IMAGE_LENGTH = 4000; // characters that take about as much of a context

export const isTooLong = (error) => TOO_LONG.includes(error?.code);
export const isBadImage = (error) => BAD_IMAGE.includes(error?.code);
export const isUnseen = (error) => error?.code === "images_not_supported";

/** The text of a user's message as the model sees it: its files, each fenced under its name, and then its own. */
export function contentOf({ text, files = [] }) {
  const fenced = files.map((file) => {
    const longest = (file.text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
    const fence = "`".repeat(longest + 1);
    return `${file.name}:\n${fence}\n${file.text.replace(/\n$/, "")}\n${fence}`;
  });
  return [...fenced, text].filter(Boolean).join("\n\n");
}

/**
 * Each is `{role, images, text}`. The first `skip` messages of `path` are left out.
 *
 * Many templates insist that roles take turns, so a question that got no answer joins the next one. One that was
 * refused for its length or its images is left out, or every later request would be refused too.
 */
function turnsOf(path, { model, settings: { system } = {}, skip = 0 }) {
  const turns = system ? [{ role: "system", images: [], text: system }] : [];
  path.forEach((message, index) => {
    const { role, images = [] } = message;
    const text = contentOf(message).toWellFormed();
    const answer = path[index + 1];
    const error = answer && !answer.text ? answer.error : null;
    if (index < skip || isTooLong(error) || (!text && role === "assistant")) return;
    const earlier = turns.at(-1)?.role === role ? turns.pop() : { images: [] };
    if (isBadImage(error) || (isUnseen(error) && answer.model === model)) return;
    turns.push({ role, images: [...earlier.images, ...images], text: [earlier.text, text].filter(Boolean).join("\n\n") });
  });
  return turns;
}

/** The images that the request holds. */
export const imagesOf = (path, terms) => turnsOf(path, terms).flatMap((turn) => turn.images);

/** What the server has said, with each image called by its file's name and not by its place in the request. */
export function withNames(said, path, terms) {
  return said.replace(/The image in `messages\W(\d+)\W+content\W(\d+)[^`]*`/g, (place, turn, part) => {
    const image = turnsOf(path, terms)[turn]?.images[part];
    return image ? `“${image.name}”` : place;
  });
}

/** `terms` has `model`, `skip` and `settings`, which are a request's own fields and `system`. Throws an `ApiError`. */
export async function requestFor(path, terms) {
  const { model, settings: { system, ...fields } = {} } = terms;
  if (mibOf(imagesOf(path, terms)) > IMAGES_MIB) {
    const message = `A request takes ${IMAGES_MIB} MiB of images.`;
    throw new ApiError(message, { status: 413, code: "request_too_large" });
  }
  const messages = await Promise.all(turnsOf(path, terms).map(messageOf));
  return { ...(model && { model }), messages, ...fields, receipt: true };
}

/** Images come first, so that they are in the cache whatever is then typed. */
async function messageOf({ role, images, text }) {
  if (!images.length) return { role, content: text };
  const parts = await Promise.all(images.map(partOf));
  return { role, content: text ? [...parts, { type: "text", text }] : parts };
}

async function partOf(image) {
  const url = await toDataUrl(image);
  if (url) return { type: "image_url", image_url: { url } };
  const message = `This browser no longer has “${image.name}”. Edit its message to remove it or attach it again.`;
  throw new ApiError(message, { code: "image_lost" });
}

/** A `skip` that leaves out about half of what is left, in whole turns. Null if only the last question is left. */
export function shorter(path, skip) {
  const sizeOf = (message) => contentOf(message).length + IMAGE_LENGTH * (message.images?.length ?? 0);
  const sizes = path.map((message, index) => (index < skip ? 0 : sizeOf(message)));
  let excess = sizes.reduce((sum, size) => sum + size, 0) / 2;
  for (let index = skip + 1; index < path.length; index++) {
    excess -= sizes[index - 1];
    if (path[index].role === "user" && (excess <= 0 || index === path.length - 1)) return index;
  }
  return null;
}

/** `path` ends at the question that `reply` answers. */
export async function exchangeOf(path, reply) {
  const { model, seed, text, reasoning, finish, usage, fingerprint, receipt } = reply;
  const message = { role: "assistant", content: text, ...(reasoning && { reasoning_content: reasoning, reasoning }) };
  const choices = [{ index: 0, message, finish_reason: finish }];
  return {
    request: await requestFor(path, reply),
    response: { object: "chat.completion", model, seed, system_fingerprint: fingerprint, choices, usage, receipt },
  };
}
