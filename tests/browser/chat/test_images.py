"""Images in the chat: taking them in, sending them, and keeping them."""

import base64
import io
import json
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.chat.stand_in import SEEING
from tests.support.browsers import NARROW
from tests.support.gateway.rig import NAME

MARKUP = "<img src=x onerror=alert(1)>](x).png"
GIVE = """(target, [type, name, base64, html]) => {
  const data = new DataTransfer();
  data.items.add(new File([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))], name));
  if (html) data.setData("text/html", html);
  const options = { dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true };
  target.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
  if (html) target.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
}"""
FIRST_STORE = """
if (!sessionStorage.isMade) {
  sessionStorage.isMade = "yes";
  indexedDB.open("baton", 1).onupgradeneeded = ({ target: { result: database } }) => {
    database.onversionchange = () => database.close();
    database.createObjectStore("chats", { keyPath: "id" }).put({ id: "c", title: "Old", updated: 1 });
    const message = { chat: "c", id: "m", parent: null, role: "user", text: "Before images", created: 1 };
    database.createObjectStore("messages", { keyPath: ["chat", "id"] }).put(message);
  };
}
"""


def picture(kind, colour="red", size=(48, 32), mode="RGB"):
    Image.new(mode, size, colour).save(file := io.BytesIO(), kind)
    return file.getvalue()


def part(data, kind):
    url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def text(words):
    return {"type": "text", "text": words}


def shown(user, within, count):
    """Waits until so many images there have loaded."""
    loaded = "[...document.querySelectorAll(at)].filter((img) => img.naturalWidth)"
    user.page.wait_for_function(f"(at) => {loaded}.length === {count}", arg=f"{within} img")


PNG, JPEG, WEBP = picture("PNG"), picture("JPEG", "green"), picture("WEBP", "blue")


@pytest.fixture
def user(user, stand_in):
    stand_in.offer_seeing()
    user.look()
    user.page.locator("#model").select_option(SEEING)
    yield user
    user.page.locator("#model").select_option(NAME)


def test_images_keep_their_bytes_through_reloads_edits_and_an_export(user, stand_in):
    user.upload("#attach-file", one_txt=PNG, two_png=JPEG, spare_gif=picture("GIF"))
    user.button("Remove spare.gif").press("Enter")
    expect(user.box).to_be_focused()
    user.reload()
    shown(user, "#files", 2)
    user.ask("Compare")
    both = [part(PNG, "png"), part(JPEG, "jpeg"), text("Compare")]
    assert user.contents() == [both]
    tiles = [each.tile.digest for each in stand_in.mesh.jobs[0].images]
    user.button("Edit message").click()
    user.button("Remove one.txt").click()
    user.button("Save and send").click()
    expect(user.page.locator(".pager:visible")).to_have_text("2 / 2")
    user.ends()
    assert user.contents() == [both[1:]]
    user.button("Previous version").click()
    user.button("All chats…").click()
    archive = json.loads(user.download("Export all")[1])
    assert list(archive["chats"][0]["images"].values()) == [each["image_url"]["url"] for each in both[:2]]
    archive["chats"][0] |= {"id": None, "title": "Copy"}
    user.upload("#import-file", chats_json=archive)
    expect(user.page).to_have_title("Copy · Baton")
    user.reload()
    shown(user, "#messages", 2)
    expect(user.page.locator("#files li")).to_have_count(0)
    user.ask("And?")
    assert user.contents() == [both, "Hello there.", "And?"]
    assert [each.tile.digest for each in stand_in.mesh.jobs[0].images] == tiles != []
    assert json.loads(user.download("Save receipt")[1])["request"]["messages"][0]["content"] == both


@pytest.mark.chromium_only
def test_a_dropped_image_is_drafted_once_and_a_pasted_one_is_not_left_behind(user, stand_in):
    def give(*way, data, html=""):
        user.box.evaluate(GIVE, [*way, base64.b64encode(data).decode(), html])

    user.page.set_viewport_size(NARROW)
    give("drop", MARKUP, data=WEBP)
    user.page.wait_for_function("() => JSON.stringify(sent).includes('image_url')")
    user.box.press_sequentially("ab", delay=150)
    stand_in.let(0)
    give("paste", "image.png", data=PNG, html='<meta charset="utf-8"><img src="https://example.com/a.png">')
    expect(user.outcome).to_have_text(re.compile(r"Reading the images… \d+ s"))
    stand_in.let()
    user.ends()
    assert user.contents() == [[part(WEBP, "webp"), part(PNG, "png"), text("ab")]]
    assert str(user.sent("draft")).count("image_url'") == 2  # a part's type, and its field
    user.button(f"View {MARKUP}").press("Enter")
    expect(user.page.get_by_role("dialog").get_by_role("heading")).to_have_text(MARKUP)
    shown(user, "dialog", 1)
    assert user.page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]
    user.page.keyboard.press("Escape")
    expect(user.button(f"View {MARKUP}")).to_be_focused()
    user.page.evaluate("document.querySelector('#chat-list button').click()")
    markdown = user.download("Export as Markdown")[1]
    assert "![\\<img src=x onerror=alert(1)\\>\\](x).png][image 1]\n" in markdown
    assert markdown.endswith(f"\n[image 2]: {part(PNG, 'png')['image_url']['url']}\n")


def test_what_cannot_be_read_is_said_by_name_and_does_not_spoil_the_chat(user, stand_in):
    vast = picture("PNG", size=(9000, 9000), mode="1")
    user.upload("#attach-file", phone_heic=b"\0\0\0\x18ftypheic", vast_png=vast, good_png=PNG)
    expect(user.notices).to_have_text(
        re.compile("phone.heic” is not a PNG.*vast.png” has 9,000 × 9,000 pixels")
    )
    user.page.locator("#model").select_option(NAME)
    user.send("Look")
    expect(user.announcer).to_contain_text(f"Not sent. {NAME} does not read images. Choose")
    assert user.sent() == []
    user.page.locator("#model").select_option(SEEING)
    noise = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(noise, "PNG")
    user.upload("#attach-file", cut_png=noise.getvalue()[:2000])  # a browser shows what there is of it
    user.box.press("Enter")
    expect(user.outcome).to_contain_text("Failed “cut.png” ")
    user.page.evaluate("isFull = true")
    user.upload("#attach-file", good_png=PNG)
    user.ask("Again")
    assert user.contents() == [[part(PNG, "png"), text("Again")]]
    expect(user.notices).to_contain_text("storage is full")
    user.reload()  # the tab's own storage has the texts, and has no room for images
    expect(user.page.locator(".lost")).to_have_text("good.png cannot be shown")
    user.send("More")
    expect(user.outcome).to_contain_text("This browser no longer has “good.png”")


def test_chats_from_before_images_still_open(visit, stand_in):
    user = visit(f"{stand_in.url}#chat/c", script=FIRST_STORE).ready()
    expect(user.questions).to_have_text(["Before images"])
    expect(user.notices).to_be_empty()
