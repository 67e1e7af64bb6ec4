// Every chat of this browser. It works from memory, so a store that is full or refused costs only permanence.

import { Conversation } from "../chat/conversation.js";
import { Outbox } from "./outbox.js";

/**
 * Fires `list` when a chat's head comes, goes or changes, and `remote` when another tab has changed messages.
 * Fires `health` when `problem` changes: the error for which chats are not being kept, or null.
 */
export class Library extends EventTarget {
  problem = null;
  #heads = new Map();
  #loaded = new Map(); // conversations, by id
  #database;
  #tabs = new BroadcastChannel("baton.chats");
  #outbox;

  constructor(database, tab) {
    super();
    this.#database = database;
    this.#outbox = new Outbox(this.#database, tab, {
      saved: (change) => this.#tabs.postMessage({ change }),
      settled: (error) => this.#setProblem(error),
    });
    this.#tabs.onmessage = ({ data }) => (data.change ? this.#takeRemote(data.change) : this.#forget(data.deleted));
  }

  async start() {
    await this.#outbox.flush();
    for (const head of (await this.#read(this.#database.heads())) ?? []) this.#heads.set(head.id, head);
    for (const { id, isNew, head } of this.#outbox.unsaved) if (isNew) this.#heads.set(id, { ...head, id });
    this.dispatchEvent(new Event("list"));
  }

  /** Each is `{id, title, updated, leaf}`, and the latest comes first. */
  get heads() {
    return [...this.#heads.values()].sort((a, b) => b.updated - a.updated);
  }

  head(id) {
    return this.#heads.get(id);
  }

  /** A conversation that is not listed until it has a message. */
  create(id) {
    const conversation = new Conversation(id);
    this.#loaded.set(conversation.id, conversation);
    return conversation;
  }

  /** Resolves to null if there is no such chat, or it cannot be read. */
  async open(id) {
    if (!this.#heads.has(id)) return null;
    if (!this.#loaded.has(id)) {
      const unsaved = this.#outbox.unsaved.find((change) => change.id === id);
      const stored = unsaved?.isNew ? [] : await this.#read(this.#database.messages(id));
      if (!stored || !this.#heads.has(id)) return null;
      const messages = [...stored, ...Object.values(unsaved?.messages ?? {})];
      if (!this.#loaded.has(id)) this.#loaded.set(id, new Conversation(id, messages, this.head(id).leaf));
    }
    return this.#loaded.get(id);
  }

  /** Stores `head`'s fields and the messages. The first call for a chat makes it. */
  save(conversation, head, ...messages) {
    const { id } = conversation;
    if (this.#loaded.get(id) !== conversation) return; // it was deleted
    this.#outbox.add({ id, isNew: !this.#heads.has(id), head, messages: byId(messages) });
    this.#setHead(id, head);
  }

  /** Resolves when all that was saved has been stored, or has failed to be. */
  flush() {
    return this.#outbox.flush();
  }

  /** For a running reply: it is stored within a moment. */
  checkpoint(conversation, message) {
    const { id } = conversation;
    if (this.#heads.has(id)) this.#outbox.add({ id, messages: byId([message]) }, { soon: true });
  }

  async delete(ids) {
    await this.#outbox.flush();
    try {
      await this.#database.delete(ids);
    } catch (error) {
      const unstored = new Set(this.#outbox.unsaved.filter((change) => change.isNew).map((change) => change.id));
      this.#forget(ids.filter((id) => unstored.has(id)));
      return this.#setProblem(error);
    }
    this.#tabs.postMessage({ deleted: ids });
    this.#forget(ids);
    this.#setProblem(null);
    await this.#outbox.flush(); // there may be room now
  }

  /** The ids of the chats that have `words` in their title or a message. */
  async search(words) {
    const holds = (text) => text.toLowerCase().includes(words.toLowerCase());
    const found = (await this.#read(this.#database.search((message) => holds(message.text)))) ?? new Set();
    for (const { id, title } of this.#heads.values()) if (holds(title)) found.add(id);
    return found;
  }

  async #read(reading) {
    try {
      return await reading;
    } catch (error) {
      this.#setProblem(error);
    }
  }

  #takeRemote({ id, isNew, head, messages }) {
    if (!isNew && !this.#heads.has(id)) return;
    this.#setHead(id, head);
    const conversation = this.#loaded.get(id);
    for (const message of Object.values(messages)) conversation?.put(message);
    this.dispatchEvent(new CustomEvent("remote", { detail: id }));
  }

  #setHead(id, fields) {
    if (!Object.keys(fields).length) return;
    this.#heads.set(id, { ...this.head(id), ...fields, id });
    this.dispatchEvent(new Event("list"));
  }

  #forget(ids) {
    for (const id of ids) {
      this.#heads.delete(id);
      this.#loaded.delete(id);
      this.#outbox.drop(id);
    }
    this.dispatchEvent(new Event("list"));
  }

  #setProblem(error) {
    this.problem = error;
    this.dispatchEvent(new Event("health"));
  }
}

const byId = (messages) => Object.fromEntries(messages.map((message) => [message.id, message]));
