"""The towers that Baton runs, and the one reader of their settings."""

from collections.abc import Mapping
from typing import Any

from baton.model.errors import ModelError
from baton.model.fields import BadField, reading
from baton.model.spec import ModelSpec
from baton.model.towers.family import OuterFields, TowerFamily
from baton.model.towers.gemma4 import Gemma4Tower, Gemma4UnifiedTower
from baton.model.towers.processor import PROCESSOR_FILES, ProcessorFields
from baton.model.towers.qwen3_5 import Qwen35Tower
from baton.model.towers.smolvlm import SmolVlmTower
from baton.model.vision import TowerSpec

FAMILIES: tuple[type[TowerFamily], ...] = (Qwen35Tower, Gemma4Tower, Gemma4UnifiedTower, SmolVlmTower)
TOWERS = {name: family for family in FAMILIES for name in family.TYPES}  # by `model_type`


def tower_family(config: dict[str, Any]) -> type[TowerFamily] | None:
    """None for a config with no tower, or with one that Baton does not run."""
    return TOWERS.get(str(config.get("model_type"))) if config.get("vision_config") is not None else None


def tower_files(config: dict[str, Any], shards: Mapping[str, str]) -> list[str]:
    """Those that a tower may need beside the text model's. `shards` is an index's `weight_map`, or empty."""
    if (kind := tower_family(config)) is None:
        return []
    return [*PROCESSOR_FILES, *sorted({shards[name] for name in kind.tensor_names(shards).values()})]


def describe_tower(
    config: dict[str, Any], processor: dict[str, Any], text: ModelSpec, name: str, where: str = ""
) -> tuple[TowerFamily, TowerSpec]:
    """From all of `config.json`, and an image processor's settings, which may be empty.

    `where` names their file. Raises `ModelError` with the key, for anything that Baton would not run.
    """
    if (kind := tower_family(config)) is None:
        raise ModelError(
            f"{name} has a tower of the type {config.get('model_type')!r}, which Baton does not run. "
            "It reads images with Qwen3.5 and its successors, Gemma 4 and SmolVLM."
        )
    in_config, in_tower = f"{name}: config.json", f"{name}: vision_config in config.json"
    with reading(in_config):
        outer = OuterFields.model_validate(config)
        if (
            token := kind.IMAGE_TOKEN if outer.image_token_id is None else outer.image_token_id
        ) >= text.vocab:
            raise BadField.wrong("image_token_id", token, f"below vocab_size ({text.vocab})")
    with reading(in_tower):
        family = kind.model_validate(outer.vision_config)
        layers, merger = family.layers(), family.merger(outer, text.hidden)
    with reading(where or name):
        given = {key: value for key, value in processor.items() if value is not None}
        fields = ProcessorFields.model_validate(
            kind.PROCESSOR_DEFAULTS | (given or family.published_processor())
        )
        if (named := fields.image_processor_type) and not named.startswith(kind.PROCESSORS):
            advice = f"This tower's is {kind.PROCESSORS[0]}ImageProcessor."
            raise BadField.unsupported("image_processor_type", named, advice)
        fields.levels()
        scaling = family.processor(fields)
    with reading(in_tower):
        return family, TowerSpec(family.embedding(fields), layers, merger, token, scaling, text.stored_bytes)
