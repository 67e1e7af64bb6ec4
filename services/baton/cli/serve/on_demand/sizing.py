"""The settings with which a model is loaded on demand, and the memory that is set aside for it.

Neither depends on which other models are loaded, so a model comes back with the context that it had.
"""

from collections.abc import Mapping
from dataclasses import replace

from baton.cli.config.settings import ServeSettings, ServiceSettings
from baton.cli.serve.layout import decide_for_model, pipelines_of, workers_of
from baton.cli.serve.memory_shares import PipelineDevices, free_in_pool, free_memory, pool_of
from baton.cli.serve.on_demand.residency import MemoryClaim
from baton.gateway.options import ANY_MODEL
from baton.host.hardware import worker_hardware
from baton.model.checkpoint.model_name import LOCAL, usual_name
from baton.protocol.errors import SetupError
from baton.protocol.keys import new_id
from baton.sampler.options import DRAFT_WORDS
from baton.worker.reopening import offline_name

FREE_SHARE = 0.9  # of the free memory; the rest is for the gateway, the batchers and Redis
# Of the room: the most that one model's context takes, that a cache of several contexts takes, and that a
# model takes with a draft model which nobody asked for.
CONTEXT_SHARE, CACHE_SHARE, DRAFTING_SHARE = 1 / 4, 1 / 16, 1 / 2

UNEVENNESS = 1.25  # a stage may hold this much of an even share, since layers are whole


class ModelSizer:
    def __init__(self, settings: ServeSettings, claimed: Mapping[str, int]) -> None:
        """`claimed` is what the models named at start may take, by pool of devices."""
        self._settings = {usual_name(each.model): each for each in settings.on_demand_models}
        self._bound, self._claimed = settings.on_demand_memory, claimed
        self._rooms = {pool: self._measure(pool) for pool in set(map(pool_of, self._settings.values()))}

    def free(self) -> dict[str, int]:
        """Bytes, for the pools that can say so at once."""
        return {"cpu": free_memory("cpu")}

    def size(self, model: str) -> tuple[MemoryClaim, dict[str, ServiceSettings]]:
        """Blocks on the model's files. Its services are by the names that messages give them."""
        settings = self._settings_of(model)
        often = {} if "packed_cache" in settings.model_fields_set else {"packed_cache": "all"}
        settings = settings.model_copy(update=decide_for_model(settings) | often)
        pool = pool_of(settings)
        if pool == "cpu":  # another program may have ended since the start
            self._rooms[pool] = max(self._rooms[pool], self._measure(pool))
        room, pipelines = self._rooms[pool], pipelines_of(settings, is_named=True)
        pipeline = next(iter(pipelines.values()))
        settings, size = _fit(pipeline, room // len(pipelines))
        if (size := size * len(pipelines)) > room:
            limit = "--on-demand-memory is" if self._bound else "the memory that is free for such models is"
            advice = "a smaller model or --quant" + ", or raise that limit" * bool(self._bound)
            raise SetupError(
                f"it needs {size / 1e6:,.0f} MB, and {limit} {room / 1e6:,.0f} MB. Use {advice}."
            )
        # Images get what is left of the room, so they never keep a model from loading.
        wanted = 0 if settings.memory else pipeline.image_bytes(settings.max_context)
        images = min(wanted, (room - size) // len(pipelines))
        pipelines = {of: replace(each, settings=settings) for of, each in pipelines.items()}
        limits = [_limits(pipeline, settings, images if wanted else None)] * len(pipelines)
        services = workers_of(pipelines, limits, f"{settings.pipeline[:50]}-{new_id()[:6]}")
        return MemoryClaim(pool, size, room, images * len(pipelines)), services

    def _measure(self, pool: str) -> int:
        if self._bound:
            return self._bound
        devices = set(pool.split(","))
        claimed = sum(size for other, size in self._claimed.items() if devices & set(other.split(",")))
        return max(0, int(FREE_SHARE * (free_in_pool(pool) - claimed)))

    def _settings_of(self, model: str) -> ServeSettings:
        """They open a path only if the operator has named it, and download nothing."""
        if model != ANY_MODEL and (tabled := self._settings.get(model)):
            draft = tabled.draft if tabled.draft in DRAFT_WORDS else offline_name(tabled.draft)
            return tabled.model_copy(update={"model": offline_name(model), "draft": draft})
        if ANY_MODEL not in self._settings:
            raise SetupError("`baton serve` was started without --on-demand, and has no table for it.")
        return self._settings[ANY_MODEL].model_copy(update={"model": LOCAL + model})


def _limits(pipeline: PipelineDevices, fitted: ServeSettings, images: int | None) -> list[int | None]:
    """By stage. With none, a batcher checks what is free, but in a cgroup takes only an even share of it.

    A first stage with a tower always has one, with `images` bytes more, which need not be free at its start.
    """
    stages = len(pipeline.devices)
    is_contained = bool(worker_hardware("cpu").cgroups) and pool_of(fitted) == "cpu"
    if fitted.memory or not (is_contained or images is not None):
        return [fitted.memory] * stages
    cache = 0 if pipeline.settings.kv_memory else (fitted.kv_memory or 0) // stages
    owns = [pipeline.claim(rank, paged=False)[0] + cache for rank in range(stages)]
    first, *others = (own if stages == 1 else int(UNEVENNESS * own) for own in owns)
    return [first + (images or 0), *(own if is_contained else None for own in others)]


def _fit(pipeline: PipelineDevices, room: int) -> tuple[ServeSettings, int]:
    """Its settings, and their bytes. Those are more than `room` where nothing makes it fit."""
    optional = pipeline.draft.bytes if pipeline.draft and pipeline.draft.optional else 0
    claims = pipeline.claims() - optional
    settings, cache = pipeline.bound_cache(int(CONTEXT_SHARE * room), int(CACHE_SHARE * room), room - claims)
    size = claims + cache
    if optional and size + optional <= DRAFTING_SHARE * room:
        return settings, size + optional
    plain = {"draft": "off"} if optional else {}
    if size > room and (paged := pipeline.claims(paged=True) - optional) < min(claims, room):
        # It has the room to itself, and its batcher decides how many experts are read from disk.
        stages = len(pipeline.devices)
        weights = sum(pipeline.claim(rank, paged=True)[0] for rank in range(stages))
        memory = (room - paged + weights) // stages
        return pipeline.settings.model_copy(update=plain | {"memory": memory}), room
    return settings.model_copy(update=plain), size
