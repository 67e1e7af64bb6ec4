"""What `baton serve` will run: each model's settings, checked and dealt out to the services."""

import secrets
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
from baton.cli.serve.memory_shares import PipelineDevices, share_memory, without_unaffordable_drafts
from baton.gateway.options import OtherModel
from baton.host.hardware import usable_cores
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.sampler.drafting.compatibility import check_draft
from baton.sampler.options import DRAFT_WORDS
from baton.worker.runtime import runtime_of

S = TypeVar("S", bound=ServiceSettings)


@dataclass(frozen=True)
class ServiceLayout:
    gateway: GatewaySettings
    workers: dict[str, ServiceSettings]  # by the name that messages give each


def decide_defaults(settings: ServeSettings) -> ServeSettings:
    """The settings with every default decided. Whatever can be refused before anything starts is."""
    common: dict[str, Any] = {"port": check_port(settings.host, settings.port)}
    if "namespace" not in settings.model_fields_set:
        common["namespace"] = f"baton-{secrets.token_hex(6)}"
    models = []
    for each in settings.models:
        try:
            models.append(each.model_copy(update=common | _decide_for_model(each)))
        except (UsageError, ModelError) as error:
            if not each.source:
                raise
            raise type(error)(f"{each.source}: {error}") from None
    return models[0].with_others(models[1:])


def _decide_for_model(settings: ServeSettings) -> dict[str, Any]:
    devices, stages, replicas = settings.devices, settings.stages, settings.replicas
    if "stages" not in settings.model_fields_set:
        stages = len(devices) if len(devices) % replicas else len(devices) // replicas
    if len(devices) not in (1, stages, stages * replicas):
        over = f" in each of {replicas} replicas" if replicas > 1 else ""
        raise UsageError(
            f"--device names {len(devices)} devices for {stages} stages{over}; name one, or one each."
        )
    spec = open_checkpoint(settings.model, settings.revision).spec
    if refusal := too_many_stages(stages, settings.model, spec):
        raise UsageError(f"{refusal}.")
    check_kv_quant(spec, settings.model, settings.kv_quant)

    backend: str = settings.backend
    if "backend" not in settings.model_fields_set and set(devices) != {"cpu"}:
        backend = "torch"
    for device in dict.fromkeys(devices):
        backend = runtime_of(settings.model_copy(update={"device": device, "backend": backend})).backend

    if settings.draft not in DRAFT_WORDS:
        check_draft(settings.model, settings.draft, settings.revision)
        open_checkpoint(settings.draft).find_tensors()

    threads = settings.threads or max(1, usable_cores() // replicas)
    return {"stages": stages, "backend": backend, "threads": threads}


def _settings_for(kind: type[S], settings: ServeSettings, **own: Any) -> S:
    """One service's part of the settings, with those that are its own."""
    return kind.model_construct(**{name: v for name, v in settings if name in kind.model_fields} | own)


def lay_out(settings: ServeSettings) -> ServiceLayout:
    pipelines: dict[str, PipelineDevices] = {}  # by the words that tell their services apart
    for model in settings.models:
        devices, stages = model.devices, model.stages
        for replica in range(model.replicas):
            of = f" of replica {replica}" if model.replicas > 1 else ""
            of += f" of {model.model}" if len(settings.models) > 1 else ""
            dealt = (devices[(replica * stages + rank) % len(devices)] for rank in range(stages))
            pipelines[of] = PipelineDevices(model, tuple(dealt))
    pipelines = dict(zip(pipelines, without_unaffordable_drafts(list(pipelines.values())), strict=True))
    limits = share_memory(list(pipelines.values()))

    workers: dict[str, ServiceSettings] = {}
    for index, (of, each) in enumerate(pipelines.items()):
        name = f"{settings.pipeline[:58]}-{index}" if len(pipelines) > 1 else settings.pipeline
        part = partial(_settings_for, settings=each.settings, pipeline=name)
        workers[f"the batcher{of}"] = part(BatcherSettings)
        for rank, (device, memory) in enumerate(zip(each.devices, limits[index], strict=True)):
            workers[f"stage {rank}{of}"] = part(StageSettings, rank=rank, device=device, memory=memory)
        workers[f"the sampler{of}"] = part(SamplerSettings, device=each.devices[-1])
    others = [OtherModel.model_validate(each, from_attributes=True) for each in settings.models[1:]]
    return ServiceLayout(_settings_for(GatewaySettings, settings, other_model=others), workers)
