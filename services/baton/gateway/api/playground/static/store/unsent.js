// What is in the message box. A tab has its own, and a new tab starts with the latest of any.
//
// Images are too large for the preferences, which have only their ids and names. Their bytes are in the database.

const KEPT_MS = 7 * 24 * 3600 * 1000; // an image of a tab that was closed

export class Unsent {
  #areas;
  #database;
  #onProblem;
  #stored = []; // the ids of this tab's images

  constructor(tab, device, database, onProblem) {
    this.#areas = [tab, device];
    this.#database = database;
    this.#onProblem = onProblem;
  }

  /** `part` is `text` or `files`. */
  get(part) {
    const [tab, device] = this.#areas;
    return tab.get(`unsent.${part}`) ?? device.get(`unsent.${part}`);
  }

  set(part, value) {
    for (const area of this.#areas) area.set(`unsent.${part}`, value);
  }

  /** Resolves to the images, and the names of those that are `gone`. */
  async getImages() {
    const listed = this.get("images") ?? [];
    this.#stored = listed.map(({ id }) => id);
    const found = await this.#database.unsent(this.#stored, Date.now() - KEPT_MS).catch(() => []);
    const images = listed.map((image) => ({ ...image, blob: found.find(({ id }) => id === image.id)?.blob }));
    return { images: images.filter(({ blob }) => blob), gone: images.filter(({ blob }) => !blob).map(({ name }) => name) };
  }

  setImages(images) {
    const added = images.filter(({ id }) => !this.#stored.includes(id));
    const removed = this.#stored.filter((id) => !images.some((image) => image.id === id));
    if (!added.length && !removed.length) return;
    this.#stored = images.map(({ id }) => id);
    this.set("images", images.map(({ id, name }) => ({ id, name })));
    const records = added.map(({ id, blob }) => ({ id, blob, added: Date.now() }));
    this.#database.changeUnsent(records, removed).catch((error) => added.length && this.#onProblem(error));
  }
}
