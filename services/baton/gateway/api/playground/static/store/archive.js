// Chats as files: JSON with every branch, which can be read back, and Markdown of the branch in view.
//
// A chat's `images` are data URLs by id, so an image that several versions of a message share is written once.

import { fromDataUrl, mibOf, toDataUrl } from "../chat/image_file.js";
import { contentOf } from "../chat/request.js";

const FORMAT = "baton-chats";
const VERSION = 2; // 1 is the same, with no images

const is = (type) => (value) => typeof value === type;
const isText = is("string");
const isObject = (value) => typeof value === "object" && !Array.isArray(value);
const oneOf = (...values) => (value) => values.includes(value);
const isCount = (value) => Number.isSafeInteger(value) && value >= 0;
const isTime = (value) => isCount(value) && !Number.isNaN(new Date(value).getTime());

// A message's fields. Nothing else is written to a file, or read from one.
const FIELDS = {
  id: isText,
  parent: isText,
  replaces: isText,
  role: oneOf("user", "assistant"),
  created: isTime,
  text: isText,
  files: (files) => Array.isArray(files) && files.every((file) => isText(file?.name) && isText(file.text)),
  images: (images) => Array.isArray(images) && images.length && images.every((each) => isText(each?.id) && isText(each.name)),
  reasoning: isText,
  status: oneOf("running", "done", "stopped", "failed", "edited", "superseded"),
  finish: isText,
  error: (error) => isText(error.message),
  warning: isText,
  rewritten: is("boolean"),
  model: isText,
  settings: isObject,
  skip: isCount,
  seed: Number.isSafeInteger,
  tokens: isCount,
  tier: isText,
  fingerprint: isText,
  figures: (figures) => isObject(figures) && Object.values(figures).every((each) => each === null || isText(each)),
  usage: (usage) => isCount(usage.total_tokens),
  receipt: (receipt) => isCount(receipt.context),
};
const REQUIRED = ["id", "role", "text"];

const known = (message) =>
  Object.fromEntries(Object.entries(message).filter(([name, value]) => Object.hasOwn(FIELDS, name) && value != null));

/** Each of them once. */
const imagesIn = (messages) => [...new Map(messages.flatMap(({ images = [] }) => images.map((each) => [each.id, each]))).values()];

/** By id. One that is lost has null. */
async function dataUrlsOf(messages) {
  return Object.fromEntries(await Promise.all(imagesIn(messages).map(async (image) => [image.id, await toDataUrl(image)])));
}

/** `chats` in groups, each of which has one chat or makes a file of about `mib` at most. */
export function inParts(chats, mib) {
  const parts = [[]];
  let room = mib;
  for (const chat of chats) {
    const { messages } = chat[1];
    const size = (4 / 3) * mibOf(imagesIn(messages)) + new Blob([JSON.stringify(messages)]).size / 2 ** 20;
    if (size > room && parts.at(-1).length) {
      parts.push([]);
      room = mib;
    }
    parts.at(-1).push(chat);
    room -= size;
  }
  return parts;
}

/** `chats` are pairs of a head and its conversation. */
export async function toArchive(chats) {
  const entries = chats.map(async ([{ id, title, updated }, { last, messages }]) => {
    return { id, title, updated, leaf: last?.id, messages: messages.map(known), images: await dataUrlsOf(messages) };
  });
  const archive = { format: FORMAT, version: VERSION, chats: await Promise.all(entries) };
  return JSON.stringify(archive, (name, value) => (name === "blob" ? undefined : value));
}

/** The chats of a file. Throws an `Error` that says what is wrong with it. */
export function fromArchive(text) {
  let archive;
  try {
    archive = JSON.parse(text);
  } catch {
    throw new Error("it is not JSON, or it is damaged or cut short");
  }
  if (archive?.format !== FORMAT || !Array.isArray(archive.chats)) throw new Error("it is not an export of chats");
  if (![1, VERSION].includes(archive.version)) {
    throw new Error(`its version is ${JSON.stringify(archive.version)}, and this page reads up to version ${VERSION}`);
  }
  return archive.chats.map((chat, index) => readChat(chat, `chat ${index + 1}`));
}

function readChat(chat, where) {
  const hasTitle = isText(chat?.title) && chat.title.trim();
  if (!hasTitle || !Array.isArray(chat.messages)) throw new Error(`${where} lacks a title or messages`);
  const earlier = new Map(); // how many messages lead to each, by its id
  const blobs = new Map(Object.entries(chat.images ?? {}).map(([id, url]) => [id, url === null ? undefined : fromDataUrl(url)]));
  const lacksData = ({ id }) => !blobs.has(id) || blobs.get(id) === null;
  let created = -1; // it orders them, each after its parent
  const messages = chat.messages.map((given, index) => {
    const message = known(given ?? {});
    const depth = (earlier.get(message.parent) ?? -1) + 1;
    const wrong =
      REQUIRED.find((name) => !(name in message)) ??
      Object.keys(message).find((name) => !FIELDS[name](message[name])) ??
      ["parent", "replaces"].find((name) => name in message && !earlier.has(message[name])) ??
      (message.images?.some(lacksData) ? "images" : undefined) ??
      (message.skip && message.skip >= depth ? "skip" : earlier.has(message.id) && "id");
    if (wrong) throw new Error(`message ${index + 1} of ${where} has no valid “${wrong}”`);
    earlier.set(message.id, depth);
    created = Math.max(created + 1, message.created ?? 0);
    message.images &&= message.images.map(({ id, name }) => ({ id, name, blob: blobs.get(id) }));
    return { parent: null, ...known(message), created };
  });
  const updated = isTime(chat.updated) ? chat.updated : Date.now();
  const id = /^[0-9a-f]{16}$/.test(chat.id) && isText(chat.id) ? chat.id : undefined;
  return { id, head: { title: chat.title, updated, leaf: earlier.has(chat.leaf) ? chat.leaf : null }, messages };
}

/** The images' data stand at the end, out of the reader's way. */
export async function toMarkdown(title, path) {
  const urls = await dataUrlsOf(path);
  const ids = Object.keys(urls);
  const label = (id) => `[image ${ids.indexOf(id) + 1}]`;
  const shown = ({ id, name }) => `![${name.replace(/\s+/g, " ").replace(/[\\[\]<>`*_&]/g, "\\$&")}]${label(id)}`;
  const parts = path.flatMap((message) =>
    message.role === "user"
      ? ["## You", ...(message.images ?? []).map(shown), contentOf(message)]
      : [`## ${message.model ?? "Reply"}`, message.text],
  );
  const data = ids.map((id) => urls[id] && `${label(id)}: ${urls[id]}`);
  return [`# ${title}`, ...parts, ...data].filter(Boolean).join("\n\n") + "\n";
}
