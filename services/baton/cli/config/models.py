"""Decides which models `baton serve` runs, and the settings of each.

A setting comes from the first of these that has it: its flag, its variable, the model's table in the file,
the file's top level.

A model is loaded at start if it is named, or else if it has a table and none is named. A table that says
`on_demand = true` waits for a request instead, and with --on-demand so does any that is not loaded at start.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from baton.cli.config.file import ConfigFile, ConfigTable, read_config
from baton.cli.config.flags import UsageError, flag, read_settings
from baton.cli.config.settings import ServeSettings, variable
from baton.gateway.options import ANY_MODEL, as_list
from baton.model.checkpoint.model_name import ModelName
from baton.sampler.options import DRAFT_WORDS
from baton.worker.options import DEFAULT_MODEL

MOST_MODELS = 64
# These suit one model alone, so outside a table they are the first one's. The others get the value here.
FIRST_ONLY: dict[str, Any] = {"alias": [], "chat_template": None, "draft": "auto", "revision": None}
FIRST_ONLY |= {"model_defaults": None, "alias_defaults": None, "mmproj": None}


def read_serve(arguments: Mapping[str, Any]) -> ServeSettings:
    """The first model's settings, which lead to the others'. `arguments["model"]` is a list or None."""
    environment = {name.upper(): value for name, value in os.environ.items() if value}
    fields = ServeSettings.model_fields
    variables = {name: environment[variable(name)] for name in fields if variable(name) in environment}
    flags = {name: arguments[name] for name in fields if arguments.get(name) is not None}
    path = flags.get("config", variables.get("config"))
    config = ConfigFile() if path is None else read_config(Path(path))
    _refuse_repeats(config.models)

    named = flags.pop("model", None) or _listed(variables.get("model"))
    tabled = {_identity(table.values["model"]): table for table in config.models}
    tabled |= {table.written: table for table in config.models if table.written}
    tables = [tabled.get(_identity(name)) or tabled.get(name) or _bare(name) for name in named]
    tables = tables or [table for table in config.models if not _waits(table)]

    first_only = dict(FIRST_ONLY)
    if ({"draft": "auto"} | config.top.values | variables | flags)["draft"] in DRAFT_WORDS:
        del first_only["draft"]  # these suit any model

    def read(table: ConfigTable, *, is_first: bool = False) -> ServeSettings:
        withheld = {} if is_first else first_only
        given = {name: value for name, value in flags.items() if name not in withheld}
        overridden = {*flags, *variables} - {*withheld, "model"}
        filed = {name: (value, config.top.source) for name, value in config.top.values.items()}
        filed |= {name: (value, "") for name, value in withheld.items()}
        filed |= {name: (value, table.source) for name, value in table.values.items() if name != "on_demand"}
        filed = {name: entry for name, entry in filed.items() if name not in overridden}
        settings = read_settings(ServeSettings, given, filed)
        if table.written not in (None, settings.model, *settings.alias):
            settings = settings.model_copy(update={"alias": [*settings.alias, table.written]})
        return settings.with_source(table.source or config.top.source)

    is_on = "on_demand" in config.top.values | variables | flags and read(_bare(ANY_MODEL)).on_demand
    later = [table for table in config.models if table not in tables and (is_on or _waits(table))]
    if not (tables or later or is_on):
        tables = [_bare(DEFAULT_MODEL)]
    if len(tables) + len(later) > MOST_MODELS:
        raise UsageError(f"{len(tables) + len(later)} models are named, and the limit is {MOST_MODELS}.")
    _refuse_repeats(tables)
    if not tables:
        given = config.top.values | variables | flags
        _refuse_first_only([name for name, unset in first_only.items() if given.get(name, unset) != unset])
    models = [read(table, is_first=not index) for index, table in enumerate(tables)]
    on_demand = [read(table) for table in [_bare(ANY_MODEL)] * is_on + later]
    _refuse_shared_names([*models, *on_demand])
    return ServeSettings.leading(models, on_demand)


def _waits(table: ConfigTable) -> bool:
    if not isinstance(waits := table.values.get("on_demand", False), bool):
        raise UsageError(f"{table.source}: `on_demand` is true or false.")
    return waits


def _refuse_first_only(names: Sequence[str]) -> None:
    if names:
        raise UsageError(
            f"{flag(names[0])} is for the first model that is loaded at start, and there is none. Name one, "
            "or put the setting in a [[models]] table with `on_demand = true`."
        )


def _bare(name: str) -> ConfigTable:
    return ConfigTable(values={"model": name})


def _listed(text: str | None) -> list[str]:
    """The models in a variable. A path may hold a comma."""
    if text is None:
        return []
    names = [text] if ModelName.parse(text).path else as_list(text)
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise UsageError(f"{variable('model')} must hold names, with commas between them or as a JSON array.")
    return names


def _identity(model: str) -> str:
    """The hub and tags ignore case, and a path has many spellings."""
    name = ModelName.parse(model)
    place = os.path.realpath(name.path) if name.path else name.place.casefold()
    return f"{place}:{name.tag.casefold()}" if name.tag else place


def _refuse_repeats(tables: Sequence[ConfigTable]) -> None:
    seen = set()
    for table in tables:
        if (identity := _identity(model := table.values["model"])) in seen:
            source = f"{table.source}: " if table.source else ""
            raise UsageError(
                f"{source}the model {model} is named twice. For more pipelines of it, use --replicas."
            )
        seen.add(identity)


def _refuse_shared_names(models: Sequence[ServeSettings]) -> None:
    owners = {each.model: each.model for each in models if each.model != ANY_MODEL}
    for each in models:
        for alias in each.aliases:
            if (owner := owners.setdefault(alias, each.model)) != each.model:
                source = f"{each.source}: " if each.source else ""
                raise UsageError(f"{source}the alias {alias!r} of {each.model} already means {owner}.")
