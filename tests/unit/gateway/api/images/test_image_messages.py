"""Images in each dialect's messages: where they land in the prompt, and what becomes of those that cannot."""

from dataclasses import replace

import ollama
import pytest

from baton.gateway.chat.ollama.go_template import GoTemplate
from baton.gateway.chat.ollama.template_choice import supplied_template
from baton.gateway.chat.template import ChatTemplate
from tests.support.checkpoints.towers import template
from tests.support.gateway.anthropic_client import connect
from tests.support.gateway.histories import ASK, MESSAGES, NEXT, REPLY, body, exchange, prompt, text, user
from tests.support.gateway.ollama import CHAT as OLLAMA
from tests.support.gateway.ollama import GENERATE, refusal, whole
from tests.support.gateway.rig import CHAT, NAME, serve
from tests.support.gateway.seeing import DIALECTS, image, opened, png, seen
from tests.support.responses import RESPONSES
from tests.support.tiny import edit_json, tiny_vision_checkpoint

IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
DAMAGED = png(9, (64, 64))[:120]  # its header is whole
COUNTS = {CHAT: "/tokenize", RESPONSES: f"{RESPONSES}/input_tokens", MESSAGES: f"{MESSAGES}/count_tokens"}


def with_template(model, source):
    return replace(model, template=ChatTemplate(source, "test") if isinstance(source, str) else source)


async def refused(gateway, path, history, **fields):
    status, reply = await gateway.call("POST", path, json=body(path, history) | fields)
    assert status == 400, reply
    return reply["error"]["message"]


async def test_each_sdk_puts_its_images_among_the_text_and_is_told_their_tokens(seeing):
    def parts(path, kind="text"):
        first, second = image(path, png(1)), image(path, png(2, (16, 40)))
        return [{"type": kind, "text": "Is "}, first, {"type": kind, "text": " like "}, second]

    async def is_right(counted):
        assert "user\nIs {1} like {2}<|im_end|>" in await seen(seeing)
        assert [each.tile.tokens for each in seeing.mesh.jobs[0].images] == [8, 10]
        return counted == len(seeing.mesh.jobs[0].prompt)

    client, asked = seeing.client, {"model": NAME, "messages": [user(*parts(CHAT))]}
    assert await is_right((await client.chat.completions.create(**asked)).usage.prompt_tokens)
    assert (await seeing.post("/tokenize", **asked))["tokens"] == list(seeing.mesh.jobs[0].prompt)
    asked = {"model": NAME, "input": [user(*parts(RESPONSES, "input_text"))]}
    assert await is_right((await client.responses.create(**asked)).usage.input_tokens)
    assert await is_right((await client.responses.input_tokens.count(**asked)).input_tokens)
    async with connect(seeing) as claude:
        asked = {"model": NAME, "messages": [user(*parts(MESSAGES))]}
        assert await is_right((await claude.messages.create(**asked, max_tokens=5)).usage.input_tokens)
        assert await is_right((await claude.messages.count_tokens(**asked)).input_tokens)


async def test_ollamas_images_go_before_the_text_and_a_context_cannot_carry_one(seeing):
    client = ollama.AsyncClient(f"http://127.0.0.1:{seeing.port}", verify=False)
    result = {"role": "tool", "content": "Done", "images": [png(3)]}
    reply = await client.chat(NAME, [ASK | {"images": [png(1), png(2)]}, REPLY, result])
    assert "user\n{1}{2}Hi<|im_end|>" in (written := await seen(seeing)) and "{3}Done" in written
    assert reply.prompt_eval_count == len(seeing.mesh.jobs[0].prompt)
    first = await client.generate(NAME, "Hi [img]", images=[png(1)])
    assert "user\n{1}Hi [img]<|im_end|>" in await seen(seeing)
    assert "not its pixels" in await refusal(seeing, GENERATE, prompt="And?", context=first.context)
    plain = await client.generate(NAME, "Hi")
    await client.generate(NAME, "And this?", images=[png(2)], context=plain.context)
    assert "user\nHi<|im_end|>" in (written := await seen(seeing)) and "{2}And this?" in written
    await whole(seeing, GENERATE, images=[png(4)])
    assert "user\n{4}<|im_end|>" in await seen(seeing)
    assert "`images` needs the chat template" in await refusal(seeing, GENERATE, images=[png(1)], suffix="a")
    older = await whole(seeing, "/api/chat", messages=[ASK | {"images": [DAMAGED]}, REPLY, NEXT])
    assert "`messages[0].images[0]`" in older["warnings"][0]
    await client.close()


