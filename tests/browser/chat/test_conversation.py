"""Asking, changing what was asked, and choosing who answers."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support.gateway.rig import NAME

RICH = "| a | b |\n|---|---|\n| 1 | 2 |\n\n- one\n- two\n\n```python\nprint(1)\n```\n\nThe end."
MARKUP = "<img src=x onerror=alert(1)><b>bold</b> &amp; </p><script>alert(1)</script>"


@pytest.mark.firefox
def test_a_reply_is_rendered_as_it_streams_and_copied_on_a_plain_http_address(user, stand_in):
    assert user.page.evaluate("[navigator.clipboard, crypto.randomUUID].every(each => !each)")
    tokens = stand_in.say(RICH)
    stand_in.let(len(tokens) - 2)
    user.send("A table, a list and code")
    expect(user.texts.locator("td")).to_have_text(["1", "2"])
    expect(user.texts.locator("li")).to_have_text(["one", "two"])
    expect(user.texts.locator("pre")).to_contain_text("print(1)")
    user.ends("running")
    stand_in.let()
    expect(user.announcer).to_contain_text(re.compile(r"Reply: a b 1 2 one two .*print\(1\) The end\."))
    for button, copied in ((user.button("Copy reply"), RICH), (user.texts.get_by_role("button"), "print(1)")):
        button.click()
        user.box.fill("")
        user.box.press("Control+v")
        expect(user.box).to_have_value(re.compile(f"^{re.escape(copied)}\n?$"))


def test_only_the_settings_that_were_set_are_sent(user):
    user.ask("one")
    assert set(user.sent()[0]) == {"model", "messages", "receipt", "stream_options"}
    user.button("Settings").click()
    for label, value in (("System prompt", "Be brief."), ("Temperature", "0"), ("Top k", "3")):
        user.field(label).fill(value)
    user.button("Settings").click()
    user.ask("two")
    assert user.contents() == ["Be brief.", "one", "Hello there.", "two"]
    assert (user.sent()[1]["temperature"], user.sent()[1]["top_k"]) == (0, 3)
    user.set(top_p=7)
    user.send("three")
    expect(user.field("Top p")).to_be_focused()
    expect(user.box).to_have_value("three")
    user.button("Reset").click()
    user.ask("three")
    assert [set(request) for request in user.sent()[2:]] == [set(user.sent()[0])]


def test_an_edit_or_another_answer_keeps_the_earlier_branch(user, stand_in):
    user.ask("one")
    user.ask("two")
    stand_in.say("Another.")
    user.button("Regenerate").click()
    expect(user.texts).to_have_text(["Hello there.", "Another."])
    assert user.contents() == ["one", "Hello there.", "two"]
    user.page.get_by_role("button", name="Edit message").first.click()
    user.page.get_by_label("Edited text").fill("uno")
    user.page.keyboard.press("Enter")
    expect(user.texts).to_have_text(["Another."])
    assert user.contents() == ["uno"]
    expect(user.questions).to_have_text(["uno"])
    user.button("Previous version").click()
    expect(user.questions).to_have_text(["one", "two"])
    expect(user.page.locator(".pager:visible")).to_have_text(["1 / 2", "2 / 2"])
    user.button("Previous version").click()
    expect(user.texts).to_have_text(["Hello there."] * 2)
    expect(user.button("Previous version")).to_be_focused()
    user.button("Edit reply").click()
    user.page.get_by_label("Edited text").fill("Mine.")
    user.button("Save").click()
    expect(user.outcome).to_have_text("Edited by you")
    user.ask("three")
    assert user.contents() == ["one", "Hello there.", "two", "Mine.", "three"]


@pytest.mark.chromium_only
def test_each_reply_names_its_model_and_a_model_is_seen_to_load(user, stand_in):
    user.ask("one")
    stand_in.offer("other")
    stand_in.offer("embedder", pooling=SimpleNamespace(kind="embedding"))
    stand_in.mesh.absent["other"] = None
    user.look()
    picker = user.page.get_by_label("Model", exact=True)
    expect(picker.locator("option")).to_have_text([NAME, "other"])
    with user.page.expect_request("**/api/generate") as load:
        picker.select_option("other")
        expect(user.status).to_have_text("Not loaded")
        stand_in.mesh.absent["other"] = "loading"
    assert load.value.post_data_json == {"model": "other"}
    stand_in.let(0)
    user.send("two")
    user.look()
    expect(user.status).to_have_text("Loading the model")
    expect(user.outcome).to_have_text("Loading the model…")
    stand_in.mesh.absent.clear()
    stand_in.let()
    user.ends()
    expect(user.replies.get_by_role("heading")).to_have_text([NAME, "other"])


def test_reasoning_is_folded_away_and_all_text_stays_text(user, stand_in):
    stand_in.say(f"<think>{MARKUP}</think>{MARKUP}")
    user.upload("#attach-file", **{"<b>_txt": MARKUP.encode()})
    expect(user.page.locator("#files")).to_have_text("<b>.txt")
    user.ask(MARKUP)
    thought = user.replies.locator(".thought")
    expect(thought).to_be_hidden()
    user.replies.get_by_text("Reasoning").click()
    user.page.locator(".attachment summary").click()
    for rendered in (thought, user.texts):
        expect(rendered).to_have_text(MARKUP.replace("&amp;", "&"))
    for typed in (user.questions, user.page.locator(".attachment pre")):
        expect(typed).to_have_text(MARKUP)
    expect(user.chats).to_have_text(MARKUP[:60] + "…")
    expect(user.page.locator("#messages, #chat-list").locator("img, b, script")).to_have_count(0)
    user.ask("more")
    assert user.contents()[1] == MARKUP


def test_a_file_reads_the_same_however_it_was_saved_and_a_bad_one_is_refused_by_name(user):
    text = "naïve 東京\n```\nend\n"
    windows = text.replace("\n", "\r\n")
    good = {
        "plain_txt": text.encode(),
        "bom_txt": windows.encode("utf-8-sig"),
        "wide_txt": windows.encode("utf-16"),
        "big_txt": ("\ufeff" + text).encode("utf-16-be"),
        "bare_txt": text.encode("utf-16-le"),
    }
    bad = {
        "photo_png": b"\x89PNG\r\n\x1a\n\0\0",
        "zeros_bin": bytes(64),
        "huge_log": b"x" * (2**20 + 1),
        "none_txt": b"",
    }
    user.upload("#attach-file", **bad, **good, spare_txt=b"spare")
    expect(user.notices).to_have_text(
        re.compile(
            "photo.png” is damaged.*zeros.bin” is not a.*huge.log” is larger .* 1 MiB.*none.txt” is empty"
        )
    )
    user.button("Remove spare.txt").click()
    user.ask("Compare them")
    files = [f"{name.replace('_', '.')}:\n````\n{text}````" for name in good]
    assert user.contents() == ["\n\n".join([*files, "Compare them"])]
    expect(user.page.locator("#files li")).to_have_count(0)


@pytest.mark.chromium_only
def test_a_file_can_be_dropped_or_pasted_but_copied_cells_stay_text(user):
    give = """(box, [type, name, isRich]) => {
      const data = new DataTransfer();
      data.items.add(new File(["text"], name));
      if (isRich) data.setData("text/html", "<table>");
      const options = { dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true };
      return !box.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
    }"""
    ways = (["paste", "cells.png", True], ["drop", "dropped.txt"], ["paste", "pasted.txt"])
    assert [user.box.evaluate(give, way) for way in ways] == [False, True, True]
    expect(user.page.locator("#files li")).to_have_text(["dropped.txt", "pasted.txt"])


def test_a_chat_that_outgrows_the_context_goes_on_without_its_oldest_messages(user, stand_in):
    stand_in.mesh.context = 100
    user.send("word " * 100)
    expect(user.outcome).to_contain_text("The message is too long.")
    turns = [f"{name} " * 25 for name in ("one", "two", "three", "four", "five")]
    user.ask(turns[0])
    assert user.contents() == turns[:1]
    user.ask(turns[1])
    user.send(turns[2])
    expect(user.outcome).to_contain_text("The chat has outgrown the model\u2019s context.")
    user.button("Leave out the oldest messages").click()
    user.ends()
    assert (
        user.contents()
        == [turns[0], "Hello there.", turns[1], "Hello there.", turns[2]][-len(user.contents()) :]
    )
    for turn in turns[3:]:
        user.ask(turn)
    assert user.contents()[0] in turns[3:]
    expect(user.page.locator(".cut + .message .bubble")).to_have_text(user.contents()[0])
    expect(user.questions).to_have_count(6)
