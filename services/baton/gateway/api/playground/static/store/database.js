// Chats in IndexedDB. A chat's head and each of its messages are records of their own, and a message holds its images.
//
// Only the tab that made a message ever writes it, and a head is changed field by field within a transaction.
// So tabs add to a chat, and never overwrite each other.

import { isLost } from "../chat/image_file.js";

const NAME = "baton";
const VERSION = 2;
const KEYS = { chats: "id", messages: ["chat", "id"], unsent: "id" }; // by store
const STORES = Object.keys(KEYS);

export class Database {
  #opening = null;

  heads() {
    return this.#transact("readonly", (chats) => resultOf(chats.getAll()));
  }

  messages(chat) {
    return this.#transact("readonly", (_, messages) => resultOf(messages.getAll(within(chat))));
  }

  /** The ids of the chats that have a message for which `test` holds. */
  async search(test) {
    const found = new Set();
    await this.#transact("readonly", (_, messages) => {
      messages.openCursor().onsuccess = ({ target: { result: cursor } }) => {
        if (cursor && test(cursor.value)) found.add(cursor.value.chat);
        cursor?.continue();
      };
    });
    return found;
  }

  /** A chat that has been deleted stays so, unless the change is the one that makes it. */
  write({ id, isNew, head, messages: changed }) {
    return this.#transact("readwrite", async (chats, messages) => {
      const stored = await resultOf(chats.get(id));
      if (!stored && !isNew) return;
      chats.put({ ...stored, ...head, id });
      for (const message of Object.values(changed)) {
        // What a closing page leaves over has no images, and its own write may have got through.
        const isStored = message.images?.some(isLost) && (await resultOf(messages.count([id, message.id])));
        if (!isStored) messages.put(message);
      }
    });
  }

  delete(ids) {
    return this.#transact("readwrite", (chats, messages) => {
      for (const id of ids) {
        chats.delete(id);
        messages.delete(within(id));
      }
    });
  }

  /** The message box's images with these ids. Any others from before the time `oldest` are deleted. */
  unsent(ids, oldest) {
    return this.#transact("readwrite", async (_, __, unsent) => {
      const all = await resultOf(unsent.getAll());
      for (const { id, added } of all) if (added < oldest && !ids.includes(id)) unsent.delete(id);
      return all.filter(({ id }) => ids.includes(id));
    });
  }

  changeUnsent(added, removedIds) {
    return this.#transact("readwrite", (_, __, unsent) => {
      for (const id of removedIds) unsent.delete(id);
      for (const image of added) unsent.put(image);
    });
  }

  /** Resolves, once all is stored, to what `work` gives. */
  async #transact(mode, work) {
    const transaction = (await this.#open()).transaction(STORES, mode);
    const stored = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error ?? new Error("The transaction was aborted."));
    });
    const [result] = await Promise.all([work(...STORES.map((name) => transaction.objectStore(name))), stored]);
    return result;
  }

  #open() {
    const forget = () => (this.#opening = null);
    return (this.#opening ??= new Promise((resolve, reject) => {
      const request = indexedDB.open(NAME, VERSION);
      request.onupgradeneeded = () => {
        for (const name of STORES) {
          if (!request.result.objectStoreNames.contains(name)) request.result.createObjectStore(name, { keyPath: KEYS[name] });
        }
      };
      request.onerror = () => reject(request.error);
      request.onsuccess = ({ target: { result: database } }) => {
        database.onclose = forget;
        database.onversionchange = () => forget(database.close()); // or a newer page could not upgrade it
        resolve(database);
      };
    }).catch((error) => {
      forget();
      throw error;
    }));
  }
}

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

// An array sorts after every string.
const within = (chat) => IDBKeyRange.bound([chat], [chat, []]);
