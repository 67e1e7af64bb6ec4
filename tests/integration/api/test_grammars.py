"""Grammars below the dialects: from a constraint, through a mesh of a tiny model, to text."""

import asyncio
import json
import re
import threading
from calendar import monthrange
from collections import Counter
from dataclasses import replace
from itertools import product

import jsonschema
import pytest
from llguidance import LLParserLimits
from tokenizers import Tokenizer, decoders, models

from baton.bus import connect
from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import ApiKey
from baton.gateway.chat.loading import load_model
from baton.gateway.chat.prepare import prepare_request
from baton.gateway.chat.tools.arguments import JsonText
from baton.gateway.errors import ApiError, GrammarError, as_api_error
from baton.gateway.grammar import program
from baton.gateway.grammar.client import constrained
from baton.gateway.mesh.interface import Job
from baton.gateway.request import JsonSchema, OneOfTexts, Regex, Request
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.grammar import CUT_NAME, with_budget
from baton.protocol.sampling import Sampling
from baton.sampler.acceptance import Draft
from baton.sampler.grammar import compiler as grammars
from baton.sampler.grammar.compiler import GrammarCache
from tests.support.grammars import compiled, lark
from tests.support.mesh import running_mesh
from tests.support.schemas import generated_schema
from tests.support.tiny import tiny_checkpoint

EOS = 2


def byte(character):
    return 3 + ord(character)


# A random model closes nothing unless it is pushed to.
CLOSING = ((EOS, 8.0), (byte('"'), 9.0), (byte("]"), 7.0), (byte("}"), 7.0), (byte(","), 5.0))


async def check(model, constraint):
    """In a process of its own."""
    queue = AdmissionQueue()
    with queue.occupy(ApiKey(), queue.arrivals) as place:
        await constrained(
            model, prepare_request(model, Request(((5,),), constraint=constraint), 512, 0), place
        )


def job(grammar, **settings):
    usual = {"max_tokens": 480, "temperature": 1.5, "stop_tokens": (EOS,), "logit_bias": CLOSING}
    return Job((5, 6, 7), Sampling(grammar=grammar, **usual | settings))


def gateway_model(folder):
    checkpoint = open_checkpoint(str(folder))
    return load_model(checkpoint, vocab=checkpoint.spec.vocab, context=512)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("model"), num_hidden_layers=1)


@pytest.fixture(scope="module")
def model(folder):
    return gateway_model(folder)


@pytest.fixture
async def mesh(folder):
    bus = await connect("memory")
    async with running_mesh(bus, folder) as mesh:
        yield mesh
    await bus.close()


def text(model, tokens):
    return b"".join(model.vocabulary.bytes_of(token.id) for token in tokens if token.id != EOS).decode()


async def test_200_generated_schemas_give_valid_replies_or_clear_refusals(mesh, model):
    accepted, counts = [], Counter()
    for seed in range(200):
        schema = generated_schema(seed)
        grammar = compiled(JsonSchema(schema, "schema", ordered=seed % 2))
        if "reason" in grammar:
            assert grammar["reason"] == "no text can match it"
            counts["refused"] += 1
        else:
            accepted.append((schema, grammar["loose"], job(grammar["lark"], seed=seed)))
    outputs = await mesh.generate([each for *_, each in accepted])
    for (schema, loose, _), (tokens, finish) in zip(accepted, outputs, strict=True):
        assert finish == "stop", text(model, tokens)
        if loose and program.check_value({"schema": json.dumps(schema), "value": text(model, tokens)}):
            counts["caught"] += 1
            continue
        validator = jsonschema.Draft202012Validator
        validator(schema, format_checker=validator.FORMAT_CHECKER).validate(json.loads(text(model, tokens)))
        counts["valid"] += 1
    print(counts)
    assert counts["valid"] >= 175


