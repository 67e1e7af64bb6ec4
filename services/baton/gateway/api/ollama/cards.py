"""A model as Ollama describes one: its entry in a list, and the whole of `/api/show`."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from baton.gateway.api.ollama.replies import timestamp
from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prompts.encoding import encode_prompt
from baton.gateway.chat.sampling_fields import ollama_parameters
from baton.gateway.chat.template import ChatTemplate
from baton.gateway.errors import ApiError
from baton.gateway.json_body import Json
from baton.gateway.request import Infill
from baton.gateway.run.catalog import ModelFacts
from baton.library.describe import ModelSummary, describe_model, summarise
from baton.model.checkpoint.stores.entry import LocalModel
from baton.model.checkpoint.stores.local import find_local, local_models
from baton.model.errors import ModelError


def summaries(revisions: Mapping[str, str | None]) -> dict[str, ModelSummary]:
    """Blocks. The names are the catalog's, and never a client's. Another machine's model has a blank one."""
    stored = local_models()

    def summary(name: str, revision: str | None) -> ModelSummary:
        if revision is None and (model := find_local(name, stored)):
            return summarise(model)
        with suppress(ModelError):
            return describe_model(name, revision)
        return ModelSummary(LocalModel(name, "path", Path(name)))

    return {name: summary(name, revision) for name, revision in revisions.items()}


@dataclass(frozen=True)
class ModelCard:
    name: str  # as it is listed, or as the client named it
    summary: ModelSummary
    facts: ModelFacts

    def entry(self) -> Json:
        model = self.summary.model
        return {
            "name": self.name,
            "model": self.name,
            "modified_at": self._modified,
            "size": model.bytes,
            "digest": model.digest or hashlib.sha256(ascii(model.name).encode()).hexdigest(),
            "details": self._details(),
        }

    def shown(self, model: ServedModel) -> Json:
        """Blocks. Clients size their prompts by the context here, so it is the limit in force."""
        summary, defaults = self.summary, model.defaults_for(self.name)
        family = summary.family or "unknown"
        parameters = (
            f"{name:30} {json.dumps(each, ensure_ascii=False)}"
            for name, value in ollama_parameters(defaults).items()
            for each in (value if isinstance(value, tuple | list) else [value])
        )
        return {
            "modelfile": f"FROM {self.name}\n",  # some clients cannot decode a reply without one
            "parameters": "\n".join(parameters),
            "template": model.template.source if isinstance(model.template, ChatTemplate) else "",
            "system": defaults.system or "",
            "messages": [{"role": each.role, "content": each.content} for each in model.examples],
            "details": self._details(),
            "model_info": {
                "general.architecture": family,
                "general.basename": self.name,
                "general.parameter_count": summary.parameters,
                f"{family}.context_length": self.facts.context or model.context,
                f"{family}.embedding_length": summary.width,
                f"{family}.vocab_size": model.vocab,
            },
            "capabilities": list(_capabilities(model, bool(model.tower) and self.facts.vision is not False)),
            "modified_at": self._modified,
        }

    @property
    def _modified(self) -> str:
        return timestamp(datetime.fromtimestamp(self.summary.model.modified, UTC))

    def _details(self) -> Json:
        summary, quant = self.summary, self.facts.quant
        return {
            "parent_model": "",
            "format": summary.format,
            "family": summary.family,
            "families": [summary.family] if summary.family else [],
            "parameter_size": _count(summary.parameters),
            "quantization_level": summary.precision if quant in (None, "none") else str(quant).upper(),
        }


def _capabilities(model: ServedModel, sees: bool) -> Iterator[str]:
    if model.pooling:
        yield "embedding" if model.pooling.kind == "embedding" else "rerank"
        return
    yield "completion"
    if isinstance(model.template, ChatTemplate):
        if sees:
            yield "vision"
        yield "tools"  # a template that knows none gets them in its system message
        if model.capabilities.reasons or model.template.reads_thinking:
            yield "thinking"
    with suppress(ApiError):
        encode_prompt(model, Infill("a", "b"), model.context)
        yield "insert"


def _count(parameters: int) -> str:
    if parameters >= 1e9:
        return f"{parameters / 1e9:.1f}B"
    return f"{parameters / 1e6:.2f}M" if parameters else ""
