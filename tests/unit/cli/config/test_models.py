"""Several models for `baton serve`, and the file that gives each its settings."""

import os
import re

import pytest

from baton.backends.footprint import activation_bytes, page_bytes, slot_bytes
from baton.cli.config.flags import UsageError
from baton.cli.config.settings import GatewaySettings, to_environment
from baton.cli.main import parse
from baton.cli.serve import memory_shares
from baton.cli.serve.layout import decide_defaults, lay_out
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.errors import SetupError
from baton.sampler.drafting import choice
from baton.sampler.drafting.draft_slots import STATE_SLOTS
from baton.text.toml_file import read_toml
from tests.support.drafts import LARGE, tiny_auto
from tests.support.servers import ROOT
from tests.support.tiny import edit_json, tiny_checkpoint

TWO = """
port = 9000
quant = "int8"
threads = 3
max-context = 500

[[models]]
model = "org/large"
quant = "int4"
aliases = ["gpt-*"]

[[models]]
model = "org/small"
threads = 1
kv_memory = "1MiB"
"""
TABLE = '[[models]]\nmodel = "a"\n'


@pytest.fixture(autouse=True)
def afresh(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("BATON_") and name != "BATON_CACHE"]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [str(tiny_checkpoint(folder / f"m{n}", num_hidden_layers=n)) for n in (4, 2)]


def read(*argv, text=None):
    if text is not None:
        with open("b.toml", "w") as file:
            file.write(text)
        argv = (*argv, "--config", "b.toml")
    return parse(["serve", *argv])[1]


def column(settings, *names):
    return [tuple(getattr(each, name) for name in names) for each in settings.models]


def test_a_table_beats_the_top_level():
    assert column(read(text=TWO), "model", "quant", "threads", "max_context", "kv_memory", "alias") == [
        ("org/large", "int4", 3, 500, None, ["gpt-*"]),
        ("org/small", "int8", 1, 500, 2**20, []),
    ]


def test_a_variable_beats_the_file_and_a_flag_beats_both(monkeypatch, tmp_path):
    (tmp_path / "v.toml").write_text(TWO)
    for name, value in {"CONFIG": "v.toml", "QUANT": "none", "THREADS": "5", "PORT": ""}.items():
        monkeypatch.setenv(f"BATON_{name}", value)
    assert column(read("--threads", "7"), "quant", "threads", "port") == [("none", 7, 9000)] * 2


@pytest.mark.parametrize("how", ["words", "flags", "commas", "array"])
def test_models_named_elsewhere_replace_the_files_list_and_keep_their_tables(how, monkeypatch):
    argv = {"words": ["org/small", "new"], "flags": ["--model", "org/small", "--model", "new"]}.get(how, [])
    monkeypatch.setenv(
        "BATON_MODEL", {"commas": "org/small, new", "array": '["org/small", "new"]'}.get(how, "x")
    )
    assert column(read(*argv, text=TWO), "model", "threads") == [("org/small", 1), ("new", 3)]


def test_an_alias_or_a_draft_outside_a_table_is_the_first_models(monkeypatch):
    monkeypatch.setenv("BATON_ALIAS", "big")
    text = f'{TABLE}[[models]]\nmodel = "b"\n[[models]]\nmodel = "c"\nalias = "own"'
    assert column(read("--draft", "b", text=text), "alias", "draft") == [
        (["big"], "b"),
        ([], "auto"),
        (["own"], "auto"),
    ]


def test_drafts_are_turned_off_for_every_model_that_names_none(monkeypatch):
    text = f'{TABLE}[[models]]\nmodel = "b"\n'
    assert column(read("--draft", "off", text=text), "draft") == [("off",)] * 2
    text = f'draft = "off"\n{text}[[models]]\nmodel = "c"\ndraft = "auto"'
    assert column(read(text=text), "draft") == [("off",), ("off",), ("auto",)]


