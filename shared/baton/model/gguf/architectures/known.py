"""The one reader of a GGUF file's architecture: it finds its description, and through it the family's."""

import difflib
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from baton.model.describe import NEAREST, describe
from baton.model.errors import ModelError
from baton.model.fields import BadField, reading
from baton.model.gguf import architectures
from baton.model.gguf.architectures.base import GgufArchitecture, GgufContents
from baton.model.gguf.architectures.keys import as_written
from baton.model.gguf.header import ARCHITECTURE
from baton.model.spec import ModelSpec

ROTATED = "prism.hadamard."  # how the keys begin of a file whose weights need their inputs rotated
# The GGUF keys behind those keys of a config that no field has the name of.
DERIVED_KEYS = {
    "num_hidden_layers": "block_count",
    "head_dim": "attention.key_length",
    "n_routed_experts": "expert_count",
    "n_group": "expert_group_count",
    "topk_group": "expert_group_used_count",
    "top_k_experts": "expert_used_count",
    "indexer_types": "attention.indexer.types",
    "per_layer_config": "attention.head_count_kv",
}


@dataclass(frozen=True)
class GgufDescription:
    architecture: GgufArchitecture
    config: dict[str, Any]  # as a `config.json` of the same family would be
    spec: ModelSpec


@cache
def known_architectures() -> dict[str, type[GgufArchitecture]]:
    """By `general.architecture`, in its order."""
    names = (f"{architectures.__name__}.{each.name}" for each in pkgutil.iter_modules(architectures.__path__))
    classes = (
        each for name in names for each in vars(import_module(name)).values() if isinstance(each, type)
    )
    found = {
        each.NAME: each for each in classes if issubclass(each, GgufArchitecture) and "NAME" in vars(each)
    }
    return dict(sorted(found.items()))


def describe_gguf(metadata: Mapping[str, Any], contents: GgufContents, where: str) -> GgufDescription:
    """Raises `ModelError` with the GGUF key, for anything that Baton would not run as it is meant."""
    with reading(where):
        kind = _architecture_of(metadata)
    prefix = f"{kind.NAME}."
    own = {
        name.removeprefix(prefix): as_written(metadata[name]) for name in metadata if name.startswith(prefix)
    }
    try:
        with reading(where):
            architecture = kind.model_validate(own | {"contents": contents})
            config = architecture.config()
            pooling = architecture.pooling()
            spec = architecture.mend(describe(config, where, pools=pooling is not None)[1])
            return GgufDescription(architecture, config, spec.pooled(pooling) if pooling else spec)
    except ModelError as error:
        head, _, complaint = str(error).partition(f"{where}: ")
        if head or not complaint:  # from reading a tensor
            raise
        raise ModelError(f"{where}: {_in_gguf_terms(complaint, kind)}") from None


def _architecture_of(metadata: Mapping[str, Any]) -> type[GgufArchitecture]:
    name, known = metadata.get(ARCHITECTURE), known_architectures()
    if not isinstance(name, str):
        raise BadField.wrong(ARCHITECTURE, name, "the name of an architecture")
    if name not in known:
        nearest = ", ".join(difflib.get_close_matches(name[:100], known, NEAREST, cutoff=0))
        advice = (
            f"The nearest in name that Baton serves are {nearest}; docs/run/gguf.md lists all {len(known)}."
        )
        raise BadField.unsupported(ARCHITECTURE, name, advice)
    if rotated := next((each for each in metadata if each.startswith(ROTATED)), None):
        raise BadField.unsupported(rotated[:100], metadata[rotated], "Baton does not rotate activations.")
    return known[name]


def _in_gguf_terms(complaint: str, kind: type[GgufArchitecture]) -> str:
    """With the whole GGUF key in place of each config key, and of each key that lacks its architecture."""
    aliases = {name: each.validation_alias for name, each in kind.model_fields.items()}
    keys = DERIVED_KEYS | {name: alias for name, alias in aliases.items() if isinstance(alias, str)}
    keys |= {alias: alias for alias in keys.values()}

    def whole(word: re.Match[str]) -> str:
        name, entry = re.subn(r"\.\d+$", "", word[0])  # pydantic adds the number of a list's entry
        return f"{'an entry of ' * entry}{kind.NAME}.{keys[name]}" if name in keys else word[0]

    return re.sub(r"\w+(?:\.\w+)*", whole, complaint)
