"""Shares out a device's memory among the pipelines of `baton serve` that use it.

Left alone, each batcher would size its KV cache as if all that is free were its own, and in time the prefix
cache fills whatever it is given. So weights, stated sizes and what the workers themselves need are set aside,
and the rest is split evenly.
"""

import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import structlog

from baton.backends.footprint import activation_bytes
from baton.batcher.cache.pages import pages_for
from baton.batcher.cache.pools import PagePools
from baton.batcher.cache.tiles import TowerLimits
from baton.batcher.forming.placement import services_bytes
from baton.cli.config.settings import ServeSettings
from baton.host.hardware import canonical_device, worker_hardware
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import ModelSpec
from baton.protocol.errors import SetupError
from baton.sampler.drafting.choice import DraftChoice, choose_draft
from baton.worker.runtime import runtime_of

SHORT_CONTEXT = 128  # beyond it, activations grow in step with the context
LEAST_CONTEXT, MOST_CONTEXTS = 2048, 4  # of a KV cache that must leave memory for models on demand
PROCESS_BYTES = {"native": 128 << 20, "torch": 512 << 20}  # a worker before it loads any weights


class CacheBound(NamedTuple):
    settings: ServeSettings  # with the cache's size, and any lower context
    bytes: int  # beyond the pipeline's claims