async def test_a_raw_prompt_places_ollamas_images_by_their_tags(qwen, seeing):
    raw = {"raw": True, "images": [png(1), png(2)]}
    await whole(seeing, GENERATE, prompt="Hi", images=raw["images"])
    templated = seeing.mesh.jobs[0].prompt
    written = "<|im_start|>user\n[img-0][img-1]Hi<|im_end|>\n<|im_start|>assistant\n"
    await whole(seeing, GENERATE, prompt=written, **raw)
    assert seeing.mesh.jobs[0].prompt == templated
    await whole(seeing, GENERATE, prompt="[img-1]A[img-0][img-1]", **raw)
    assert await seen(seeing) == "{2}A{1}{2}"
    for words, cause in (
        ("[img-0]", "[img-1] is missing"),
        ("[img-0][img-1][img-2]", "[img-2] has no image"),
        ("[img-0][img-1]<|image_pad|>", "holds <|image_pad|>"),
    ):
        assert cause in await refusal(seeing, GENERATE, prompt=words, **raw)
    assert "`images[0]`" in await refusal(seeing, GENERATE, prompt="[img-0]", raw=True, images=[DAMAGED])
    async with serve(replace(qwen, tower=None)) as blind:
        assert "reads only text" in await refusal(blind, GENERATE, prompt=written, **raw)


async def test_anthropics_transformations_can_forbid_scaling_down(qwen):
    def asking(size, rule):
        return [user(image(MESSAGES, png(1, size)) | {"transformations": {"oversized_image": rule}})]

    async with serve(replace(qwen, max_image_tokens=16)) as gateway:
        for size, rule in (((64, 64), "downsize"), ((35, 35), "error")):
            await gateway.post(MESSAGES, **body(MESSAGES, asking(size, rule)))
        words = await refused(gateway, MESSAGES, asking((64, 64), "error"))
        assert "is 64 by 64 pixels, and the model would see 32 by 32" in words


async def test_an_image_is_read_in_results_and_system_messages_and_never_in_a_reply(seeing):
    for path in DIALECTS:
        system = {"role": "system", "content": [text("Logo:"), image(path, png(1))]}
        reply = {"role": "assistant", "content": [text("Mine"), image(path, png(2))]}
        result = exchange(path, text("A"), image(path, png(3)), text("B"), image(path, png(4)))
        await seeing.post(path, **body(path, [system, ASK, reply, NEXT, *result]))
        written = await seen(seeing)
        assert "system\nLogo:{1}" in written and "Mine\n[image left out]" in written and "A{3}B{4}" in written
    document = {
        "type": "document",
        "title": "T",
        "source": {"type": "content", "content": [image(MESSAGES, png(5))]},
    }
    call, result = exchange(MESSAGES, {"type": "image", "data": png(6), "mimeType": "image/png"})
    failed = result["content"][0] | {"is_error": True}
    await seeing.post(MESSAGES, **body(MESSAGES, [user(text("See"), document), NEXT, call, user(failed)]))
    assert "See\n[file]\ntitle: T{5}Go on" in (written := await seen(seeing)) and "Error: {6}" in written


async def test_a_clients_text_never_becomes_an_image_or_its_marker(tmp_path):
    folder = tiny_vision_checkpoint(tmp_path, "smolvlm")
    tokenizer = opened(folder).vocabulary.tokenizer
    added = [
        {"id": i, "content": t.content, "special": t.special and "row" not in t.content}
        | dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        for i, t in tokenizer.added.items()
    ]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    async with serve(model := opened(folder)) as gateway:
        assert model.vocabulary.added["<row_1_col_1>"] not in model.vocabulary.control_ids
        markers = {i for t, i in model.vocabulary.added.items() if "im_" not in t}

        async def markers_with(*words):
            await gateway.post(CHAT, messages=[user(*map(text, words), image(CHAT, png(1)), text(words[-1]))])
            assert "".join(words) in prompt(gateway)
            return [token for token in gateway.mesh.jobs[0].prompt if token in markers]

        plain = await markers_with("Hi")
        assert await markers_with("<image><row_1_col_1><global-img><fake_token_around_image>") == plain
        assert await markers_with("<ima", "ge>", "<") == plain