async def test_regexes_and_choices_match_whole_and_json_has_little_padding(mesh, model):
    options = ("a", "ab", "", "a/b|c\n", "é.")
    spaces = tuple((byte(c), 100.0) for c in " \n\t\r")
    schema = {"items": {"type": "null"}, "type": "array", "minItems": 2, "maxItems": 2}
    schema["x-guidance"] = {"whitespace_flexible": True}
    jobs = [job(lark(JsonSchema(schema, "p")), logit_bias=spaces)]
    jobs += [job(lark(Regex(r"^\d{2}/\w é+$", "p")), seed=n) for n in range(5)]
    jobs += [job(lark(OneOfTexts(options, "p")), seed=n, logit_bias=(), temperature=50) for n in range(60)]
    texts = [text(model, tokens) for tokens, _ in await mesh.generate(jobs)]
    assert JsonText().take(texts[0])[0] == "[null, null]" and len(texts[0]) < 128
    assert all(re.fullmatch(r"\d{2}/\w é+", each, re.ASCII) for each in texts[1:6])
    assert set(texts[6:]) == set(options)


async def test_any_stop_token_ends_a_whole_text_and_none_cuts_one_short(mesh, model):
    grammar, early = "start: /[xy]{5}/", byte("x")
    jobs = [job(grammar, stop_tokens=(0, EOS, early), logit_bias=((each, 100.0),)) for each in (0, early)]
    first, second, endless = await mesh.generate([*jobs, job(grammar, stop_tokens=())])
    assert [token.id for token in first[0]] == [byte("y")] * 5 + [0]
    assert [token.id for token in second[0]] == [byte("y")] * 5 + [early]
    assert (len(endless[0]), endless[1]) == (5, "stop")
    ((tokens, finish),) = await mesh.generate([job('start: "1" "x" "2"', stop_tokens=(EOS, early))])
    assert ([token.id for token in tokens], finish) == ([byte("1"), early], "length")


@pytest.mark.parametrize(
    ("grammar", "said", "reason"),
    [
        ("start: nothing", 0, "nothing"),
        ('start: "12" /[^\\s\\S]/', 2, "no token can continue"),
    ],
)
async def test_a_grammar_that_fails_ends_only_its_own_request(mesh, grammar, said, reason):
    epoch, seen = (await mesh.ready())["pipelines"][0]["epoch"], [[]]

    async def note(tokens):
        seen[:] = tokens

    neighbour = asyncio.create_task(mesh.generate([job("", max_tokens=50, stop_tokens=())]))
    with pytest.raises(GrammarError, match=reason) as caught:
        await mesh.generate([job(grammar, logit_bias=((EOS, -100.0),))], note)
    assert as_api_error(caught.value).status == 400
    assert len(seen[0]) == said
    assert len((await neighbour)[0][0]) == 50
    status = await mesh.until(lambda now: now["pipelines"][0]["steps"] and not now["running"])
    assert status["pipelines"][0]["epoch"] == epoch


async def test_a_grammar_past_its_limits_goes_on_aside_and_says_the_same(folder, monkeypatch, free_drafts):
    wide = {"type": "object", "properties": {f"f{n}": {"type": "null"} for n in range(500)}}
    grammar = lark(JsonSchema(wide | {"additionalProperties": False, "minProperties": 4}, "p"))
    jobs = [job(grammar, seed=1, logprobs=1), job(grammar, stop_tokens=()), job("", max_tokens=30)]
    outputs, lagged, catch_up, bus = [], [], GrammarCache.catch_up, await connect("memory")
    monkeypatch.setattr(GrammarCache, "catch_up", lambda *given: lagged.append(1) or catch_up(*given))
    for limits in (grammars.USUAL_LIMITS, LLParserLimits(max_items_in_row=100)):
        assert not lagged
        monkeypatch.setattr(grammars, "USUAL_LIMITS", limits)
        async with running_mesh(bus, folder, speculate="on") as mesh:
            outputs.append(await mesh.generate(jobs))
    await bus.close()
    assert lagged and outputs[0] == outputs[1]
    assert [finish for _, finish in outputs[0][:2]] == ["stop", "stop"]


