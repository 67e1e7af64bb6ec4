"""What a config says of weights that are stored quantised. Baton reads FP8 and MXFP4 alone."""

from typing import Annotated, Any, Literal

from pydantic import Field

from baton.model.config.family import Family
from baton.model.fields import BadField, Count, JsonFields, reading
from baton.model.quants import QUANT_BLOCK, Coding

Tile = Annotated[list[Count], Field(min_length=2, max_length=2)]


class Fp8Fields(JsonFields):
    fmt: Literal["e4m3"] = "e4m3"
    weight_block_size: Tile | None = None


class CompressedWeights(JsonFields):
    type: str = "int"
    num_bits: Count = 8
    symmetric: Literal[True] = True
    strategy: Literal["tensor", "channel", "block", "group"] = "tensor"
    block_structure: Tile | None = None
    group_size: Any = None

    def tile(self) -> tuple[int, int] | None:
        if self.strategy == "block":
            if self.block_structure is None:
                raise BadField.wrong("block_structure", None, "a list of two sizes")
            return self.block_structure[0], self.block_structure[1]
        if self.strategy == "group":
            if type(self.group_size) is not int or self.group_size < 1:
                raise BadField.wrong("group_size", self.group_size, "a number of inputs")
            return 1, self.group_size
        return None


class CompressedGroup(JsonFields):
    weights: CompressedWeights


class CompressedFields(JsonFields):
    format: str = "float-quantized"
    config_groups: dict[str, CompressedGroup] = Field(default_factory=dict)
    sparsity_config: dict[str, Any] = Field(default_factory=dict)
    transform_config: dict[str, Any] = Field(default_factory=dict)


class QuantizationKeys(JsonFields):
    quantization_config: Any = None
    quantization: Any = None
    compression_config: Any = None

    @property
    def quantised(self) -> tuple[str, Any] | None:
        """The key that says so, and the method."""
        for key in ("quantization_config", "quantization", "compression_config"):
            if table := getattr(self, key):
                return key, table.get("quant_method", "unknown method") if isinstance(table, dict) else table
        return None

    def coding(self, family: Family) -> Coding | None:
        if not self.quantised:
            return None
        key, method = self.quantised
        table = getattr(self, key)
        if isinstance(table, dict):
            if method == "fp8":
                size = Fp8Fields.model_validate(table).weight_block_size
                return Coding("fp8", (size[0], size[1]) if size else None)
            if method == "compressed-tensors":
                return _compressed(key, CompressedFields.model_validate(table))
            if method == "mxfp4" and family.TAKES_MXFP4:
                return Coding("mxfp4", (1, QUANT_BLOCK))
        raise _refusal(key, repr(method))


class ModelOptQuantization(JsonFields):
    quant_algo: str = ""  # none where only the KV cache is quantised


class ModelOptFields(ModelOptQuantization):
    quantization: ModelOptQuantization | None = None


def check_modelopt(values: dict[str, Any], coding: Coding | None, where: str) -> None:
    """Refuses what an `hf_quant_config.json` declares, unless that is FP8 and `config.json` describes it."""
    with reading(where):
        fields = ModelOptFields.model_validate(values)
        method = (fields.quantization or fields).quant_algo
        if method and not (method.upper().startswith("FP8") and coding and coding.kind == "fp8"):
            raise _refusal("quant_algo", f"ModelOpt's {method!r}", "this file")


def _refusal(key: str, method: str, remove: str = "") -> BadField:
    return BadField(
        f"the checkpoint says that it is already quantised ({key}: {method}). Of such checkpoints Baton "
        "reads FP8 (fp8 or compressed-tensors), and gpt-oss in mxfp4. If its weights are plain bf16, fp16 or "
        f"fp32, as after a merge, remove {remove or f'{key} from config.json'}. Otherwise use the checkpoint "
        "that it was made from."
    )


def _compressed(key: str, table: CompressedFields) -> Coding:
    groups = [group.weights for group in table.config_groups.values()]
    kinds = {f"{each.type}{each.num_bits}" for each in groups}
    if kinds != {"float8"} or table.format not in ("float-quantized", "naive-quantized"):
        raise _refusal(key, ", ".join(["'compressed-tensors'", table.format, *sorted(kinds)]))
    if table.transform_config:
        raise BadField.unsupported("transform_config", table.transform_config, "Baton rotates no weights.")
    if table.sparsity_config.get("format", "dense") != "dense":
        raise BadField.unsupported(
            "sparsity_config", table.sparsity_config, "Weights must be stored densely."
        )
    if len(tiles := {each.tile() for each in groups}) > 1:
        advice = "All groups must have blocks of one size, or none."
        raise BadField.unsupported("config_groups", sorted(table.config_groups), advice)
    return Coding("fp8", tiles.pop(), any(each.strategy == "channel" for each in groups))