def test_an_mmproj_is_one_models_and_a_limit_on_image_tokens_every_models(tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    for name in ("etc/own.gguf", "first.gguf"):
        (tmp_path / name).touch()
    (tmp_path / "etc/b.toml").write_text(
        f'fetch_images = "A.example, *.b.example:8080"\n{TABLE}[[models]]\nmodel = "b"\n'
        '[[models]]\nmodel = "c"\nmmproj = "own.gguf"'
    )
    monkeypatch.setenv("BATON_MMPROJ", "first.gguf")
    settings = read("--config", "etc/b.toml", "--max-image-tokens", "64")
    assert [(str(each.mmproj), each.max_image_tokens) for each in settings.models] == [
        ("first.gguf", 64),
        ("None", 64),
        ("etc/own.gguf", 64),
    ]
    assert settings.fetch_images == ["a.example", "*.b.example:8080"]


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "etc/own").mkdir(parents=True)
    for name in ("t.jinja", "keys.toml"):
        (tmp_path / "etc" / name).touch()
    (tmp_path / "etc/b.toml").write_text(
        'keys_file = "keys.toml"\n[[models]]\nmodel = "own"\nchat_template = "t.jinja"\n'
        '[[models]]\nmodel = "org/hub"\ndraft = "./own"'
    )
    first, second = read("--config", "etc/b.toml").models
    assert (first.model, first.alias) == ("etc/own", ["own"])
    assert (str(first.chat_template), str(first.keys_file)) == ("etc/t.jinja", "etc/keys.toml")
    assert (second.model, second.alias, second.draft) == ("org/hub", [], "etc/own")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", "b.toml: `prot` is not a setting. Did you mean `port`?"),
        (TABLE + "kvmemory = 1", "table 1: `kvmemory` is not a setting. Did you mean `kv_memory`?"),
        ('[[models]]\nname = "a"', "Did you mean `model`?"),
        (TABLE + "port = 1", "b.toml, [[models]] table 1: `port` is for the whole server. Move it above"),
        (
            TABLE + '[[models]]\nmodel = "b"\nquant = "int3"',
            "table 2: `quant` = 'int3': input should be 'none'",
        ),
        ("stages = 0\n" + TABLE, "b.toml: `stages` = 0: input should be greater than or equal to 1"),
        ('fetch_images = "https://a.example/x"', "'https://a.example/x' is not a host such as example.com"),
        ("threads = true", "`threads` cannot be true or false"),
        ("speculate = false", '`speculate` is "on" or "off"'),
        ('chat_template = "absent"', "`chat_template` = 'absent': path does not point to a file"),
        ('model = "C:\\new"', "A backslash needs single quotes"),
        ("kv_memory = 1\nkv-memory = 2", "given twice"),
        ("# nothing", "b.toml holds no settings"),
        ("```toml\nport = 1\n```", "line 1, column 1. Remove the Markdown fence"),
        ("api_key = []", "names no key"),
        ("[[models]]\nstages = 2", "table 1 names no model"),
        ('[models]\nmodel = "a"', "`models` must be a list of tables"),
        ('[[model]]\nmodel = "a"', "Each model needs a line [[models]]"),
        ('model = "b"\n' + TABLE, "both `model` and [[models]]"),
        ("[server]\nport = 1", "the only tables are [[models]]"),
        (TABLE + TABLE.replace('"a"', '"A"'), "table 2: the model A is named twice"),
        (TABLE + '[[models]]\nmodel = "b"\nalias = "a"', "table 2: the alias 'a' of b already means a"),
        ("\nquant = int8", "b.toml is not valid TOML at line 2, column 9. Text needs quotes"),
        ("quant = \u201cint8\u201d", "line 1, column 9. Use straight quotes"),
        ("port = 1\nport = 2\n", "given twice"),
        ("alias = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_in_the_file_is_named(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(text=text)


@pytest.mark.parametrize(
    "text",
    [
        'api_key = "s3cret here"',
        "api_key = s3cret",
        'apikey = "s3cret"',
        "sk-s3cret = 1",
        'bus = ["redis://:s3cret@host"]',
        '[port]\napi_key = "s3cret"',
        TABLE + 'api_key = "s3cret"',
    ],
)
def test_an_error_does_not_repeat_a_secret(text):
    with pytest.raises(UsageError) as error:
        read(text=text)
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_file_reads_the_same_from_any_editor(tmp_path, encoding, ending):
    path = tmp_path / "any.toml"
    path.write_bytes(ending.join(["# café", 'a = "#" # \u201c', "b = 2"]).encode(encoding))
    assert read_toml(path) == {"a": "#", "b": 2}


def test_a_value_in_another_encoding_is_refused_by_line(tmp_path):
    (tmp_path / "any.toml").write_bytes('\na = "#café"'.encode("cp1252"))
    with pytest.raises(SetupError, match="line 2 is not UTF-8"):
        read_toml(tmp_path / "any.toml")


def test_the_manuals_example_loads():
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/run/configuration.md").read_text(), re.S)[1]
    assert column(read(text=text), "quant", "alias") == [("int8", ["large", "claude-*"]), ("none", ["small"])]


def test_one_folder_in_two_spellings_is_one_model(pair):
    with pytest.raises(UsageError, match="named twice"):
        read(pair[0], pair[0] + "/.")


def test_a_setting_that_does_not_suit_its_model_names_the_table(pair):
    with pytest.raises(UsageError, match=r"table 2: --stages is 3, but .* only 2 layers"):
        decide_defaults(read("--port", "0", text=f"stages = 3\nmodels = {pair}"))


def test_each_model_has_its_own_pipelines_and_the_gateway_knows_them_all(pair, monkeypatch):
    text = f"[[models]]\nmodel = '{pair[0]}'\nreplicas = 2\n"
    text += f"[[models]]\nmodel = '{pair[1]}'\nstages = 2\nquant = 'int8'\nalias = 'small'\nmax_context = 99"
    layout = lay_out(decide_defaults(read("--port", "0", text=text)))
    stages = [part for name, part in layout.workers.items() if name.startswith("stage")]
    assert [(part.pipeline, part.model, part.quant) for part in stages] == [
        ("main-0", pair[0], "none"),
        ("main-1", pair[0], "none"),
        *[("main-2", pair[1], "int8")] * 2,
    ]
    for name, value in to_environment(layout.gateway).items():
        monkeypatch.setenv(name, value)
    [other] = GatewaySettings().other_model
    assert (other.model, other.alias, other.max_context, other.quant) == (pair[1], ["small"], 99, "int8")


def test_a_revision_belongs_to_one_model():
    text = TWO + 'revision = "v2"\n'
    assert [each.revision for each in read(text=text).models] == [None, "v2"]
    assert [each.revision for each in read("--revision", "v1", text=text).models] == ["v1", "v2"]


def sizes(model):
    """The bytes that its stages hold, and its sampler."""
    weights = open_checkpoint(model).spec.weight_bytes()
    return sum(weights.layers) + weights.embedding, weights.head


@pytest.mark.parametrize(
    ("second", "spare"),
    [("", 3000), ("stages = 2", 3000), ("replicas = 2", 2000), ("kv_memory = 5000", 1000)],
)
def test_what_the_weights_leave_free_is_shared_evenly(pair, second, spare, monkeypatch):
    weights = sum(sizes(pair[0])) + sum(sizes(pair[1])) * (2 if "replicas" in second else 1)
    processes = 4 + {"stages = 2": 1, "replicas = 2": 2}.get(second, 0)
    monkeypatch.setattr(memory_shares, "activation_bytes", lambda *_, **__: 200)
    monkeypatch.setitem(memory_shares.PROCESS_BYTES, "native", 500)
    monkeypatch.setattr(memory_shares, "free_memory", lambda device: weights + 700 * processes + 6000)
    text = f"[[models]]\nmodel = '{pair[0]}'\n[[models]]\nmodel = '{pair[1]}'\n{second}"
    workers = lay_out(decide_defaults(read("--port", "0", text=text))).workers
    first, *others = [part for name, part in workers.items() if name.startswith("stage")]
    assert first.memory == sizes(pair[0])[0] + spare
    limits = [part.memory for part in others if part.pipeline == "main-1"]
    if "kv_memory" in second:
        assert limits == [None]
    else:
        assert sum(limits) == sizes(pair[1])[0] + spare


def test_replicas_on_one_gpu_leave_room_for_the_activations_of_a_long_context(tmp_path, monkeypatch):
    model, free = str(tiny_checkpoint(tmp_path, max_position_embeddings=2**20)), 8 << 30
    monkeypatch.setattr(memory_shares, "free_memory", lambda device: free)
    workers = lay_out(
        decide_defaults(read(model, "--port", "0", "--replicas", "2", "--device", "cuda"))
    ).workers
    spec, limit = open_checkpoint(model).spec, workers["stage 0 of replica 0"].memory
    context = limit // (sum(page_bytes(spec))) * 16
    assert context > 10_000
    assert 2 * (limit + activation_bytes(spec, 512, context, torch=True, gpu=True)) < free


def test_replicas_whose_experts_do_not_fit_get_room_for_those_that_a_row_reads(tmp_path, monkeypatch):
    model = str(tiny_checkpoint(tmp_path, family="mixtral"))
    weights = open_checkpoint(model).spec.weight_bytes()
    read_by_a_row = sum(weights.active) + weights.embedding
    monkeypatch.setattr(memory_shares, "activation_bytes", lambda *_, **__: 0)
    monkeypatch.setattr(memory_shares, "PROCESS_BYTES", {"native": 0, "torch": 0})
    monkeypatch.setattr(memory_shares, "free_memory", lambda device: 2 * (read_by_a_row + weights.head + 99))
    flags = model, "--port", "0", "--replicas", "2", "--backend"
    workers = lay_out(decide_defaults(read(*flags, "native"))).workers
    assert workers["stage 0 of replica 1"].memory == read_by_a_row + 99 < sum(weights.layers)
    with pytest.raises(SetupError, match="2 pipelines"):
        lay_out(decide_defaults(read(*flags, "torch")))


def test_replicas_leave_room_for_the_state_slots_of_their_draft_models(tmp_path, monkeypatch):
    model, draft = (str(tiny_checkpoint(tmp_path / family, family)) for family in ("llama", "lfm2"))
    monkeypatch.setattr(memory_shares, "free_memory", lambda device: 8 << 30)
    monkeypatch.setattr(memory_shares, "activation_bytes", lambda *_, **__: 0)

    def limit(*flags):
        workers = lay_out(decide_defaults(read(model, "--port", "0", "--replicas", "2", *flags))).workers
        return workers["stage 0 of replica 0"].memory

    spec = open_checkpoint(draft).spec
    slots = limit() - limit("--draft", draft) - spec.weight_bytes("int8").total
    assert slots == STATE_SLOTS * sum(slot_bytes(spec)) > 0


def test_replicas_give_up_the_draft_models_that_would_cost_them_context(tmp_path, monkeypatch):
    model, seen = str(tiny_checkpoint(tmp_path / "model", **LARGE)), []
    monkeypatch.setattr(memory_shares, "activation_bytes", lambda *_, **__: 0)
    monkeypatch.setattr(choice, "activation_bytes", lambda *_, **__: 0)
    monkeypatch.setattr(memory_shares, "PROCESS_BYTES", {"native": 0, "torch": 0})
    spec = open_checkpoint(model).spec
    own = spec.weight_bytes().total + spec.context // 16 * sum(page_bytes(spec))
    cache = choice.MOST_AUTO_PAGES * sum(page_bytes(spec))
    for drafts in range(3):
        free = 2 * own + drafts * (cache + spec.weight_bytes("int4").total) + 1000
        monkeypatch.setattr(memory_shares, "free_memory", lambda device, free=free: free)
        with tiny_auto(tmp_path / "hub"):
            workers = lay_out(decide_defaults(read(model, "--port", "0", "--replicas", "2"))).workers.values()
        seen.append(sum(each.role == "sampler" and each.draft == "auto" for each in workers))
        limits = [each.memory + spec.weight_bytes().head for each in workers if each.role == "stage"]
        assert min(limits) >= own and sum(limits) + seen[-1] * cache <= free
    assert seen == [0, 1, 2]


def test_replicas_get_room_for_the_plain_matrices_of_an_fp8_checkpoint(tmp_path, monkeypatch):
    stages, head = sizes(model := str(tiny_checkpoint(tmp_path)))
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "fp8"})
    monkeypatch.setattr(memory_shares, "activation_bytes", lambda *_, **__: 0)
    monkeypatch.setattr(memory_shares, "PROCESS_BYTES", {"native": 0, "torch": 0})
    monkeypatch.setattr(memory_shares, "free_memory", lambda device: 2 * (stages + head) - 1000)
    with pytest.raises(SetupError, match="2 pipelines"):
        lay_out(decide_defaults(read(model, "--port", "0", "--replicas", "2")))


def test_models_that_do_not_fit_together_are_refused(pair, monkeypatch):
    monkeypatch.setattr(memory_shares, "free_memory", lambda device: 10**9)
    with pytest.raises(SetupError, match=r"need 1,7\d\d MB on cpu .* 1,000 MB is free"):
        lay_out(decide_defaults(read(*pair, "--port", "0", "--kv-memory", "600MB")))
