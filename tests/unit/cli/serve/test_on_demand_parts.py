"""Which models `baton serve` loads on demand, what it sets aside for each, and when it gives one up."""

import asyncio
import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from baton.batcher.cache.pools import PagePools
from baton.batcher.cache.tiles import TowerLimits
from baton.cli.config.flags import UsageError
from baton.cli.config.settings import GatewaySettings, to_environment
from baton.cli.main import parse
from baton.cli.serve import memory_shares
from baton.cli.serve.layout import decide_defaults, lay_out
from baton.cli.serve.on_demand import pipelines, sizing
from baton.gateway.run.on_demand import OnDemandModels
from baton.library.describe import describe_model
from baton.library.removal import remove_model
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from baton.protocol.leases import Cgroup
from baton.sampler.drafting import choice
from tests.support import forming
from tests.support.adapters import factors, stored_tensors, write_adapter
from tests.support.hardware import hardware
from tests.support.hub import published, small_hub, use_hub
from tests.support.stores import hub_model, use_stores
from tests.support.tiny import tiny_checkpoint, tiny_vision_checkpoint

CONTEXT = 40_000
TABLES = '[[models]]\nmodel = "o/a"\nquant = "int8"\n[[models]]\nmodel = "o/b"\non_demand = true\n'


@pytest.fixture(autouse=True)
def afresh(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    use_stores(monkeypatch, tmp_path)


def read(*flags, text=None):
    if text:
        with open("baton.toml", "w") as file:
            file.write(text)
    return parse(["serve", "--port", "0", *["--config=baton.toml"] * bool(text), *map(str, flags)])[1]


@pytest.mark.parametrize(
    ("flags", "text", "at_start", "later"),
    [
        ("--on-demand", None, "", "*"),
        ("o/c --on-demand", None, "o/c", "*"),
        ("", TABLES, "o/a", "o/b"),
        ("", f"on_demand = true\n{TABLES}", "o/a", "* o/b"),
        ("o/c --on-demand", TABLES, "o/c", "* o/a o/b"),
        ("o/b", TABLES, "o/b", ""),
    ],
)
def test_which_models_are_loaded_at_start_and_which_on_demand(flags, text, at_start, later):
    settings = read(*flags.split(), text=text)
    assert [each.model for each in settings.models] == at_start.split()
    assert [each.model for each in settings.on_demand_models] == later.split()
    assert {each.quant for each in settings.on_demand_models if each.model != "o/a"} <= {"none"}


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        ("--on-demand --alias big", None, "--alias is for the first model that is loaded at start"),
        ("", '[[models]]\nmodel = "a"\non_demand = "yes"', "`on_demand` is true or false"),
        ("", '[[models]]\nmodel = "a"\non_demand_memory = "1GB"', "is for the whole server"),
    ],
)
def test_a_setting_that_could_do_nothing_is_refused(flags, text, message):
    with pytest.raises(UsageError, match=message):
        read(*flags.split(), text=text)


def test_a_gateway_with_no_model_named_is_given_none(monkeypatch):
    gateway = lay_out(decide_defaults(read("--on-demand", "--keep-alive", 7))).gateway
    assert gateway.response_store == "disk"  # the private Redis would lose it all at the stop
    for name, value in to_environment(gateway).items():
        monkeypatch.setenv(name, value)
    for options in (gateway, GatewaySettings()):
        assert not options.models and options.announced("o/a").keep_alive == 7


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Its weights' bytes, and those of a cache for so many tokens."""
    monkeypatch.setattr(memory_shares, "activation_bytes", lambda *_, **__: 0)
    monkeypatch.setitem(memory_shares.PROCESS_BYTES, "native", 0)
    folder = tiny_checkpoint(tmp_path / "files", max_position_embeddings=CONTEXT)
    hub_model(tmp_path / "hub", "o/a", folder)
    checkpoint = open_checkpoint(folder)
    page = PagePools(checkpoint.spec, CONTEXT).size(1)
    return checkpoint.weight_bytes().total, lambda tokens: tokens // 16 * page + 1


