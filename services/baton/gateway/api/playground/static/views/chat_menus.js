// Renaming, exporting, importing and deleting: of one chat from its row, and of all from the list's foot.

import { isLost } from "../chat/image_file.js";
import { readText } from "../chat/text_file.js";
import { $, write } from "../dom.js";
import { plural } from "../format.js";
import { download } from "../shell/download.js";
import { announce, notice } from "../shell/notices.js";
import { fromArchive, inParts, toArchive, toMarkdown } from "../store/archive.js";

const IMPORT_MIB = 500; // a browser's longest string has 512 Mi characters
const PART_MIB = 200; // of an export of several chats

export class ChatMenus {
  #library;
  #openChat;
  #id = null; // the chat whose menu is open

  constructor(library, openChat) {
    this.#library = library;
    this.#openChat = openChat;
    const all = () => library.heads.map(({ id }) => id);
    const title = () => library.head(this.#id).title;
    const actions = {
      rename: () => this.#rename(this.#id),
      "export-json": () => this.#export(title(), [this.#id]),
      "export-markdown": async () => this.#save(title(), "md", toMarkdown(title(), (await library.open(this.#id)).path)),
      delete: () => this.#delete([this.#id], `“${title()}”`),
      "export-all": () => this.#export(`baton chats ${new Date().toISOString().slice(0, 10)}`, all()),
      import: () => $("import-file").click(),
      "delete-all": () => this.#delete(all(), plural(all().length, "chat")),
    };
    for (const [id, act] of Object.entries(actions)) {
      $(id).addEventListener("click", () => {
        $(id).closest("[popover]").hidePopover();
        act();
      });
    }
    $("all-chats").addEventListener("click", () => showMenu($("all-menu"), $("all-chats")));
    $("import-file").addEventListener("change", ({ target }) => {
      if (target.files.length) this.#import(target.files[0]);
      target.value = "";
    });
    for (const menu of [$("chat-menu"), $("all-menu")]) menu.addEventListener("keydown", moveWithin);
  }

  show(id, button) {
    this.#id = id;
    showMenu($("chat-menu"), button);
  }

  async #rename(id) {
    $("new-title").value = this.#library.head(id).title;
    const answer = confirmed($("rename-dialog"));
    $("new-title").select();
    const conversation = (await answer) && (await this.#library.open(id));
    if (conversation) this.#library.save(conversation, { title: $("new-title").value.trim() });
  }

  async #export(name, ids) {
    const chats = await Promise.all(ids.map(async (id) => [this.#library.head(id), await this.#library.open(id)]));
    const readable = chats.filter(([, conversation]) => conversation);
    const missing = chats.length - readable.length;
    notice("archive", missing ? `The export lacks ${plural(missing, "chat")} that cannot be read.` : "", { canClose: true });
    const parts = inParts(readable, PART_MIB);
    for (const [index, part] of parts.entries()) {
      await this.#save(parts.length > 1 ? `${name} ${index + 1} of ${parts.length}` : name, "json", toArchive(part));
    }
  }

  /** `writing` fails if the text is longer than a string can be. */
  async #save(name, extension, writing) {
    const text = await writing.catch(() => null);
    if (text && text.length <= IMPORT_MIB * 2 ** 20) download(name, extension, text);
    else notice("archive", `“${name}” was not exported: a chat’s file may have ${IMPORT_MIB} MiB.`, { canClose: true });
  }

  /** A chat that is here already gains the messages that it lacks, and loses none. */
  async #import(file) {
    const library = this.#library;
    const report = (text, tone) => notice("archive", text, { tone, canClose: true });
    let text, chats;
    try {
      chats = fromArchive((text = await readText(file, IMPORT_MIB)));
    } catch (error) {
      return report(text ? `“${file.name}” was not imported: ${error.message}.` : error.message, "bad");
    }
    let conversation;
    for (const { id, head, messages } of chats) {
      const known = await library.open(id);
      conversation = known ?? library.create(library.head(id) ? undefined : id);
      const had = new Set(conversation.messages.filter(({ images }) => !images?.some(isLost)).map(({ id }) => id));
      const added = messages.filter((message) => !had.has(message.id)).map((each) => ({ ...each, chat: conversation.id }));
      added.forEach((message) => conversation.put(message));
      if (!known) conversation.show({ id: head.leaf });
      library.save(conversation, known ? {} : head, ...added);
    }
    await library.flush(); // until then a reload would lose their images
    if (chats.length === 1) this.#openChat(conversation.id);
    report(`Imported ${plural(chats.length, "chat")}.`, "good");
  }

  async #delete(ids, what) {
    write($("delete-what"), `This deletes ${what} from this browser, and cannot be undone.`);
    if (!(await confirmed($("delete-dialog")))) return;
    await this.#library.delete(ids);
    if (!ids.some((id) => this.#library.head(id))) announce("Deleted");
    $("new-chat").focus();
  }
}

function confirmed(dialog) {
  dialog.returnValue = "";
  dialog.querySelector(".cancel").onclick = () => dialog.close();
  dialog.querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    dialog.close("yes");
  };
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Below its button, or above it where there is no room. */
function showMenu(menu, button) {
  button.focus(); // where the focus returns to
  menu.showPopover();
  const { top, bottom, right } = button.getBoundingClientRect();
  menu.style.left = `${Math.max(8, right - menu.offsetWidth)}px`;
  menu.style.top = `${bottom + menu.offsetHeight < innerHeight ? bottom : top - menu.offsetHeight}px`;
  menu.firstElementChild.focus();
}

function moveWithin(event) {
  const step = { ArrowDown: 1, ArrowUp: -1, Tab: event.shiftKey ? -1 : 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const items = [...event.currentTarget.children];
  items.at((items.indexOf(event.target) + step) % items.length).focus();
}
