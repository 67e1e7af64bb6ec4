// Wires the page: the key, the list of models, and a look at the mesh every second.

import { Api } from "./api.js";
import { Chat } from "./chat.js";
import { $, write } from "./dom.js";
import { MeshView } from "./mesh.js";
import { Race } from "./race.js";

const POLL_MS = 1000;

const api = new Api();
const [chat, race, mesh] = [new Chat(api), new Race(api), new MeshView()];
let needsKey = false; // the server has refused the one in hand, so asking again is pointless
let announced = null; // the mesh's models when the list was last read

function showConnection(text, state) {
  write($("connection"), text);
  $("connection").dataset.state = state;
}

async function listModels(pipelines) {
  const models = JSON.stringify(pipelines.map((each) => each.model));
  if (models === announced) return;
  const cards = (await api.get("v1/models")).data;
  const names = cards.filter((card) => (card.task ?? "generate") === "generate").map((card) => card.id);
  const chosen = $("model").value;
  $("model").replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  announced = models;
}

async function refresh() {
  const key = api.key;
  try {
    const status = await api.get("v1/mesh");
    await listModels(status.pipelines);
    mesh.show(status);
    const some = status.pipelines.some((each) => each.state === "ready");
    if (status.ready) showConnection("Ready", "ready");
    else showConnection(some ? "Not every model is ready" : "No pipeline is ready", "loading");
  } catch (error) {
    if (key !== api.key) return;
    announced = null;
    mesh.lose(error.status === 401 ? "Enter an API key to see the pipelines." : error.message);
    needsKey = error.status === 401;
    showConnection(needsKey ? "Needs a key" : "Reconnecting", "failed");
    if (needsKey) askForKey();
  }
  $("change-key").hidden = !needsKey && !api.key;
}

function askForKey() {
  write($("key-error"), "");
  if (!$("key-dialog").open) $("key-dialog").showModal();
}

$("change-key").addEventListener("click", askForKey);
$("key-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const key = $("key").value.trim();
  write($("key-error"), "");
  try {
    await api.get("v1/models", key);
  } catch (error) {
    write($("key-error"), error.status === 401 ? "The server does not know this key." : error.message);
    return $("key").select();
  }
  api.key = key;
  needsKey = false;
  $("key").value = "";
  $("key-dialog").close();
  chat.reconnect();
  $("message").focus();
  await refresh();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing || $("key-dialog").open) return;
  chat.stop();
  race.stop();
});

for (;;) {
  if (!document.hidden && !needsKey) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