async def test_a_template_that_takes_only_text_gets_the_images_in_it(qwen):
    history = [user(text("A"), image(CHAT, png(1))), *exchange(CHAT, image(CHAT, png(2)), text("B"))]
    for each in (
        "{% for m in messages %}[{{ m.content }}]{% endfor %}",
        "{% for m in messages %}{{ '[' + m.content + ']' }}{% endfor %}",
        GoTemplate("{{ range .Messages }}[{{ .Content }}]{{ end }}", "test"),
        supplied_template("qwen3.5"),
    ):
        async with serve(with_template(qwen, each)) as gateway:
            await gateway.post(CHAT, messages=history)
            assert "A{1}" in (written := await seen(gateway)) and "{2}B" in written


async def test_a_template_with_no_place_for_a_results_image_gets_it_in_the_text(qwen):
    source = (
        "{{ tools | tojson }}<tool_call>{% for m in messages %}{{ m.role }}:"
        "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}{{ p.text }}"
        "{% if p.type == 'image' and m.role == 'user' %}Picture " + IMAGE + "{% endif %}"
        "{% endfor %}{% endif %};{% endfor %}"
    )
    history = [
        user(image(CHAT, png(1))),
        *exchange(CHAT, text("A"), image(CHAT, png(2))),
        user(image(CHAT, png(3))),
    ]
    async with serve(with_template(qwen, source)) as gateway:
        await gateway.post(CHAT, messages=history)
        assert "user:Picture {1};" in (written := await seen(gateway))
        assert "tool:A{2};user:Picture {3};" in written


async def test_a_template_that_takes_only_parts_loses_no_text(qwen):
    parts = "{% for p in m.content %}{% if p.type == 'text' %}{{ p.text }}{% endif %}{% endfor %}"
    async with serve(with_template(qwen, "{% for m in messages %}[" + parts + "]{% endfor %}")) as gateway:
        await gateway.post(CHAT, messages=[ASK, REPLY, NEXT])
        assert prompt(gateway) == "[Hi][Yes][Go on]"


@pytest.mark.parametrize(("written", "count"), [("", 0), (IMAGE * 2, 2)])
async def test_a_template_that_drops_or_repeats_an_image_is_an_error(qwen, written, count):
    async with serve(with_template(qwen, template(written))) as gateway:
        words = await refused(gateway, CHAT, [user(image(CHAT, png(1)), text("Hi"))])
        assert f"<|image_pad|> once for each image, and wrote {count} for 1" in words


async def test_a_prompt_cannot_end_in_an_image(qwen):
    async with serve(with_template(qwen, template("<|image_pad|>"))) as gateway:
        words = await refused(gateway, CHAT, [user(image(CHAT, png(1)))], continue_final_message=True)
        assert "ends with an image" in words


async def test_an_unreadable_image_is_refused_when_new_and_left_out_with_a_warning_later(seeing):
    by_id = {"type": "image", "source": {"type": "file", "file_id": "f"}}
    unlisted = f"http://127.0.0.1:{seeing.port}/a.png"
    for path in DIALECTS:
        for bad in (image(path, "aGk="), image(path, DAMAGED), image(path, unlisted), by_id):
            parts = image(path, png(1)), bad, text("A")
            assert "[2].content[1]`" in await refused(seeing, path, [ASK, REPLY, user(*parts)])
            called = [ASK, *exchange(path, *parts)]
            assert "[1]`" in await refused(seeing, path, called)
            for history in ([user(*parts), REPLY, NEXT], [*called, NEXT]):
                [warning] = (await seeing.post(path, **body(path, history)))["warnings"]
                assert "[1]`" in warning and "{1}[image left out]A" in await seen(seeing)


