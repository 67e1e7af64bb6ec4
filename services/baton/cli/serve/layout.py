"""What `baton serve` will run: each model's settings, checked and dealt out to the services."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from baton.backends.load import check_kv_quant
from baton.batcher.forming.formation import too_many_stages
from baton.cli.config.address import check_port
from baton.cli.config.flags import UsageError
from baton.cli.config.settings import (
    BatcherSettings,
    GatewaySettings,
    SamplerSettings,
    ServeSettings,
    ServiceSettings,
    StageSettings,
)
from baton.cli.serve.memory_shares import (
    PipelineDevices,
    leave_room,
    pool_of,
    share_memory,
    without_unaffordable_drafts,
)
from baton.gateway.options import OtherModel
from baton.host.hardware import usable_cores
from baton.model.checkpoint.model_name import usual_name
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.sampler.drafting.compatibility import check_draft
from baton.sampler.options import DRAFT_WORDS
from baton.worker.reopening import find_base
from baton.worker.runtime import runtime_of

S = TypeVar("S", bound=ServiceSettings)


@dataclass(frozen=True)
class ServiceLayout:
    gateway: GatewaySettings
    workers: dict[str, ServiceSettings]  # by the name that messages give each
    claimed: dict[str, int]  # bytes that the workers may take, by pool of devices, if others load on demand


def decide_defaults(settings: ServeSettings) -> ServeSettings:
    """The settings with every default decided. Whatever can be refused before anything starts is."""
    common: dict[str, Any] = {
        "response_store": _response_store(settings),
        "port": check_port(settings.host, settings.port),
    }
    if "namespace" not in settings.model_fields_set:
        common["namespace"] = f"baton-{secrets.token_hex(6)}"
    models = []
    for each in settings.models:
        try:
            models.append(each.model_copy(update=common | decide_for_model(each)))
        except (UsageError, ModelError) as error:
            if not each.source:
                raise
            raise type(error)(f"{each.source}: {error}") from None
    on_demand = [each.model_copy(update=common) for each in settings.on_demand_models]
    for each in on_demand:
        _decide_runtime(each)
        find_base(each.model, offline=False)  # no request may be what downloads it
    return ServeSettings.leading(models, on_demand)


def _response_store(settings: ServeSettings) -> str:
    """A bus outlives this server only if it is the user's Redis, under a namespace that the user chose."""
    has_namespace = "namespace" in settings.model_fields_set
    lasting = settings.bus not in ("auto", "memory") and has_namespace
    if "response_store" not in settings.model_fields_set:
        return "bus" if lasting else "disk"
    if settings.response_store == "bus" and not lasting:
        raise UsageError(
            "--response-store bus would lose every stored response when this server stops. "
            "Leave it out, or add --bus with the URL of a Redis, and --namespace."
        )
    if settings.response_store not in ("bus", "disk") and not has_namespace:
        raise UsageError(
            "--response-store with a URL needs --namespace, or the next start would not find the responses."
        )
    return settings.response_store


def _decide_runtime(settings: ServeSettings) -> dict[str, Any]:
    """What does not depend on the model's files."""
    devices, stages, replicas = settings.devices, settings.stages, settings.replicas
    if "stages" not in settings.model_fields_set:
        stages = len(devices) if len(devices) % replicas else len(devices) // replicas
    if len(devices) not in (1, stages, stages * replicas):
        over = f" in each of {replicas} replicas" if replicas > 1 else ""
        raise UsageError(
            f"--device names {len(devices)} devices for {stages} stages{over}; name one, or one each."
        )
    backend: str = settings.backend
    if "backend" not in settings.model_fields_set and set(devices) != {"cpu"}:
        backend = "torch"
    for device in dict.fromkeys(devices):
        backend = runtime_of(settings.model_copy(update={"device": device, "backend": backend})).backend
    threads = settings.threads or max(1, usable_cores() // replicas)
    return {"stages": stages, "backend": backend, "threads": threads}


def decide_for_model(settings: ServeSettings) -> dict[str, Any]:
    decided = _decide_runtime(settings)
    spec = open_checkpoint(settings.model, settings.revision, mmproj=settings.mmproj).spec
    if refusal := too_many_stages(decided["stages"], settings.model, spec):
        raise UsageError(f"{refusal}.")
    check_kv_quant(spec, settings.model, settings.kv_quant)
    if settings.draft not in DRAFT_WORDS:
        check_draft(settings.model, settings.draft, settings.revision)
        open_checkpoint(settings.draft).find_tensors()
    return decided


def _settings_for(kind: type[S], settings: ServeSettings, **own: Any) -> S:
    """One service's part of the settings, with those that are its own."""
    return kind.model_construct(**{name: v for name, v in settings if name in kind.model_fields} | own)


def pipelines_of(model: ServeSettings, *, is_named: bool) -> dict[str, PipelineDevices]:
    """By the words that tell their services apart, which with `is_named` have the model's name."""
    pipelines, devices, stages = {}, model.devices, model.stages
    for replica in range(model.replicas):
        of = f" of replica {replica}" if model.replicas > 1 else ""
        of += f" of {usual_name(model.model)}" if is_named else ""
        dealt = (devices[(replica * stages + rank) % len(devices)] for rank in range(stages))
        pipelines[of] = PipelineDevices(model, tuple(dealt))
    return pipelines


def workers_of(
    pipelines: Mapping[str, PipelineDevices], limits: Sequence[Sequence[int | None]], pool: str
) -> dict[str, ServiceSettings]:
    """`limits` has each pipeline's, by stage."""
    workers: dict[str, ServiceSettings] = {}
    for index, (of, each) in enumerate(pipelines.items()):
        name = f"{pool[:58]}-{index}" if len(pipelines) > 1 else pool
        part = partial(_settings_for, settings=each.settings, pipeline=name)
        workers[f"the batcher{of}"] = part(BatcherSettings)
        for rank, (device, memory) in enumerate(zip(each.devices, limits[index], strict=True)):
            workers[f"stage {rank}{of}"] = part(StageSettings, rank=rank, device=device, memory=memory)
        workers[f"the sampler{of}"] = part(SamplerSettings, device=each.devices[-1])
    return workers


def lay_out(settings: ServeSettings) -> ServiceLayout:
    pipelines: dict[str, PipelineDevices] = {}
    for model in settings.models:
        pipelines |= pipelines_of(model, is_named=len(settings.models) > 1)
    pipelines = dict(zip(pipelines, without_unaffordable_drafts(list(pipelines.values())), strict=True))
    claimed: dict[str, int] = {}
    for pool in {pool_of(each) for each in settings.models if settings.on_demand_models}:
        names = [of for of, each in pipelines.items() if pool_of(each.settings) == pool]
        bounded, claimed[pool] = leave_room([pipelines[of] for of in names], settings.on_demand_memory)
        pipelines |= dict(zip(names, bounded, strict=True))
    workers = workers_of(pipelines, share_memory(list(pipelines.values())), settings.pipeline)

    def for_gateway(models: Sequence[ServeSettings]) -> list[OtherModel]:
        return [OtherModel.model_validate(each, from_attributes=True) for each in models]

    others, on_demand = for_gateway(settings.models[1:]), for_gateway(settings.on_demand_models)
    gateway = _settings_for(GatewaySettings, settings, other_model=others, on_demand_model=on_demand)
    if not settings.models:
        gateway.model_fields_set.discard("model")
    return ServiceLayout(gateway, workers, claimed)