def claim_of(room, *flags):
    settings = decide_defaults(read("--on-demand", "--on-demand-memory", room, *flags))
    claim, services = sizing.ModelSizer(settings, {}).size("o/a")
    return claim, *services.values()


def size(room, *flags):
    claim, *services = claim_of(room, *flags)
    return claim.bytes, *services


@pytest.mark.parametrize(
    ("contexts", "flags", "context", "cached"),
    [
        (100, (), None, 4 * CONTEXT),
        (33, (), None, 2 * CONTEXT),
        (4.1, (), None, CONTEXT),
        (2, (), 16384, 16384),
        (2, ("--max-context", CONTEXT), CONTEXT, CONTEXT),
        (0.15, (), 2048, 2048),
    ],
)
def test_a_cache_leaves_room_for_other_models(model, contexts, flags, context, cached):
    weights, cache = model
    claim, batcher, stage, _ = size(int(contexts * cache(CONTEXT)), *flags)
    assert (batcher.max_context, stage.model, stage.packed_cache) == (context, "local://o/a", "all")
    assert batcher.kv_memory == pytest.approx(cache(cached), abs=4)
    assert claim == weights + batcher.kv_memory


def test_images_get_what_the_text_leaves_of_the_room(model, tmp_path):
    folder = tiny_vision_checkpoint(tmp_path / "seeing", "smolvlm")
    hub_model(tmp_path / "hub", "o/a", folder, commit="d" * 40)
    checkpoint, flags = open_checkpoint(folder), ("--kv-memory", 10**6)
    text = checkpoint.weight_bytes().total + 10**6
    images = checkpoint.tower.weight_bytes() + TowerLimits(checkpoint.tower.spec, CONTEXT).room
    least = size(text, *flags)[2].memory
    for spare, granted in ((10**10, images), (1000, 1000), (0, 0)):
        claim, _, stage, _ = claim_of(text + spare, *flags)
        assert (claim.bytes, claim.images, stage.memory) == (text, granted, least + granted)


def test_a_request_never_downloads_the_base_of_an_adapters_folder(tmp_path, monkeypatch, empty_cache):
    base, module = tiny_checkpoint(tmp_path / "base"), "model.layers.0.self_attn.q_proj"
    tensors, _ = factors(module, stored_tensors(base)[f"{module}.weight"].shape)
    adapter = str(write_adapter(tmp_path / "adapter", "o/base", tensors, target_modules=["q_proj"]))
    shutil.copy(base / "tokenizer.json", adapter)  # as training saves it, so the base's is never fetched
    with small_hub() as hub:
        use_hub(monkeypatch, hub, tmp_path / "hub")
        hub.files = published(base)
        settings = decide_defaults(read(text=f'[[models]]\nmodel = "{adapter}"\non_demand = true'))
        sizer, models = sizing.ModelSizer(settings, {}), OnDemandModels(lay_out(settings).gateway)
        hub.requests.clear()
        assert sizer.size(adapter)  # the start has fetched its base
        assert models.open(adapter, None).name == adapter
        assert describe_model(adapter).refusal is None
        remove_model("o/base")
        for load in (sizer.size, partial(models.open, wanted=None)):
            with pytest.raises(ModelError, match="baton pull o/base"):
                load(adapter)
        assert hub.requests == []


def test_a_model_that_could_never_fit_is_refused_with_both_sizes(model):
    weights, cache = model
    assert size(weights + cache(2048))[0] == weights + cache(2048)
    with pytest.raises(SetupError, match=r"it needs \d+ MB, and --on-demand-memory is \d+ MB"):
        size(weights + cache(2048) - 1)


