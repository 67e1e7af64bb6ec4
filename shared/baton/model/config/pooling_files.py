"""The files in which sentence-transformers says how a model's rows become a vector or a score.

`modules.json` lists a Transformer, a Pooling, any Dense layers and a Normalize, each with a folder for its
own files. A module or an option that Baton does not run is refused by name.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, Literal, TypeVar, get_args

from pydantic import Field

from baton.model.encoder import Dense, DenseActivation, Pooling, PoolingMode
from baton.model.errors import ModelError
from baton.model.fields import BadField, Count, JsonFields, parse_json, parse_object, reading
from baton.model.spec import ModelSpec

MODULES = "modules.json"
MODEL_CONFIG = "config_sentence_transformers.json"
TEXT_CONFIGS = tuple(f"sentence_{name}_config.json" for name in ("bert", "roberta", "xlm-roberta"))
POOLING_FILES = (MODULES, MODEL_CONFIG, *TEXT_CONFIGS)
DENSE_WEIGHTS = "model.safetensors"

# The older form has a flag for each mode. Their results lie in this order.
MODE_FLAGS: dict[str, PoolingMode] = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# Each of these changes the tokens or the model in ways that the other files do not show.
UNREAD_OPTIONS = (
    *("processing_kwargs", "query_length", "document_length", "query_expansion", "tokenizer_name_or_path"),
    *("model_args", "config_args", "tokenizer_args", "model_kwargs", "config_kwargs", "processor_kwargs"),
)

Fields = TypeVar("Fields", bound=JsonFields)


def activation_named(key: str, path: str) -> DenseActivation:
    """Of a torch class, such as torch.nn.modules.activation.Tanh."""
    names: tuple[DenseActivation, ...] = get_args(DenseActivation)
    for name in names:
        if path.startswith("torch.") and path.endswith(f".{name.title()}"):
            return name
    raise BadField(f"{key} = {path[:200]!r} is not supported. Baton has torch's Identity, Tanh and Sigmoid.")


class ModuleEntry(JsonFields):
    type: str
    path: str = ""

    @property
    def kind(self) -> str:
        """The class's name, for one of the library's own."""
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else self.type

    def file(self, name: str) -> str:
        if "\0" in self.path or {"/", "//", ".."} & set(PurePosixPath(self.path).parts):
            raise BadField.wrong("path", self.path, "a folder in the model's own")
        return str(PurePosixPath(self.path, name))


class ModuleList(JsonFields):
    modules: list[ModuleEntry]


class PoolingKeys(JsonFields):
    pooling_mode: Any = None
    include_prompt: bool = True

    def modes(self) -> tuple[PoolingMode, ...]:
        if (given := self.pooling_mode) is None:
            return tuple(mode for flag, mode in MODE_FLAGS.items() if getattr(self, flag, 0)) or ("mean",)
        modes = tuple(given) if isinstance(given, list) else (given,)
        if not 0 < len(modes) <= len(MODE_FLAGS) or any(each not in get_args(PoolingMode) for each in modes):
            raise BadField.unsupported(
                "pooling_mode", given, f"Baton has {', '.join(get_args(PoolingMode))}."
            )
        return modes


class VectorModuleKeys(JsonFields):
    module_input_name: Literal["sentence_embedding"] | None = None
    module_output_name: Literal["sentence_embedding"] | None = None


class DenseKeys(VectorModuleKeys):
    in_features: Count
    out_features: Count
    bias: bool = True
    activation_function: str = "torch.nn.Tanh"
    use_residual: Literal[False] = False

    def layer(self, inputs: int) -> Dense:
        if self.in_features != inputs:
            raise BadField.wrong("in_features", self.in_features, f"{inputs}, which the module before gives")
        activation = activation_named("activation_function", self.activation_function)
        return Dense(inputs, self.out_features, self.bias, activation)


class TransformerKeys(JsonFields):
    max_seq_length: Count | None = None
    do_lower_case: bool = False
    transformer_task: Literal["feature-extraction", "sequence-classification"] | None = None
    modality_config: dict[Literal["text"], Any] | None = None

    def check(self) -> None:
        for key in UNREAD_OPTIONS:
            value = getattr(self, key, None)
            if value and not (isinstance(value, dict) and value.keys() == {"trust_remote_code"}):
                raise BadField.unsupported(key, value, "Baton reads max_seq_length and do_lower_case.")


class SentenceModelKeys(JsonFields):
    prompts: dict[str, str | None] = Field(default_factory=dict)
    default_prompt_name: str | None = None
    truncate_dim: Count | None = None
    activation_fn: str | None = None

    def default_prompt(self) -> str:
        if self.default_prompt_name is None:
            return ""
        if self.default_prompt_name not in self.prompts:
            raise BadField.wrong("default_prompt_name", self.default_prompt_name, "a name in prompts")
        return self.prompts[self.default_prompt_name] or ""


class TokenizerLength(JsonFields):
    model_max_length: float = Field(float("inf"), ge=1)


class PoolingFiles:
    def __init__(self, name: str, read: Callable[[str], bytes | None]) -> None:
        self._name, self._read = name, read
        self._where = f"{name}: {MODULES}"
        with reading(self._where):
            listed = parse_json(data, self._where) if (data := read(MODULES)) is not None else []
            self._modules = ModuleList.model_validate({"modules": listed}).modules

    @property
    def pools(self) -> bool:
        """Whether they list a Pooling. A decoder without one generates."""
        return any(each.kind == "Pooling" for each in self._modules)

    def dense_weights(self) -> list[str]:
        """The file of each Dense module."""
        return list(self._files_of(("Dense",), DENSE_WEIGHTS))

    def names(self) -> list[str]:
        """The files that the modules need."""
        return [*self._files_of(("Pooling", "Dense"), "config.json"), *self.dense_weights()]

    def _files_of(self, kinds: tuple[str, ...], name: str) -> Iterator[str]:
        with reading(self._where):
            yield from (each.file(name) for each in self._modules if each.kind in kinds)

    def pooling(self, spec: ModelSpec) -> Pooling:
        """The spec's own pooling, if it has one, is what the files leave open."""
        self._check_order()
        pooling = self._from_modules(spec) if self.pools else spec.pooling
        assert pooling is not None
        name = next((each for each in TEXT_CONFIGS if self._read(each) is not None), TEXT_CONFIGS[0])
        text = self._fields(TransformerKeys, name)
        with reading(f"{self._name}: {name}"):
            text.check()
        longest = (
            text.max_seq_length or self._fields(TokenizerLength, "tokenizer_config.json").model_max_length
        )
        model = self._fields(SentenceModelKeys, MODEL_CONFIG)
        with reading(f"{self._name}: {MODEL_CONFIG}"):
            if pooling.kind == "score" and model.activation_fn:
                activation = activation_named("activation_fn", model.activation_fn)
                last = replace(pooling.dense[-1], activation=activation)
                pooling = replace(pooling, dense=(*pooling.dense[:-1], last))
            return replace(
                pooling,
                max_tokens=int(min(longest, spec.context)),
                lower_case=text.do_lower_case,
                prompts=tuple(sorted((name, prompt or "") for name, prompt in model.prompts.items())),
                default_prompt=model.default_prompt(),
                default_dimensions=model.truncate_dim or 0,
            )

    def _check_order(self) -> None:
        follows = {"": ("Transformer",), "Transformer": ("Pooling",), "Normalize": ()}
        before = ""
        for module in self._modules:
            if module.kind not in follows.get(before, ("Dense", "Normalize")) or (not before and module.path):
                raise ModelError(
                    f"{self._where}: the module {module.type[:200]!r} in {module.path[:200]!r} is not "
                    "supported there. Baton runs a Transformer in the model's own folder, then a Pooling, "
                    "any Dense, and a Normalize."
                )
            before = module.kind

    def _from_modules(self, spec: ModelSpec) -> Pooling:
        name, *dense_names = self._files_of(("Pooling", "Dense"), "config.json")
        keys = self._fields(PoolingKeys, name, needed=True)
        with reading(f"{self._name}: {name}"):
            pooling = Pooling("embedding", keys.modes(), spec.context, include_prompt=keys.include_prompt)
        for name in dense_names:
            with reading(f"{self._name}: {name}"):
                layer = self._fields(DenseKeys, name, needed=True).layer(pooling.dimensions(spec.hidden))
            pooling = replace(pooling, dense=(*pooling.dense, layer))
        for name in self._files_of(("Normalize",), "config.json"):
            self._fields(VectorModuleKeys, name)
            pooling = replace(pooling, normalises=True)
        return pooling

    def _fields(self, kind: type[Fields], name: str, *, needed: bool = False) -> Fields:
        where = f"{self._name}: {name}"
        if (data := self._read(name)) is None and needed:
            raise ModelError(
                f"{self._name} lacks {name}, which {MODULES} calls for. Download the model again."
            )
        with reading(where):
            return kind.model_validate({} if data is None else parse_object(data, where))
