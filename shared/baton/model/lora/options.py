"""An `adapter_config.json`. Each option that changes the result is honoured here, or refused by name."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any

import structlog
from pydantic import Field

from baton.model.fields import BadField, Count, JsonFields, reading

MERGE_FIRST = "Merge the adapter with PEFT's merge_and_unload(), and serve what that saves."
REFUSED = {
    "layer_replication": "Baton does not repeat the base's layers.",
    "alora_invocation_tokens": "An activated LoRA applies to only part of a prompt, so it cannot be merged.",
    "arrow_config": "Arrow chooses among adapters for each token, so it cannot be merged.",
}
# The others take something out of the base's weights, which PEFT does again each time that it loads them.
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
# These concern training alone, or say what the tensors show. PEFT ignores fan_in_fan_out for a linear layer.
WITHOUT_EFFECT = (
    *("auto_mapping", "inference_mode", "lora_dropout", "runtime_config", "layers_pattern"),
    *("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config", "qalora_group_size"),
    *(
        "megatron_config",
        "megatron_core",
        "fan_in_fan_out",
        "bias",
        "modules_to_tie",
        "target_modules_to_tie",
    ),
)
VARIANT = re.compile(r"use_.*|.*_config")  # how PEFT names the switches of LoRA's variants

Alpha = Annotated[float, Field(gt=-1e30, lt=1e30)]


class AdapterOptions(JsonFields):
    """The defaults are PEFT's."""

    base_model_name_or_path: str = ""
    revision: str = ""  # the base's
    peft_version: str = ""
    task_type: str = "CAUSAL_LM"
    r: Count = 8
    lora_alpha: Alpha = 8
    use_rslora: bool = False
    use_dora: bool = False
    lora_bias: bool = False
    rank_pattern: dict[str, Count] = Field(default_factory=dict)
    alpha_pattern: dict[str, Alpha] = Field(default_factory=dict)
    init_lora_weights: Any = True
    target_modules: Any = None
    target_parameters: list[str] = Field(default_factory=list)
    exclude_modules: Any = None
    layers_to_transform: Any = None
    modules_to_save: list[str] = Field(default_factory=list)
    ensure_weight_tying: bool = False
    trainable_token_indices: Any = None

    def rank(self, module: str) -> int:
        return int(self._patterned("rank_pattern", module, self.r))

    def scale(self, module: str) -> float:
        rank, alpha = self.rank(module), self._patterned("alpha_pattern", module, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)

    def passes_over(self, module: str) -> str | None:
        """The option by which PEFT would leave a module as it is, whatever tensors the adapter has for it."""
        if self.exclude_modules and self._lists("exclude_modules", module):
            return "exclude_modules"
        targets = self.target_modules
        if targets and targets != "all-linear" and not self._lists("target_modules", module):
            return "target_modules"
        layers = self.layers_to_transform
        if layers in (None, []) or not isinstance(targets, list) or module in targets:
            return None
        layers = [layers] if isinstance(layers, int) else _whole_numbers("layers_to_transform", layers)
        number = re.search(r"\.(\d{1,9})\.", module, re.ASCII)
        return None if number and int(number[1]) in layers else "layers_to_transform"

    def targets_parameter(self, name: str) -> bool:
        return self._lists("target_parameters", name)

    def copies(self, module: str) -> bool:
        """Whether a copy of the module was trained, which is tied to no other."""
        return module.endswith(tuple(self.modules_to_save))

    def tokens(self, module: str) -> tuple[int, ...]:
        """The rows of a table that were trained."""
        listed = self.trainable_token_indices
        if isinstance(listed, dict):
            listed = next((each for name, each in listed.items() if module.endswith(name)), None)
        return tuple(_whole_numbers("trainable_token_indices", listed))

    def _lists(self, key: str, module: str) -> bool:
        listed = getattr(self, key)
        if isinstance(listed, str):
            return bool(_compiled(key, listed).fullmatch(module))
        if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
            raise BadField.wrong(key, listed, "a list of names or a regular expression")
        return any(f".{module}".endswith(f".{each}") for each in listed)

    def _patterned(self, key: str, module: str, usual: float) -> float:
        return next((value for pattern, value in self._patterns[key] if pattern.fullmatch(module)), usual)

    @cached_property
    def _patterns(self) -> Mapping[str, list[tuple[re.Pattern[str], float]]]:
        """Each fits the end of a module's name, from a dot on. The first that fits counts."""
        return {
            key: [(_compiled(key, each, r"(.*\.)?({})"), value) for each, value in getattr(self, key).items()]
            for key in ("rank_pattern", "alpha_pattern")
        }


def _whole_numbers(key: str, value: object) -> list[int]:
    if not isinstance(value, list) or not all(type(each) is int and each >= 0 for each in value):
        raise BadField.wrong(key, value, "a list of whole numbers")
    return value


def _compiled(key: str, pattern: str, within: str = "{}") -> re.Pattern[str]:
    try:
        return re.compile(within.format(pattern))
    except (re.error, OverflowError, RecursionError):
        raise BadField.wrong(key, pattern, "a regular expression") from None


def read_options(values: dict[str, Any], where: str) -> AdapterOptions:
    with reading(where):
        if str(kind := values.get("peft_type")).upper() != "LORA":
            if kind is None:
                raise BadField.wrong("peft_type", None, "LORA")
            raise BadField.unsupported("peft_type", kind, f"Baton merges LoRA and DoRA. {MERGE_FIRST}")
        options = AdapterOptions.model_validate({key: values[key] for key in values.keys() - {"peft_type"}})
        if options.task_type != "CAUSAL_LM":
            raise BadField.unsupported("task_type", options.task_type, "The adapter must be for CAUSAL_LM.")
        if options.init_lora_weights not in PLAIN_STARTS:
            raise BadField.unsupported(
                "init_lora_weights",
                options.init_lora_weights,
                "Such an adapter was trained on an altered base. If base_model_name_or_path names that "
                f"altered model, set init_lora_weights to true. If not: {MERGE_FIRST}",
            )
        if unknown := sorted(_unknown_keys(options.model_extra or {})):
            structlog.get_logger().warning("options of the adapter are unknown, and ignored", keys=unknown)
    return options


def _unknown_keys(others: Mapping[str, Any]) -> Iterator[str]:
    """Trainers add keys of their own, which PEFT ignores too. Any that names a variant is refused."""
    for key, value in sorted(others.items()):
        if value and key not in WITHOUT_EFFECT:
            if key in REFUSED or VARIANT.fullmatch(key):
                raise BadField.unsupported(key, value, REFUSED.get(key, MERGE_FIRST))
            yield key
