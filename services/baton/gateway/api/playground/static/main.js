// Makes the page's parts, and joins them.

import { Chat } from "./chat/chat.js";
import { Api } from "./client/api.js";
import { Monitor } from "./client/monitor.js";
import { $ } from "./dom.js";
import { mountPanels } from "./panels/panels.js";
import { drawIcons } from "./shell/icons.js";
import { bindShortcuts, guardDoubleClicks } from "./shell/input.js";
import { KeyDialog, storedKey } from "./shell/key_dialog.js";
import { Pane, applyTheme } from "./shell/layout.js";
import { ModelPicker } from "./shell/models.js";
import { Routes } from "./shell/routes.js";
import { showStatus } from "./shell/status.js";
import { warnOfChats, warnOfPreferences } from "./shell/storage_notices.js";
import { Database } from "./store/database.js";
import { Library } from "./store/library.js";
import { Preferences } from "./store/preferences.js";
import { Unsent } from "./store/unsent.js";
import { ChatList } from "./views/chat_list.js";
import { ChatMenus } from "./views/chat_menus.js";
import { Settings } from "./views/settings.js";

const [tab, device] = ["sessionStorage", "localStorage"].map((area) => new Preferences(area, warnOfPreferences));
applyTheme(device);
drawIcons();
guardDoubleClicks();
const sidebar = new Pane("sidebar", device, { width: "56rem", isOpen: true });
const server = new Pane("server", device, { width: "75rem", isOpen: false });

const keyDialog = new KeyDialog();
const api = new Api(storedKey(), (asker) => keyDialog.ask(asker));
const monitor = new Monitor(api);
const models = new ModelPicker(api, monitor, device);
const panels = mountPanels({ api, monitor, model: () => models.chosen });
showStatus(api, monitor, models);
$("change-key").addEventListener("click", () => api.askForKey());

const database = new Database();
const library = new Library(database, tab);
const unsent = new Unsent(tab, device, database, warnOfPreferences);
const chat = new Chat({ api, monitor, library, models, settings: new Settings(device), unsent });
const routes = new Routes(library, chat);
const menus = new ChatMenus(library, open);
new ChatList(library, chat, { open, menu: (id, button) => menus.show(id, button) });
library.addEventListener("health", () => warnOfChats(library.problem));

/** With no id, a new chat. */
function open(id) {
  routes.go(id);
  write();
}

function write() {
  for (const pane of [sidebar, server]) pane.uncover();
  chat.focus();
}

for (const id of ["new-chat", "new-chat-top"]) $(id).addEventListener("click", () => open());
$("skip").addEventListener("click", write);
bindShortcuts({
  write,
  newChat: () => open(),
  search() {
    sidebar.open();
    $("search").select();
  },
  escape() {
    panels.stop();
    if (!sidebar.uncover() && !server.uncover()) chat.stop();
  },
});

chat.focus();
await Promise.all([library.start().then(() => routes.follow()), monitor.refresh()]);
if (monitor.state === "locked") api.askForKey();