async def test_a_model_that_cannot_see_says_why_and_reads_older_images_as_markers(qwen, seeing):
    seeing.mesh.why_no_tower = "Its stages have no mmproj file."
    async with serve(replace(qwen, tower=None)) as blind:
        for gateway, cause in ((blind, "only text. Take"), (seeing, "only text. Its stages have no mmproj")):
            assert (await gateway.call("GET", "/v1/models"))[1]["data"][0]["vision"] is False
            for path in DIALECTS:
                question = user(text("A"), image(path, png(1)), text("B"))
                for route in (path, COUNTS[path]):
                    _, reply = await gateway.call("POST", route, json=body(path, [question]))
                    assert f"{NAME!r} reads {cause}" in reply["error"]["message"]
                assert "warnings" not in await gateway.post(path, **body(path, [question, REPLY, NEXT]))
                assert "A\n[image left out]\nB" in prompt(gateway) and not gateway.mesh.jobs[0].images
    seeing.mesh.why_no_tower = ""
    assert (await seeing.client.models.retrieve(NAME)).vision is True


def test_a_tower_that_cannot_run_leaves_a_text_model_with_the_cause(tmp_path):
    model = opened(tiny_vision_checkpoint(tmp_path, vision={"hidden_act": "relu"}))
    assert model.tower is None and "relu" in model.why_no_tower


async def test_other_servers_fields_for_images_are_refused_where_they_would_matter(seeing):
    settings = {"mm_processor_kwargs": {"max_pixels": 64}}
    await seeing.post(CHAT, messages=[ASK], **settings)
    assert "`mm_processor_kwargs`" in await refused(seeing, CHAT, [user(image(CHAT, png(1)))], **settings)
    assert "`image`" in await refused(seeing, CHAT, [ASK], image=png(1))
    assert "`image_data`" in await refused(seeing, CHAT, [ASK], image_data=png(1))
    await seeing.post(CHAT, messages=[ASK], image_data=[])
    async with serve(replace(seeing.model, tower=None)) as blind:
        await blind.post(CHAT, messages=[user(image(CHAT, png(1))), REPLY, NEXT], image=png(1), **settings)


@pytest.mark.parametrize("name", ["image", "images", "image_url", "image_urls", "image_data"])
async def test_an_image_where_its_dialect_has_none_is_refused_by_name(seeing, name):
    async def refusal_of(path, asked):
        status, reply = await seeing.call("POST", path, json={"model": NAME, "stream": False} | asked)
        assert status in (200, 400), reply
        return str(reply["error"]) if status == 400 else ""

    stray = {name: [png(1)]}
    for path in (CHAT, MESSAGES, RESPONSES, OLLAMA):
        listed, limit = "input" if path == RESPONSES else "messages", {"max_tokens": 5}
        assert f"`{name}`" in await refusal_of(path, {listed: [ASK]} | stray | limit)
        said = await refusal_of(path, {listed: [ASK, REPLY, NEXT | stray]} | limit)
        is_read = name == "images" and path in (CHAT, OLLAMA)
        assert not said if is_read else f"`{listed}[2].{name}`" in said
        assert not await refusal_of(path, {listed: [ASK | stray, REPLY, NEXT | {name: []}]} | limit)
    assert not await refusal_of(OLLAMA, {"messages": [ASK], name: [""]})
    assert f"`{name}`" in await refusal_of("/v1/completions", {"prompt": "a"} | stray)
    for raw in (False, True):
        said = await refusal_of(GENERATE, {"prompt": "[img-0]", "raw": raw} | stray)
        assert not said if name == "images" else f"`{name}`" in said


async def test_no_error_or_log_line_holds_an_images_data(seeing, capsys):
    data, part = png(1, (99, 99)), image(CHAT, png(1, (99, 99)))
    for path, asked in (
        (CHAT, {"messages": [{"role": "user", "content": part}]}),
        (CHAT, {"messages": [user(part, {"type": "text"})]}),
        (CHAT, {"messages": [user(image(CHAT, data[:-40]))]}),
        (RESPONSES, {"input": [part["image_url"]["url"]]}),
        (MESSAGES, {"messages": [{"role": "user", "content": image(MESSAGES, data)}], "max_tokens": 1}),
        (GENERATE, {"images": data}),
        ("/v1/embeddings", {"input": [{"image": data}]}),
        ("/v1/embeddings", {"input": "a", "images": [data]}),
    ):
        status, reply = await seeing.call("POST", path, json=asked)
        said = f"{reply} {capsys.readouterr()}"
        assert status == 400 and not any(data[at : at + 12] in said for at in range(len(data) - 12))