def test_a_lexer_that_fills_up_is_replaced_and_spoils_no_later_reply(folder, monkeypatch):
    for name in ("USUAL_LIMITS", "PATIENT_LIMITS"):
        monkeypatch.setattr(grammars, name, LLParserLimits(max_lexer_states=150))
    known, grammar = GrammarCache(open_checkpoint(str(folder))), "start: /[ab]*a[ab]{20}c/"
    guide = known.start(grammar, [EOS], ()).result()
    for number in range(100):
        guide.advance(byte("ab"[(number * number).bit_count() % 2]))
    assert not guide.is_quick and known.start(grammar, [EOS], ()).result().is_quick


async def test_a_budget_cuts_at_the_same_token_with_guesses_and_after_a_replay(folder, model, free_drafts):
    grammar = with_budget(f'start: /[0-9]*/ ("!" | {CUT_NAME} "cut") /[0-9]{{4}}/', 9)
    whole = job(grammar, logit_bias=((byte("!"), -100.0),), logprobs=1)
    bus = await connect("memory")
    async with running_mesh(bus, folder, speculate="on") as mesh:
        ((tokens, _),) = await mesh.generate([whole])
        assert re.fullmatch(r"[0-9]{9}cut[0-9]{4}", text(model, tokens))
        ids = tuple(token.id for token in tokens)
        for guesses in (ids, ids[:9] * 2):
            assert (await mesh.generate([replace(whole, prediction=guesses)]))[0][0] == tokens
        for count in (8, 9, 10):
            assert (await mesh.generate([replace(whole, generated=ids[:count])]))[0][0] == tokens[count:]
    await bus.close()


async def test_streams_run_while_a_grammar_compiles_and_its_reply_is_unchanged(folder, monkeypatch):
    gate, compile_now = threading.Event(), GrammarCache._compile
    monkeypatch.setattr(GrammarCache, "_compile", lambda *given: gate.wait(60) and compile_now(*given))
    slow = replace(job("start: /[a-z]{20}/", logprobs=1, score_prompt=True), prompt=tuple(range(10, 42)))
    bus = await connect("memory")
    async with running_mesh(bus, folder) as mesh:
        held = asyncio.create_task(mesh.generate([slow]))
        await mesh.until(lambda now: now["pipelines"][0]["steps"] > 1)
        ((tokens, _),) = await mesh.generate([job("", max_tokens=40, stop_tokens=())])
        assert len(tokens) == 40 and not held.done()
        gate.set()
        assert await held == await mesh.generate([slow])
    await bus.close()


async def test_forced_text_is_drafted_and_wrong_guesses_change_nothing(folder, free_drafts):
    jobs = [job('start: (/[a-z]{3}/ "=0123456789; "){6}', seed=n, logprobs=2) for n in range(2)]
    outputs, bus = [], await connect("memory")
    for speculate in ("off", "on"):
        async with running_mesh(bus, folder, speculate=speculate) as mesh:
            outputs.append(await mesh.generate([replace(jobs[0], prediction=(byte("a"),) * 99), jobs[1]]))
            if speculate == "on":
                status = await mesh.until(lambda now: now["pipelines"][0]["steps"] and not now["running"])
                assert status["pipelines"][0]["accepted"] > 0
    await bus.close()
    assert outputs[0] == outputs[1]


def test_forced_text_is_offered_up_to_the_next_choice_and_other_guesses_are_trimmed(folder, model):
    guide = (
        GrammarCache(open_checkpoint(str(folder))).start('start: "the end: " /[0-9]+/', [EOS], ()).result()
    )
    forced = guide.forced(23, 0.1).tokens
    assert model.vocabulary.decode(forced) == "the end: " and len(forced) < 9
    guesses = (*forced, byte("1"), byte("x"), byte("2"))
    assert guide.trim(Draft(guesses, (0.5,) * len(guesses))).tokens == guesses[:-2]
    masks = guide.masks_after(guesses)
    assert masks == [guide.advance(token) or guide.mask for token in guesses[:-2]]


