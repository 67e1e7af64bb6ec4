"""What a roster means to a gateway: which pipelines can generate, why none can, and the mesh's status."""

from typing import Any

from baton.gateway.mesh.ledger import ReadyPipeline
from baton.model.quants import kv_quant_in
from baton.protocol.leases import BatcherLease, Lease, LoaderLease, Placement, Roster, WorkerLease


def ready_pipelines(roster: Roster) -> list[ReadyPipeline]:
    return [
        ReadyPipeline(
            batcher.model,
            placement.epoch,
            placement.fingerprint,
            placement.offered_context,
            batcher.load,
            placement.tower,
            placement.why_no_tower,
            placement.image_context,
            placement.tile_tokens,
            placement.context if placement.lowered_from else 0,
        )
        for batcher in by_age(roster)
        if batcher.state == "ready" and (placement := roster.placements.get(batcher.id))
    ]


def why_unready(roster: Roster, model: str | None) -> str:
    names = _names(roster)
    reasons = [
        f"pipeline {names[batcher.id]}: "
        + (batcher.reason if model in (batcher.model, None) else f"it serves {batcher.model}, not {model}")
        for batcher in by_age(roster)
    ] or ["no batcher is running", *sorted(set(roster.unreadable.values()))]
    return f"no pipeline is ready ({'; '.join(reasons)})"


def by_age(roster: Roster) -> list[BatcherLease]:
    return sorted(roster.batchers, key=lambda batcher: (batcher.pipeline, batcher.started, batcher.id))


def loader_for(roster: Roster, host: str) -> LoaderLease | None:
    """A gateway lists the models of its own machine, so it prefers the loader there."""
    return min(roster.loaders, key=lambda each: (each.host != host, each.started, each.id), default=None)


def _names(roster: Roster) -> dict[str, str]:
    """For each batcher, its pool's name, told apart where the pool has several."""
    names: dict[str, str] = {}
    for batcher in by_age(roster):
        taken = batcher.pipeline in names.values()
        names[batcher.id] = f"{batcher.pipeline}-{batcher.id[:4]}" if taken else batcher.pipeline
    return names


def describe(roster: Roster) -> dict[str, Any]:
    names = _names(roster)
    layers = {
        stage.worker: [stage.start, stage.stop]
        for placement in roster.placements.values()
        for stage in placement.stages
    }
    pipelines = {
        worker: names[batcher]
        for batcher, placement in roster.placements.items()
        for worker in placement.workers
    }

    def member(lease: Lease, role: str, pipeline: str | None, state: str) -> dict[str, Any]:
        identity = {"id": lease.id, "host": lease.host, "pid": lease.pid, "model": lease.model}
        return {"role": role, "pipeline": pipeline, "layers": layers.get(lease.id), "state": state} | identity

    def worker(lease: WorkerLease) -> dict[str, Any]:
        refusal, hardware = roster.refusal(lease), lease.hardware
        state = "refused" if refusal else lease.state
        return member(lease, lease.role, pipelines.get(lease.id, lease.pipeline), state) | {
            "reason": refusal or lease.reason,
            "device": hardware.device,
            "threads": hardware.threads,
            "speed": hardware.speed,
            "load": lease.activity.load,
            "busy_seconds": lease.activity.seconds.total,
        }

    batchers, workers = by_age(roster), list(map(worker, roster.workers))
    workers.sort(
        key=lambda each: (each["pipeline"], each["role"] != "stage", not each["layers"], each["layers"] or [])
    )
    return {
        "running": sum(batcher.load.running for batcher in batchers),
        "waiting": sum(batcher.load.waiting for batcher in batchers),
        "workers": [member(each, "batcher", names[each.id], each.state) for each in batchers] + workers,
        "unreadable": [{"id": holder, "reason": reason} for holder, reason in roster.unreadable.items()],
        "gateways": [member(gateway, "gateway", None, "ready") for gateway in roster.gateways],
        "on_demand": [
            each.model_dump(include={"model", "state", "reason", "bytes"})
            for loader in roster.loaders
            for each in loader.models
        ],
        "pipelines": [
            {
                "name": names[batcher.id],
                "batcher": batcher.id,
                "model": batcher.model,
                "state": batcher.state,
                "reason": batcher.reason,
                "draft": _draft_of(batcher.placement, roster),
                "kv_quant": batcher.placement and kv_quant_in(batcher.placement.fingerprint),
            }
            | {name: getattr(batcher.placement, name, None) for name in _PLACEMENT_FIELDS}
            | batcher.load.model_dump(exclude={"hops"})
            for batcher in batchers
        ],
    }


def _draft_of(placement: Placement | None, roster: Roster) -> str | None:
    samplers = (
        each for each in roster.workers if placement and placement.drafts and each.id == placement.sampler
    )
    return next((each.hardware.draft_name for each in samplers), None) or None


def without_counts(status: dict[str, Any]) -> dict[str, Any]:
    """The part of the mesh's status that no request changes. A new field is left out until it is listed."""
    return {
        name: [_layout(each) for each in value] if isinstance(value, list) else value
        for name, value in status.items()
        if name in ("ready", "reason", "workers", "unreadable", "gateways", "on_demand", "pipelines")
    }


def _layout(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name in _LAYOUT_FIELDS}


_PLACEMENT_FIELDS = (
    "epoch",
    "fingerprint",
    "context",
    "pages",
    "window_pages",
    "state_slots",
    "depth",
    "paged",
    "task",
    "causal",
    "tower",
)
_LAYOUT_FIELDS = {
    *("id", "host", "pid", "model", "role", "pipeline", "layers", "state", "reason", "bytes"),
    *("device", "threads", "speed", "name", "batcher", "draft", "kv_quant", "recoveries", *_PLACEMENT_FIELDS),
}
