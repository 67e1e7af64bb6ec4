"""Finds the model that was named. Of a hub model, only the config or the GGUF header is fetched."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from baton.cli.config.flags import UsageError
from baton.cli.plan.names import match, suggest
from baton.model.checkpoint.file_names import QUANT_CONFIG, is_adapter
from baton.model.checkpoint.hub import cached_commit, cached_models
from baton.model.checkpoint.model_name import ModelName
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.sources import is_gguf_file, locate, open_source, stored_model
from baton.model.checkpoint.stores.local import local_models
from baton.model.config.quantization import check_modelopt
from baton.model.errors import ModelError
from baton.model.fields import read_object
from baton.model.gguf.names import GgufChoiceError
from baton.roofline.models import CONFIGS, size_model, size_preset
from baton.roofline.sizes import SizedModel

LARGEST_CONFIG = 2**24  # bytes
CHOICES = (
    "Give a hub name (owner/model), a GGUF file, a folder with a config.json, "
    f"or a preset: {', '.join(CONFIGS)}."
)


def find_model(name: str | None) -> SizedModel:
    if not name:
        raise UsageError(f"name a model. {CHOICES}")
    path = Path(os.path.expanduser(name))
    if not os.path.exists(path) and not ModelName.parse(name).path:
        if preset := match(name, CONFIGS):
            return size_preset(preset)
        if "/" not in name and not stored_model(name):
            advice = suggest(name, [*CONFIGS, *cached_models(), *(each.name for each in local_models())])
            raise UsageError(f"there is no model {name!r}.{advice} {CHOICES}")
    if other := _of_another_format(name):
        return other
    config = path if os.path.isfile(path) else _config_of(name)
    if config.stat().st_size > LARGEST_CONFIG:
        raise ModelError(f"{config} is too large for a config.json, at over 16 MiB. {CHOICES}")
    sized = size_model(read_object(config), name, name if config == path else f"{name}'s config.json")
    if config != path and not sized.refusal and (declared := _quant_config_of(name)):
        try:
            check_modelopt(read_object(declared), sized.spec.coding, QUANT_CONFIG)
        except ModelError as error:
            return replace(sized, stored=None, refusal=str(error))
    return sized


def _of_another_format(name: str) -> SizedModel | None:
    """A GGUF model, or an adapter, which has its base's shape."""
    parsed = ModelName.parse(name)
    if parsed.path and parsed.path.is_file() and not is_gguf_file(parsed.path):
        return None
    try:
        source, first = locate(name)
    except GgufChoiceError:
        raise
    except ModelError as error:
        if parsed.tag or not cached_commit(parsed.place, "main"):
            raise _with_advice(error, name) from error
        return None  # with no network, a cached config is enough
    if first is not None:
        from baton.cli.plan.gguf import size_gguf  # the `gguf` package is slow to import

        return size_gguf(name, source, first)
    if is_adapter(source.names()):
        config = open_checkpoint(name).read_object("config.json") or {}
        return size_model(config, name, f"the config.json of {name}'s base")
    return None


def _with_advice(error: ModelError, name: str) -> ModelError:
    advice = suggest(name.rpartition("/")[2], CONFIGS) or suggest(name, cached_models())
    return ModelError(f"{error}{advice}")


def _quant_config_of(name: str) -> Path | None:
    with suppress(ModelError):  # with no network, a cached config is enough
        return open_source(name).file(QUANT_CONFIG)
    return None


def _config_of(name: str) -> Path:
    try:
        config = open_source(name).file("config.json")
    except ModelError as error:
        raise _with_advice(error, name) from error
    if config is None:
        raise ModelError(f"{name} has no config.json.")
    return config