def test_a_draft_that_nobody_asked_for_is_kept_only_with_memory_to_spare(model, monkeypatch):
    monkeypatch.setattr(choice, "SMALLEST_TARGET", 0)
    monkeypatch.setattr(choice, "LEAST_SPEEDUP", 0)
    plain, drafting = (size(10**10, "--max-context", 64, "--draft", each)[0] for each in ("off", "auto"))
    assert plain < drafting
    for room, claim, draft in ((2 * drafting, drafting, "auto"), (2 * drafting - 2, plain, "off")):
        size_, *_, sampler = size(room, "--max-context", 64)
        assert (size_, sampler.draft) == (claim, draft)


def test_experts_that_do_not_fit_get_the_whole_room(model, tmp_path):
    folder = tiny_checkpoint(tmp_path / "experts", "qwen3_moe")
    hub_model(tmp_path / "hub", "o/a", folder, commit="d" * 40)
    weights = open_checkpoint(folder).weight_bytes()
    claim, batcher, stage, _ = size(weights.total - 1)
    assert (claim, batcher.kv_memory, stage.memory) == (weights.total - 1, None, claim - weights.head)


def test_in_a_cgroup_a_large_model_beside_small_ones_gets_what_was_set_aside(model, monkeypatch):
    weights, cache = model
    inside = hardware(memory=10**12, cgroups=(Cgroup(id=1, limit=2 * (weights + cache(CONTEXT))),))
    monkeypatch.setattr(sizing, "worker_hardware", lambda device: inside)
    _, batcher, stage, _ = size(inside.cgroups[0].limit, "--max-context", CONTEXT)
    stages = [inside.model_copy(update={"limit": limit}) for limit in (stage.memory, 1000, 1000)]
    checkpoint = open_checkpoint("o/a")
    monkeypatch.setattr(forming.formation, "activation_bytes", lambda *_, **__: 0)
    placement = forming.form(
        checkpoint.spec, checkpoint.weight_bytes(), stages, inside, kv_memory=batcher.kv_memory
    )
    assert (placement.context, len(placement.stages)) == (CONTEXT, 1)


def test_a_model_named_at_start_leaves_half_of_what_is_free(model, monkeypatch):
    weights, cache = model
    free = weights + 2 * cache(32768)
    monkeypatch.setattr(memory_shares, "free_memory", lambda device: free)
    settings = decide_defaults(read("o/a", "--on-demand"))
    layout = lay_out(settings)
    assert layout.workers["the batcher"].max_context == 32768
    assert sizing.ModelSizer(settings, layout.claimed).size("o/a")[0].room == int(0.9 * cache(32768))


async def test_a_model_is_given_up_when_its_batcher_refuses_or_a_service_keeps_ending(model):
    async def launch(name, settings, ready):
        return SimpleNamespace(task=asyncio.Future(), endings=[])

    services = {n: each.model_copy(update={"pipeline": "main"}) for n, each in enumerate(size(10**9)[1:])}
    await (running := pipelines.ModelServices(services)).start(launch)
    whole = forming.roster_of([hardware()], hardware())
    refusing = replace(whole, batchers=(whole.batchers[0].model_copy(update={"reason": "too little"}),))
    lacking = replace(refusing, workers=whole.workers[:1])
    assert [running.fault(lacking, now) for now in (1, 1000)] == [None, None]
    assert [running.fault(refusing, now) for now in (1001, 1004, 1006)] == [None, None, "too little"]

    running.running[1].endings += ["it was killed."] * (pipelines.MOST_RESTARTS - 1)
    ready = replace(whole, batchers=(whole.batchers[0].model_copy(update={"state": "ready"}),))
    for roster in (lacking, ready):
        assert running.fault(roster, 1010) is None
    running.running[1].endings += ["it was killed."] * (pipelines.MOST_RESTARTS - 1)
    assert running.fault(lacking, 1011) is None
    running.running[1].endings.append("it crashed.")
    assert running.fault(lacking, 1012) == "it has failed 5 times in a row, and the last time it crashed."