@dataclass(frozen=True)
class PipelineDevices:
    settings: ServeSettings
    devices: tuple[str, ...]  # one a stage; the sampler shares the last

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return open_checkpoint(self.settings.model, self.settings.revision, mmproj=self.settings.mmproj)

    @property
    def spec(self) -> ModelSpec:
        return self._checkpoint.spec

    @cached_property
    def draft(self) -> DraftChoice | None:
        """What its sampler will choose."""
        runtime = runtime_of(self.settings.model_copy(update={"device": self.devices[-1]}))
        chosen = choose_draft(self._checkpoint, self.settings, runtime)
        return chosen if isinstance(chosen, DraftChoice) else None

    def wanted_share(self) -> int:
        """The bytes beyond its claims that its longest context needs, unless an operator has sized it."""
        is_sized = self.settings.memory or self.settings.kv_memory
        return 0 if is_sized else len(self.devices) * sum(self._for_context(self._context))

    def claim(self, rank: int, *, paged: bool) -> tuple[int, int]:
        """The bytes for a stage's weights and KV, and for all else, a sampler beside it included.

        With `paged`, the native back end needs room for only those experts that one row reads.
        """
        settings, stages = self.settings, len(self.devices)
        weights, native = self._checkpoint.weight_bytes(settings.quant), settings.backend == "native"
        weights = weights if settings.packed_cache != "off" else weights.unmapped()
        sampler = weights.head + (self.draft.bytes if self.draft else 0)
        layers = weights.resident(native=native, paged=paged)
        stage = (sum(layers) + (settings.kv_memory or 0)) // stages
        stage += weights.embedding if rank == 0 else 0
        working = self._activations(SHORT_CONTEXT) + PROCESS_BYTES[settings.backend]
        return settings.memory or stage, working + (sampler + working if rank == stages - 1 else 0)

    def claims(self, *, paged: bool = False) -> int:
        return sum(sum(self.claim(rank, paged=paged)) for rank in range(len(self.devices)))

    def image_bytes(self, max_context: int | None) -> int:
        """The most that a tower and its tiles take in the first stage, from the first image on."""
        if (tower := self._checkpoint.tower) is None:
            return 0
        tokens = min(filter(None, (self._context, max_context, self.settings.max_image_tokens)))
        return tower.weight_bytes(self.settings.quant) + TowerLimits(tower.spec, tokens).room

    def bound_cache(self, share: int, plenty: int, spare: int) -> CacheBound:
        """A KV cache of a fixed size, unless the operator has given one.

        It holds the longest context that fits in `share` bytes, or in `spare` if --max-context asks for it.
        It holds a few of those where they take no more than `plenty`.
        """
        settings, stages, full = self.settings, len(self.devices), self._context
        if settings.memory or settings.kv_memory:
            return CacheBound(settings, stages * self._for_context(full)[0])

        def sizes(context: int) -> tuple[int, int, int]:
            """Of the activations, of the model's cache, and of a draft model's."""
            growth, cache = self._for_context(context)
            drafted = self.draft.page_bytes * pages_for(context) if self.draft else 0
            return stages * growth, stages * (cache + 1) if cache else 0, drafted

        shorter = (1 << power for power in range((full - 1).bit_length())[::-1])
        contexts = [full, *(each for each in shorter if each >= LEAST_CONTEXT and self.spec.causal)]
        share = spare if settings.max_context else min(share, spare)
        context = next((each for each in contexts if sum(sizes(each)) <= share), contexts[-1])
        growth, cache, drafted = sizes(context)
        count = max(1, min(MOST_CONTEXTS, min(plenty, share - growth) // max(1, cache + drafted)))
        bounds = {"kv_memory": count * cache or None, "max_context": settings.max_context}
        if context < full:
            bounds["max_context"] = context
            structlog.get_logger().warning(
                "the context is lowered to leave memory for other models; --max-context raises it",
                model=settings.model,
                context=context,
                wanted=full,
            )
        return CacheBound(settings.model_copy(update=bounds), growth + count * (cache + drafted))

    def for_attention(self, share: int) -> int:
        """How much of a stage's share the activations take, at the longest context that the rest can hold."""
        growth, cache = self._for_context(self._context)
        return min(growth, share * growth // max(1, growth + cache))

    @property
    def _context(self) -> int:
        return min(self.spec.context, self.settings.max_context or self.spec.context)

    def _for_context(self, context: int) -> tuple[int, int]:
        """What a context adds to each stage: in activations, and in KV cache."""
        growth = max(0, self._activations(context) - self._activations(SHORT_CONTEXT))
        torch = self.settings.backend == "torch"
        sparse, kv_quant = self.settings.sparse_attention, self.settings.kv_quant
        pools = PagePools(self.spec, context, torch=torch, sparse=sparse, kv_quant=kv_quant)
        return growth, pools.size(pools.context_pages) // len(self.devices)

    def _activations(self, context: int) -> int:
        torch, gpu = self.settings.backend == "torch", set(self.settings.devices) != {"cpu"}
        rows = self.settings.most_rows(self.spec, context)
        return activation_bytes(self.spec, rows, context, torch=torch, gpu=gpu)


def without_unaffordable_drafts(pipelines: Sequence[PipelineDevices]) -> list[PipelineDevices]:
    """Gives up optional draft models, the largest first, until every pipeline has room for its context."""
    kept = list(pipelines)
    sharing = [index for index, each in enumerate(kept) if set(each.devices) == {"cpu"}]
    if len(sharing) < 2:  # a lone pipeline's batcher decides
        return kept
    optional = {index: draft.bytes for index in sharing if (draft := kept[index].draft) and draft.optional}
    if not optional:
        return kept
    claims = sum(kept[index].claims() for index in sharing)
    shares = [share for index in sharing if (share := kept[index].wanted_share())]  # which are even
    lacking = claims + len(shares) * max(shares, default=0) - free_memory("cpu")
    for index in sorted(optional, key=optional.__getitem__, reverse=True):
        if lacking < 0:
            break
        lacking -= optional[index]
        settings = kept[index].settings
        structlog.get_logger().info(
            "no memory can be spared for a draft model",
            model=settings.model,
            memory_mb=optional[index] // 10**6,
        )
        kept[index] = replace(kept[index], settings=settings.model_copy(update={"draft": "off"}))
    return kept


def leave_room(pipelines: Sequence[PipelineDevices], wanted: int | None) -> tuple[list[PipelineDevices], int]:
    """Bounds the caches of the models named at start on one pool of devices. Gives their bytes in all too.

    They leave `wanted` bytes for models on demand, or else half of what their weights leave.
    """
    claimed = sum(each.claims() for each in pipelines)
    spare = max(0, free_in_pool(pool_of(pipelines[0].settings)) - claimed)
    share = (spare // 2 if wanted is None else max(0, spare - wanted)) // len(pipelines)
    if not spare:  # their experts are paged, or they cannot start
        return list(pipelines), claimed
    bounds = [each.bound_cache(share, share // 4, spare // len(pipelines)) for each in pipelines]
    bounded = [replace(each, settings=bound.settings) for each, bound in zip(pipelines, bounds, strict=True)]
    for each, bound in zip(pipelines, bounds, strict=True):
        claimed += max(bound.bytes, min(share, bound.bytes + each.image_bytes(bound.settings.max_context)))
    return bounded, claimed


def pool_of(settings: ServeSettings) -> str:
    """The devices of a model, as one name."""
    return ",".join(sorted(set(map(canonical_device, settings.devices))))


def free_in_pool(pool: str) -> int:
    """Layers are dealt out about evenly, so the fullest device sets the limit."""
    devices = pool.split(",")
    return len(devices) * min(map(free_memory, devices))


def share_memory(pipelines: Sequence[PipelineDevices]) -> list[list[int | None]]:
    """For each pipeline, the limit of each stage in bytes. None leaves it to the batcher."""
    limits: list[list[int | None]] = [[each.settings.memory] * len(each.devices) for each in pipelines]
    for device in {canonical_device(device) for each in pipelines for device in each.devices}:
        stages = [
            (index, rank)
            for index, each in enumerate(pipelines)
            for rank, own in enumerate(each.devices)
            if canonical_device(own) == device
        ]
        users = Counter(index for index, _ in stages)
        if len(users) == 1 or all(pipelines[index].settings.memory for index in users):
            continue
        free = free_memory(device)
        for paged in (False, True):  # a batcher whose stages are then short of memory says so
            claims = {(index, rank): pipelines[index].claim(rank, paged=paged) for index, rank in stages}
            if (claimed := sum(map(sum, claims.values()))) < free:
                break
        else:
            models = ", ".join(dict.fromkeys(pipelines[index].settings.model for index in users))
            raise SetupError(
                f"{len(users)} pipelines of {models} need {claimed / 1e6:,.0f} MB on {device} for "
                f"their weights, their steps and any --kv-memory or --memory, "
                f"and {free / 1e6:,.0f} MB is free. Run fewer, lower those sizes, or use --quant."
            )
        unsized = [i for i in users if not (pipelines[i].settings.memory or pipelines[i].settings.kv_memory)]
        for (index, rank), (own, _) in claims.items():
            if index in unsized:
                share = (free - claimed) // len(unsized) // users[index]
                limits[index][rank] = own + share - pipelines[index].for_attention(share)
    return limits


def free_memory(device: str) -> int:
    """A GPU is asked from a process of its own, since asking takes some of its memory for good."""
    if device == "cpu":
        hardware = worker_hardware(device)
        return min([hardware.memory, *(each.limit - services_bytes(each.limit) for each in hardware.cgroups)])
    code = "import sys; from baton.host import hardware; print(hardware.worker_hardware(sys.argv[1]).memory)"
    done = subprocess.run([sys.executable, "-P", "-c", code, device], capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"cannot measure the free memory of {device}; give --memory.")
    return int(done.stdout.split()[-1])
