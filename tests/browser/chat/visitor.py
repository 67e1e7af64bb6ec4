"""What a user does on the chat page, and what they see."""

import json
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browsers import WIDE

# Records the sockets' traffic, and lets a test fill the store with `isFull`.
PROBES = """
Object.assign(window, { sent: [], pongs: 0, isFull: false });
window.WebSocket = class extends WebSocket {
  constructor(...given) {
    super(...given);
    this.addEventListener("message", ({ data }) => (pongs += JSON.parse(data).type === "pong"));
  }
  send(data) {
    sent.push(JSON.parse(data));
    super.send(data);
  }
};
{
  const put = IDBObjectStore.prototype.put;
  IDBObjectStore.prototype.put = function (value) {
    if (isFull) throw new DOMException("", "QuotaExceededError");
    return put.call(this, value);
  };
}
"""
CATCH_DOWNLOAD = """() => {
  const make = URL.createObjectURL;
  window.caught = new Promise((resolve) => {
    URL.createObjectURL = (blob) => {
      HTMLAnchorElement.prototype.click = async function () { resolve([this.download, await blob.text()]); };
      return (URL.createObjectURL = make)(blob);
    };
  });
}"""
TIDY = """() => {
  const $ = (id) => document.getElementById(id);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  for (const button of document.querySelectorAll("#notices button, #files .square")) button.click();
  $("reset-settings").click();
  if (!$("settings").hidden) $("toggle-settings").click();
  for (const [id, value] of [["message", ""], ["search", ""], ["theme", "system"]]) {
    $(id).value = value;
    for (const type of ["input", "change"]) $(id).dispatchEvent(new Event(type));
  }
  if (sessionStorage["baton.key"]) $("key-forget").click();
  $("new-chat").click();
  $("delete-all").click();
  $("delete-dialog").querySelector(".primary").click();
  isFull = false;
}"""


class Visitor:
    def __init__(self, page):
        self.page = page
        self.faults = []
        # Firefox reports a socket that did not open as the page's error.
        page.on("pageerror", lambda error: " ws://" in str(error) or self.faults.append(str(error)))
        self.box = page.locator("#message")
        self.status = page.locator("#connection")
        self.notices = page.locator("#notices")
        self.announcer = page.locator("#announcer")
        self.questions = page.locator(".message.user .bubble")
        self.replies = page.locator(".message.assistant")
        self.texts = page.locator("#messages .said")
        self.outcome = self.replies.last.locator(".outcome")
        self.chats = page.locator("#chat-list a")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def field(self, label):
        return self.page.locator("#settings").get_by_label(label)

    def ready(self):
        expect(self.status).to_have_text("Ready")
        return self

    def look(self):
        """Has the page look at the server now, as it does on coming into view."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def tidy(self):
        """Back to no chats, settings or key."""
        for other in set(self.page.context.pages) - {self.page}:
            other.close()
        self.page.set_viewport_size(WIDE)
        self.page.evaluate(TIDY)
        self.look()
        expect(self.chats).to_have_count(0)
        expect(self.button("New chat")).to_be_focused()
        self.box.evaluate("box => { box.focus(); sent.length = 0; }")

    def reload(self):
        self.page.reload()
        self.ready()

    def set(self, **settings):
        """By their names in a request."""
        self.page.locator("#settings").evaluate(
            """(form, settings) => Object.entries(settings).forEach(([name, value]) => {
              form.elements[name].value = value;
              form.elements[name].dispatchEvent(new Event("input", { bubbles: true }));
            })""",
            settings,
        )

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def ends(self, status="done"):
        expect(self.replies.last).to_have_attribute("data-status", status)

    def ask(self, text):
        before = self.replies.count()
        self.send(text)
        expect(self.replies).to_have_count(before + 1)
        self.ends()

    def sent(self, kind="submit"):
        """The requests that the page has sent since it was loaded."""
        return [message.get("request") for message in self.page.evaluate("sent") if message["type"] == kind]

    def contents(self):
        return [message["content"] for message in self.sent()[-1]["messages"]]

    def upload(self, selector, **files):
        """Each is bytes or JSON, under its name with `_` for the dot."""
        payloads = [
            {
                "name": name.replace("_", "."),
                "mimeType": "application/octet-stream",
                "buffer": data if isinstance(data, bytes) else json.dumps(data).encode(),
            }
            for name, data in files.items()
        ]
        self.page.locator(selector).set_input_files(payloads)

    def download(self, name):
        """The name and the text of the file that a button saves."""
        if (
            self.page.context.browser.browser_type.name == "firefox"
        ):  # Playwright is not told of its downloads
            self.page.evaluate(CATCH_DOWNLOAD)
            self.button(name).click()
            return tuple(self.page.evaluate("caught"))
        with self.page.expect_download() as download:
            self.button(name).click()
        return download.value.suggested_filename, Path(download.value.path()).read_text()
