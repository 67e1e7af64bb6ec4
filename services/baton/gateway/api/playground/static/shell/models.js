// The choice of model. Choosing one that the server loads on demand starts its load.

import { $, el } from "../dom.js";
import { notice } from "./notices.js";

const SETTLE_MS = 600; // arrow keys pass over models that nobody wants loaded
const LOADING = ["waiting", "loading"];

/** Fires `change` when the choice or the list changes. */
export class ModelPicker extends EventTarget {
  #api;
  #monitor;
  #cards = null; // of the models that can chat
  #wanted;
  #listedFor = null; // the mesh's models when the list was last read
  #drawn = "";
  #load = new AbortController();

  constructor(api, monitor, device) {
    super();
    this.#api = api;
    this.#monitor = monitor;
    this.#wanted = device.get("model");
    monitor.addEventListener("change", () => this.#follow());
    addEventListener("focus", () => (this.#listedFor = null)); // a model may have been pulled meanwhile
    $("model").addEventListener("change", () => {
      this.#wanted = $("model").value;
      device.set("model", this.#wanted);
      this.#loadSoon();
      this.dispatchEvent(new Event("change"));
    });
  }

  /** Null leaves it to the server. */
  get chosen() {
    return this.#cards ? $("model").value || null : this.#wanted;
  }

  get isListed() {
    return this.#cards !== null;
  }

  get isEmpty() {
    return this.#cards?.length === 0;
  }

  get isLoaded() {
    return this.chosen !== null && !this.isAbsent(this.chosen) && !this.isLoading(this.chosen);
  }

  /** Whether the chosen model is known to take text only. */
  get isTextOnly() {
    return this.#cards?.find(({ id }) => id === this.chosen)?.vision === false;
  }

  /** Chooses `name` if it is served, with no load. */
  prefer(name) {
    if (!name) return;
    this.#wanted = name;
    if (this.#cards?.some(({ id }) => id === name)) $("model").value = name;
    this.dispatchEvent(new Event("change"));
  }

  isLoading(name) {
    return LOADING.includes(this.#entry("on_demand", name)?.state);
  }

  /** Whether a request must load it first. */
  isAbsent(name) {
    return Boolean(this.#monitor.mesh?.pipelines) && !this.#entry("pipelines", name);
  }

  #entry(list, name) {
    const root = this.#cards?.find(({ id }) => id === name)?.root ?? name;
    return this.#monitor.mesh?.[list]?.find(({ model }) => model === root);
  }

  async #follow() {
    const { mesh } = this.#monitor;
    const models = mesh && JSON.stringify((mesh.pipelines ?? []).map(({ model, state }) => [model, state]));
    if (models === this.#listedFor) return;
    this.#listedFor = models;
    if (!mesh) return;
    try {
      const { data } = await this.#api.get("v1/models");
      this.#cards = data.filter(({ task }) => (task ?? "generate") === "generate");
    } catch {
      this.#listedFor = null;
      return;
    }
    this.#draw();
  }

  #draw() {
    const names = this.#cards.map(({ id }) => id);
    const [loaded, absent] = [false, true].map((state) => names.filter((name) => this.isAbsent(name) === state));
    const shape = JSON.stringify([loaded, absent]);
    if (shape === this.#drawn) return;
    this.#drawn = shape;
    const chosen = [this.#wanted, $("model").value, ...loaded, ...absent].find((name) => names.includes(name));
    const options = (some) => some.map((name) => new Option(name, name, false, name === chosen));
    const group = (label, some) => (some.length ? [Object.assign(el("optgroup", ...options(some)), { label })] : []);
    if (!names.length) $("model").replaceChildren(new Option("No chat model", ""));
    else if (!absent.length) $("model").replaceChildren(...options(loaded));
    else $("model").replaceChildren(...group("Loaded", loaded), ...group("Not loaded", absent));
    if (this.isLoaded) notice("model", "");
    this.dispatchEvent(new Event("change"));
  }

  #loadSoon() {
    this.#load.abort();
    const { signal } = (this.#load = new AbortController());
    const model = this.chosen;
    notice("model", "");
    setTimeout(async () => {
      if (signal.aborted || !this.isAbsent(model)) return;
      // With no prompt, this route only loads the model.
      await this.#api.post("api/generate", { model }, signal).catch((error) => {
        if (error.status === 503) notice("model", error.message, { canClose: true });
      });
      this.#monitor.refresh();
    }, SETTLE_MS);
  }
}
