"""What the browser keeps: through reloads, between tabs, in files, and when it cannot."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.chat.stand_in import COUNT
from tests.browser.chat.visitor import Visitor
from tests.support.gateway.rig import NAME

STORED_TEXTS = """() => new Promise((resolve) => {
  indexedDB.open("baton").onsuccess = ({ target: { result: database } }) => {
    const reading = database.transaction("messages").objectStore("messages").getAll();
    reading.onsuccess = () => resolve(reading.result.map((message) => message.text).sort());
    database.close();
  };
})"""
REFUSED = """
for (const name of ["indexedDB", "localStorage", "sessionStorage"]) {
  Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError"); } });
}
"""


@pytest.mark.firefox
def test_chats_settings_unsent_text_and_half_a_reply_outlast_new_chat_and_a_reload(user, stand_in):
    user.set(temperature=0.3)
    user.ask("first")
    user.box.fill("not sent yet")
    user.button("New chat").click()
    expect(user.questions).to_have_count(0)
    expect(user.box).to_have_value("not sent yet")
    user.ask("second")
    stand_in.say(COUNT, allowed=3)
    user.button("Regenerate").click()
    expect(user.texts).to_have_text("one two three")
    seed = stand_in.mesh.jobs[0].sampling.seed
    user.upload("#attach-file", notes_txt=b"notes")
    expect(user.page.locator("#files")).to_have_text("notes.txt")
    user.box.fill("nor this")
    user.reload()
    expect(user.texts).to_have_text("one two three")
    expect(user.outcome.get_by_role("button")).to_have_text(["Continue", "Try again"])
    stand_in.let()
    user.button("Continue").click()
    expect(user.texts).to_have_text(COUNT)
    assert stand_in.mesh.jobs[0].sampling.seed == seed
    expect(user.page.locator(".pager:visible")).to_have_text("2 / 2")
    expect(user.page.locator("#files")).to_have_text("notes.txt")
    expect(user.box).to_have_value("nor this")
    expect(user.field("Temperature")).to_have_value("0.3")
    expect(user.chats).to_have_text(["second", "first"])
    user.chats.last.click()
    expect(user.questions).to_have_text(["first"])
    expect(user.texts).to_have_text(["Hello there."])


def test_chats_are_searched_renamed_exported_deleted_and_imported(user, stand_in):
    stand_in.restart("About rivers.", keys=["sk-secret"])
    user.send("first")
    user.page.get_by_label("Key", exact=True).fill("sk-secret")
    user.button("Connect").click()
    user.ends()
    stand_in.say("About hills.")
    user.button("Regenerate").click()
    expect(user.texts).to_have_text(["About hills."])
    user.button("New chat").click()
    user.ask("second")
    user.page.get_by_label("Search chats").fill("RIVERS")
    expect(user.chats).to_have_text(["first"])
    user.button("Options for first").click()
    user.button("Rename").click()
    user.page.get_by_label("Title").fill("../Land & água")
    user.page.keyboard.press("Enter")
    user.button("Options for ../Land & água").click()
    markdown = f"# ../Land & água\n\n## You\n\nfirst\n\n## {NAME}\n\nAbout hills.\n"
    assert user.download("Export as Markdown") == ("Land-água.md", markdown)
    user.page.get_by_label("Search chats").fill("")
    user.button("All chats…").click()
    _, archive = user.download("Export all")
    assert "sk-secret" not in archive
    for answer, left in (("Cancel", 2), ("Delete", 1)):
        user.button("Options for second").click()
        user.button("Delete").click()
        user.page.get_by_role("alertdialog").get_by_role("button", name=answer).click()
        expect(user.chats).to_have_count(left)
    expect(user.questions).to_have_count(0)
    assert user.page.evaluate(STORED_TEXTS) == ["About hills.", "About rivers.", "first"]
    user.upload("#import-file", chats_json=archive.encode("utf-16"))
    expect(user.chats).to_have_text(["second", "../Land & água"])
    user.button("All chats…").click()
    assert json.loads(user.download("Export all")[1]) == json.loads(archive)


def test_a_bad_import_is_refused_whole_and_says_why(user):
    good = {"title": "Good", "messages": [{"id": "1", "role": "user", "text": "Hi"}]}
    archive = {"format": "baton-chats", "version": 1}

    def having(**fields):
        return archive | {"chats": [good, {"title": "Bad", "messages": [good["messages"][0] | fields]}]}

    for data, reason in (
        (b"{", "it is not JSON"),
        ([], "it is not an export of chats"),
        (archive | {"version": 3, "chats": []}, "its version is 3"),
        (having(text=7), "message 1 of chat 2 has no valid “text”"),
        (having(parent="1"), "message 1 of chat 2 has no valid “parent”"),
        (having(skip=1), "message 1 of chat 2 has no valid “skip”"),
        (having(images=[{"id": "a", "name": "a.png"}]), "message 1 of chat 2 has no valid “images”"),
        (having(receipt={}), "message 1 of chat 2 has no valid “receipt”"),
        (archive | {"chats": [good | {"title": " "}]}, "chat 1 lacks a title"),
    ):
        user.upload("#import-file", chats_json=data)
        expect(user.notices).to_contain_text(f"“chats.json” was not imported: {reason}")
    expect(user.chats).to_have_count(0)


def test_an_imported_reply_with_few_fields_can_be_continued(user):
    reply = {
        "id": "2",
        "parent": "1",
        "role": "assistant",
        "text": "Hello",
        "finish": "length",
        "settings": {},
    }
    chat = {"title": "Bare", "messages": [{"id": "1", "role": "user", "text": "Hi"}, reply]}
    user.upload("#import-file", chats_json={"format": "baton-chats", "version": 1, "chats": [chat]})
    user.button("Continue").click()
    expect(user.texts).to_have_text("Hello there.")
    assert "max_tokens" not in user.sent()[-1]


def test_two_tabs_add_to_one_chat_and_neither_overwrites_the_other(user, stand_in):
    stand_in.say(COUNT, allowed=2)
    user.send("Count")
    expect(user.texts).to_have_text("one two")
    other = Visitor(user.page.context.new_page())
    other.page.goto(user.page.url)
    expect(other.texts).to_have_text("one two")
    user.set(temperature=0.5)
    other.set(top_k=4)
    user.box.fill("left unsent")
    other.send("And?")  # after a reply that the first tab is still writing
    expect(other.texts).to_have_text(["one two"] * 2)
    stand_in.let()
    expect(other.page.locator(".pager:visible")).to_have_text("2 / 2")
    expect(other.texts).to_have_text(["one two", COUNT])
    expect(user.texts).to_have_text([COUNT])
    expect(user.page.locator(".pager:visible")).to_have_text("1 / 2")
    expect(user.box).to_have_value("left unsent")
    for tab in (user, other):
        expect(tab.field("Temperature")).to_have_value("0.5")
        expect(tab.field("Top k")).to_have_value("4")
    stand_in.let(2)
    other.send("while it is deleted")
    expect(other.texts).to_have_text(["one two", COUNT, "one two"])
    user.page.bring_to_front()  # or it draws a frame a second, and each click waits for two
    user.button("Options for Count").click()
    user.button("Delete").click()
    user.button("Delete").click()
    expect(other.questions).to_have_count(0)
    assert other.page.evaluate(STORED_TEXTS) == other.faults == []


def test_a_full_store_is_said_and_catches_up_when_there_is_room(user):
    user.page.evaluate("isFull = true")
    user.ask("one")
    expect(user.notices).to_contain_text("storage is full")
    user.page.evaluate("isFull = false")
    user.ask("two")
    expect(user.notices).to_be_empty()
    assert {"one", "Hello there.", "two"} <= set(user.page.evaluate(STORED_TEXTS))


def test_with_no_storage_it_says_so_and_still_chats_and_exports(visit, stand_in):
    user = visit(stand_in.url, script=REFUSED).ready()
    user.ask("one")
    expect(user.notices).to_have_text(re.compile("does not let the page store chats.*unsent message"))
    user.button("Options for one").click()
    (chat,) = json.loads(user.download("Export as JSON")[1])["chats"]
    assert [message["text"] for message in chat["messages"]] == ["one", "Hello there."]
