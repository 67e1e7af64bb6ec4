"""The draft model that `baton serve` would add on this machine, for a model that is here already."""

from contextlib import suppress
from typing import Any

from baton.model.checkpoint.hub import HubRepository
from baton.model.checkpoint.model_name import HUB_NAME, ModelName
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.sources import stored_model
from baton.model.errors import ModelError
from baton.model.quants import QUANTS
from baton.sampler.drafting.choice import choose_draft
from baton.sampler.options import SamplerOptions
from baton.worker.runtime import runtime_of


def local_draft(model: str, quant: str) -> dict[str, Any] | None:
    """None if there would be none, or if to tell would take a download."""
    name, commit = ModelName.parse(model), None
    with suppress(ModelError):
        if not name.path and HUB_NAME.fullmatch(name.place):
            commit = HubRepository(name.place, name.tag).whole_commit("main")
        if quant in QUANTS and (name.path or commit or stored_model(model)):
            options = SamplerOptions.model_validate({"model": model, "quant": quant})
            chosen = choose_draft(open_checkpoint(model, commit), options, runtime_of(options))
            if not isinstance(chosen, str):
                return {"name": chosen.name, "precision": chosen.runtime.quant, "bytes": chosen.bytes}
    return None