def test_the_keys_and_punctuation_of_json_are_offered_in_the_usual_layout(folder, model):
    properties = {"the name": {"const": "a b"}, "size": {"type": "integer"}}
    grammar = lark(JsonSchema({"type": "object", "properties": properties, "required": [*properties]}, "p"))
    guide = GrammarCache(open_checkpoint(str(folder))).start(grammar, [EOS], ()).result()
    assert model.vocabulary.decode(guide.forced(40, 0).tokens).startswith('{"the name": "a b", "size":')


def test_only_real_dates_and_times_are_allowed(folder):
    grammar = lark(JsonSchema({"type": "string", "format": "date-time"}, "p"))
    guide = GrammarCache(open_checkpoint(str(folder))).start(grammar, [EOS], ()).result()

    def allows(stamp):
        return len(guide.masks_after([*map(byte, f'"{stamp}"')])) == len(stamp) + 2

    for year, month, day in product([0, 1, 1900, 1996, 2000, 2023], range(14), [0, 1, 28, 29, 30, 31, 32]):
        real = year > 0 and 1 <= month <= 12 and 1 <= day <= monthrange(year, month)[1]
        assert allows(f"{year:04}-{month:02}-{day:02}T23:59:59.5+01:00") == real
    assert not allows("2020-01-01T10:00:60Z")


def test_a_grammar_reads_sentencepiece_tokens_as_the_gateway_does(tmp_path):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁a", "▁", "é", "<s", "b"]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [], byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    folder = tiny_checkpoint(tmp_path, num_hidden_layers=1, tokenizer=False, vocab_size=288)  # padded
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    grammars = GrammarCache(open_checkpoint(str(folder)))

    def allowed(grammar):
        mask = int.from_bytes(grammars.start(f"start: {grammar}", [EOS], ()).result().mask, "little")
        return {pieces[token] for token in range(288) if mask >> token & 1}

    assert allowed('" ab"') == {"<0x20>", "▁", "▁a"}
    assert allowed('"é"') == {"<0xC3>", "é"}
    assert allowed('"<s>"') == {"<0x3C>", "<s"}
    assert allowed("<[1]>?") == {"<s>", "</s>"}
    assert "<s>" not in allowed("/(.|\\n)+/")


def chained(length):
    links = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}, {"minimum": 0}]} for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{length}": {}}}


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {"type": "null"}


@pytest.mark.parametrize(
    ("constraint", "reason"),
    [
        (JsonSchema({"type": "text"}, "p"), "#/type is 'text'"),
        (JsonSchema({"items": {"pattern": "(a"}}, "p"), "#/items/pattern .* unclosed group"),
        (JsonSchema({"type": "null", "not": {"type": "null"}}, "p"), "no text can match"),
        (JsonSchema({"items": {"$ref": "other.json"}}, "p"), "Nothing is fetched"),
        (JsonSchema({"$ref": "#/$defs/lost"}, "p"), "lost"),
        (JsonSchema({"$ref": "#"}, "p"), "no text can match"),
        (JsonSchema({"minimum": float("nan")}, "p"), "not finite"),
        (JsonSchema(nested(100), "p"), "100 levels"),
        (JsonSchema({"const": "x" * 2**20}, "p"), "the limit is 1048576"),
        (JsonSchema(chained(15_000), "p"), "too complex"),
        (Regex("(a", "p"), "unclosed group"),
        (Regex("a\\", "p"), "backslash"),
        (OneOfTexts((), "p"), "0 choices"),
        (OneOfTexts(("\ud800",), "p"), "surrogate"),
    ],
)
async def test_a_constraint_that_cannot_be_enforced_is_refused_with_the_reason(model, constraint, reason):
    with pytest.raises(ApiError, match=reason) as caught:
        await check(model, constraint)
    assert (caught.value.status, caught.value.param) == (400, "p")


async def test_large_schemas_are_within_the_limits(model):
    fields = {f"field {n}": {"type": "string", "description": "words " * 20} for n in range(2000)}
    wide = {"type": "object", "properties": fields, "required": list(fields)}
    enum = {"enum": [f"value {n}" for n in range(5000)]}
    await check(model, JsonSchema({"anyOf": [wide, enum, nested(90)]}, "p"))
    await check(model, OneOfTexts(tuple(f"label {n}" for n in range(10_000)), "p"))
