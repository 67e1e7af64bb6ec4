// A chat's messages as a tree, and the branch of it that is in view.
//
// An edit or another answer is a sibling of the message that it stands in for, so nothing is ever lost. A reply
// that goes on with an unfinished one is a sibling too, and `replaces` it in the count of versions.

export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export class Conversation {
  #byId = new Map();
  #children = new Map(); // ids, by the parent's; null is the root
  #leaf; // the branch in view passes through it
  #latest = 0;

  constructor(id = newId(), messages = [], leaf = null) {
    this.id = id;
    this.#leaf = leaf;
    for (const message of messages.toSorted((a, b) => a.created - b.created)) this.put(message);
  }

  /** Of every branch, each after its parent. */
  get messages() {
    return [...this.#byId.values()];
  }

  /** The branch in view, from its first message to its last. */
  get path() {
    return this.pathTo(this.last?.id ?? null);
  }

  get last() {
    let id = this.#byId.has(this.#leaf) ? this.#leaf : null;
    for (let below; (below = this.#shownUnder(id).at(-1)); ) id = below.id;
    return this.#byId.get(id);
  }

  get(id) {
    return this.#byId.get(id);
  }

  pathTo(id) {
    const path = [];
    for (let message; (message = this.#byId.get(id)); id = message.parent) path.push(message);
    return path.reverse();
  }

  /** The message and its siblings, oldest first. */
  versions(message) {
    return this.#shownUnder(message.parent, message.id);
  }

  show(message) {
    this.#leaf = message.id;
  }

  /** Makes a message, and brings it into view. */
  add(fields) {
    const message = { ...fields, id: newId(), chat: this.id, created: Math.max(Date.now(), this.#latest + 1) };
    this.put(message);
    this.show(message);
    return message;
  }

  /** Takes in a message that was made elsewhere, or a newer state of one. */
  put(message) {
    const { id, parent } = message;
    if (!this.#byId.has(id)) this.#children.set(parent, [...(this.#children.get(parent) ?? []), id]);
    this.#byId.set(id, message);
    this.#latest = Math.max(this.#latest, message.created);
  }

  #shownUnder(parent, kept) {
    const all = (this.#children.get(parent) ?? []).map((id) => this.#byId.get(id));
    // Another tab may have taken the earlier one further since.
    const covers = ({ replaces, text, rewritten }) => rewritten || text.length >= this.#byId.get(replaces)?.text.length;
    const replaced = new Set(all.filter(covers).map((message) => message.replaces));
    return all.filter(({ id }) => id === kept || !replaced.has(id) || this.#children.has(id));
  }
}
