"""The one reader of `config.json`: it finds the config's family, which turns it into a `ModelSpec`."""

import difflib
import pkgutil
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import Field, ValidationError

from baton.model import families
from baton.model.config.encoder_family import EncoderFamily
from baton.model.config.family import Family, Multimodal
from baton.model.config.identity import FLAT
from baton.model.config.quantization import QuantizationKeys
from baton.model.config.unserved import read_unserved
from baton.model.fields import BadField, reading
from baton.model.spec import ModelSpec

# A multimodal config's own values of these outrank those of its text config.
OUTER_KEYS = ("tie_word_embeddings", "dtype", "torch_dtype", "quantization_config")
ROPE_KEYS = ("rope_scaling", "rope_parameters", "partial_rotary_factor")  # which bear on no size
NEAREST = 3


class ConfigHeading(QuantizationKeys):
    """The keys that say what kind of checkpoint this is."""

    model_type: Any = None
    architectures: list[Any] = Field(default_factory=list)
    auto_map: dict[str, Any] = Field(default_factory=dict)
    text_config: dict[str, Any] | None = None

    def names(self, kind: type[Family] | Multimodal, pools: bool = False) -> bool:
        # The first Llama conversions spell it LLaMAForCausalLM, and transformers writes Kimi_K25.
        given = set(map(_folded, self.architectures))
        named = _folded(kind.ARCHITECTURE) in given
        if not isinstance(kind, Multimodal):
            stem = kind.ARCHITECTURE.removesuffix("ForCausalLM")
            headless = (f"{stem}Model", f"{stem}TextModel") if pools else ()
            named |= any(_folded(each) in given for each in (*kind.OTHER_ARCHITECTURES, *headless))
        if self.model_type is None:
            return named
        if isinstance(kind, Multimodal) and kind.text_architecture:
            named |= _folded(kind.text_architecture) in given
        return self.model_type == kind.TYPE and (named or not self.architectures)


def _folded(name: object) -> str:
    return str(name).lower().replace("_", "")


def _definitions() -> list[Any]:
    names = (f"{families.__name__}.{each.name}" for each in pkgutil.iter_modules(families.__path__))
    return [each for name in names for each in vars(import_module(name)).values()]


@cache
def known_families() -> dict[str, type[Family]]:
    """By `model_type`, in its order."""
    classes = (each for each in _definitions() if isinstance(each, type))
    found = {each for each in classes if issubclass(each, Family) and "TYPE" in vars(each)}
    by_type = {each.TYPE: each for each in found}
    assert len(by_type) == len(found), "two families have the same TYPE"
    return dict(sorted(by_type.items()))


@cache
def known_multimodal() -> dict[str, Multimodal]:
    """By `model_type`."""
    return {each.TYPE: each for each in _definitions() if isinstance(each, Multimodal)}


def _known_kinds() -> list[type[Family] | Multimodal]:
    return [*known_families().values(), *known_multimodal().values()]


def is_multimodal(values: dict[str, Any]) -> bool:
    """Of a config that `describe` has taken."""
    return any(map(ConfigHeading.model_validate(values).names, known_multimodal().values()))


def reserves_all_markup(values: dict[str, Any]) -> bool:
    """Whether an added token in brackets is a control token even if no prompt or reply has a use for it.

    It is so for the architectures whose fingerprints have a fixed form, since their receipts depend on it.
    """
    heading = ConfigHeading.model_validate(values)
    return not any(heading.names(kind) for kind in _known_kinds() if kind.TYPE not in FLAT)


def describe(values: dict[str, Any], where: str, pools: bool = False) -> tuple[Family, ModelSpec]:
    """For serving. Raises `ModelError` with the key, for anything that Baton would not run as it is meant.

    With `pools`, the caller knows from other files that the model embeds or scores, and sets its pooling.
    """
    with reading(where):
        kind, values = _text_model(values, pools)
        if pools:
            kind = kind.for_pooling(values)
        _refuse_own_code(kind, values, pools)
        family = kind.model_validate(kind.DEFAULTS | values)
        return family, replace(family.spec(), coding=QuantizationKeys.model_validate(values).coding(family))


def estimate(values: dict[str, Any], where: str) -> tuple[ModelSpec, bool]:
    """For sizing any decoder, however it is stored: its blocks, and whether they are known to be right."""
    with reading(where):
        text = values | (ConfigHeading.model_validate(values).text_config or {})
        kind = known_families().get(str(text.get("model_type")))  # in whatever architecture it is
        with suppress(BadField):
            kind, text = _text_model(values)
        if kind is not None:
            text, sizeless = kind.DEFAULTS | text, {*kind.FIXED_OPTIONS, *ROPE_KEYS}
            for given in (text, {key: value for key, value in text.items() if key not in sizeless}):
                with suppress(BadField, ValidationError):  # an option that Baton lacks
                    return kind.model_validate(given).spec(), True
        return read_unserved(text), False


def _refuse_own_code(kind: type[Family], values: dict[str, Any], pools: bool) -> None:
    """The code of a model that pools often changes its attention, with no sign of that in the config."""
    code = ConfigHeading.model_validate(values).auto_map.get("AutoModel")
    if code and (pools or issubclass(kind, EncoderFamily)) and not str(code).endswith(kind.KNOWN_CODE):
        raise BadField.unsupported("auto_map.AutoModel", code, "It is remote code, which Baton never runs.")


def _text_model(values: dict[str, Any], pools: bool = False) -> tuple[type[Family], dict[str, Any]]:
    """Its family and its config."""
    heading = ConfigHeading.model_validate(values)
    for multimodal in filter(heading.names, known_multimodal().values()):
        if heading.text_config is None:
            raise BadField.wrong("text_config", None, "an object")
        text_type = heading.text_config.get("model_type") or multimodal.text_types[0]
        if text_type not in multimodal.text_types:
            advice = f"In {multimodal.ARCHITECTURE}, Baton serves {' and '.join(multimodal.text_types)}."
            raise BadField.unsupported("text_config.model_type", text_type, advice)
        outer = {key: values[key] for key in OUTER_KEYS if values.get(key) is not None}
        return known_families()[text_type], {**multimodal.text_defaults, **heading.text_config, **outer}
    for family in known_families().values():
        if heading.names(family, pools):
            return family, values
    raise _unknown(heading)


def _unknown(heading: ConfigHeading) -> BadField:
    name, kind = next(iter(heading.architectures), None), heading.model_type
    known = _known_kinds()

    def likeness(each: type[Family] | Multimodal) -> float:
        pairs = ((name, each.ARCHITECTURE), (kind, each.TYPE))
        stems = ([str(word).partition("For")[0].lower() for word in pair] for pair in pairs if pair[0])
        return sum(difflib.SequenceMatcher(None, first[:100], second).ratio() for first, second in stems)

    nearest = [f"{each.ARCHITECTURE} ({each.TYPE})" for each in sorted(known, key=likeness, reverse=True)]
    remote = " It needs remote code (auto_map), which Baton never runs." if heading.auto_map else ""
    return BadField(
        f"the architecture {name!r} (model_type {kind!r}) is not supported.{remote} The nearest in name that "
        f"Baton serves are {', '.join(nearest[:NEAREST])}; docs/run/models.md lists all {len(known)}."
    )
