"""What an adapter's tensors do to each tensor of its base. A tensor that has no such meaning is refused."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from baton.model.errors import ModelError
from baton.model.lora.merged import Factors, LowRank, MergedBias, MergedMatrix, ReplacedRows
from baton.model.lora.options import MERGE_FIRST, AdapterOptions
from baton.model.tensor_views import Transposed
from baton.model.weights import DType, Tensor

# How PEFT ends a tensor's name: the part that it plays, and the tensor of the module that it changes.
ENDINGS = {
    "lora_A.weight": ("A", "weight"),
    "lora_B.weight": ("B", "weight"),
    "lora_embedding_A": ("table A", "weight"),
    "lora_embedding_B": ("table B", "weight"),
    "lora_magnitude_vector": ("lengths", "weight"),
    "lora_magnitude_vector.weight": ("lengths", "weight"),
    "lora_B.bias": ("added", "bias"),
    "token_adapter.trainable_tokens_delta": ("tokens", "weight"),
}
SAVED = re.compile(r"(.*?)(\.modules_to_save|(?:\.token_adapter|\.base_layer|\.original_module)*)\.([^.]*)")


@dataclass(frozen=True)
class TensorChange:
    """They apply in this order."""

    saved: Tensor | None = None  # in place of the base's
    is_copy: bool = False  # whether that was trained apart from any tensor that it is tied to
    trained: Tensor | None = None  # rows, in place of those of `tokens`
    tokens: tuple[int, ...] = ()
    low_rank: LowRank | None = None
    added: tuple[Tensor, float] | None = None  # to a bias, and its scale

    @property
    def dtype(self) -> DType:
        is_computed = self.trained or self.low_rank or self.added
        return self.saved.dtype if self.saved and not is_computed else "f32"

    @property
    def settings(self) -> list[object]:
        """All that decides the result, beside the tensors' values."""
        return [
            self.is_copy,
            self.tokens,
            self.low_rank and self.low_rank.scale,
            self.added and self.added[1],
        ]

    def apply(self, base: Tensor, where: str, factors: Callable[[LowRank], Factors]) -> Tensor:
        def check(shape: tuple[int, ...]) -> None:
            if shape != base.shape:
                raise ModelError(
                    f"{where} has shape {list(base.shape)} in the base model, and {list(shape)} in the "
                    "adapter. Check that base_model_name_or_path names the model that it was trained on."
                )

        merged = self.saved or base
        check(merged.shape)
        if self.trained:
            check((max(base.shape[0], max(self.tokens) + 1), self.trained.shape[1]))
            merged = ReplacedRows(merged, self.trained, self.tokens)
        if self.low_rank:
            check((self.low_rank.left.shape[0], self.low_rank.right.shape[1]))
            merged = MergedMatrix(merged, self.low_rank, factors)
        if self.added:
            check(self.added[0].shape)
            merged = MergedBias(where, merged, *self.added)
        return merged


def read_changes(
    tensors: Mapping[str, Tensor], options: AdapterOptions, where: str
) -> dict[str, TensorChange]:
    """By the name of the base's tensor. All names are as the model that was trained had them."""
    parts: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        changed, part = _meaning(name, options)
        parts[changed][part] = tensor
    return {name: _change(name.rpartition(".")[0], own, options, where) for name, own in parts.items()}


def _meaning(name: str, options: AdapterOptions) -> tuple[str, str]:
    for ending, (part, leaf) in ENDINGS.items():
        if name.endswith(f".{ending}"):
            return name.removesuffix(ending).replace(".base_layer.", ".") + leaf, part
    if not (saved := SAVED.fullmatch(name)):
        return name, "saved"
    module, wrapper, leaf = saved.groups()
    is_copy = wrapper == ".modules_to_save" or (not wrapper and options.copies(module))
    return f"{module}.{leaf}", "copy" if is_copy else "saved"


def _change(module: str, parts: Mapping[str, Tensor], options: AdapterOptions, where: str) -> TensorChange:
    where = f"{where}: {module}"
    change = TensorChange(parts.get("copy") or parts.get("saved"), "copy" in parts)
    if trained := parts.get("tokens"):
        tokens = options.tokens(module)
        if trained.shape[:-1] != (len(tokens),) or len(set(tokens)) < len(tokens):
            raise ModelError(
                f"{where} has trained tokens of shape {list(trained.shape)}, and trainable_token_indices "
                f"lists {len(set(tokens))} different ones. Check that both belong together."
            )
        change = replace(change, trained=trained, tokens=tokens)
    if added := parts.get("added"):
        if not options.lora_bias:
            raise ModelError(f"{where} has a lora_B.bias, though lora_bias is not true.")
        change = replace(change, added=(added, options.scale(module)))
    if parts.keys() & {"A", "B", "table A", "table B", "lengths"}:
        change = replace(change, low_rank=_low_rank(module, parts, options, where))
    return change


def _low_rank(module: str, parts: Mapping[str, Tensor], options: AdapterOptions, where: str) -> LowRank:
    is_parameter = options.targets_parameter(f"{module}.weight")  # as a router's is
    target = f"{module}.weight" if is_parameter else module
    is_table, rank = "table A" in parts, options.rank(target)
    a, b = (parts.get(f"table {part}" if is_table else part) for part in "AB")
    if a is None or b is None or (is_table and parts.keys() & {"A", "B"}):
        raise ModelError(f"{where} needs one lora_A and one lora_B. Save the adapter again.")
    if len(a.shape) != 2 or len(b.shape) != 2:
        raise ModelError(f"{where} is not a linear layer or an embedding, which Baton adapts. {MERGE_FIRST}")
    if (a.shape[0], b.shape[1]) != (rank, rank):
        raise ModelError(
            f"{where} has factors of shapes {list(a.shape)} and {list(b.shape)}, but r and rank_pattern give "
            f"it rank {rank}. Check that adapter_config.json belongs with these weights."
        )
    # A tied head gets the embedding's factors without being listed.
    is_implied = options.ensure_weight_tying and module.endswith("lm_head")
    if not (is_implied or is_parameter) and (option := options.passes_over(module)):
        raise ModelError(
            f"{where} has an adapter, but {option} leaves it out. Check that adapter_config.json belongs "
            "with these weights."
        )
    lengths = parts.get("lengths")
    if options.use_dora and is_table:
        raise ModelError(f"{where}: use_dora is not supported for an embedding. {MERGE_FIRST}")
    if (lengths and lengths.shape) != (b.shape[:1] if options.use_dora else None):
        needed = (
            f"a lora_magnitude_vector of {b.shape[0]}" if options.use_dora else "no lora_magnitude_vector"
        )
        raise ModelError(f"{where} must have {needed}, since use_dora is {str(options.use_dora).lower()}.")
    left, right = (Transposed.of(a), Transposed.of(b)) if is_table else (b, a)
    return LowRank(where, left, right, options.scale(target), lengths)


def share_tied(embedding: TensorChange, head: TensorChange, everything: bool) -> list[TensorChange]:
    """The changes to an embedding and a head that were one tensor in training.

    A LoRA or a trained copy changes just its own module, unless `everything` was kept tied.
    """

    def shared(own: TensorChange, other: TensorChange) -> TensorChange:
        if own.saved is None and (everything or not other.is_copy):
            return replace(own, saved=other.saved, is_copy=other.is_copy)
        return own

    embedding, head = shared(embedding, head), shared(head, embedding)
    if head.trained is None and not head.is_copy:
        head = replace(head, trained=embedding.trained, tokens=embedding.tokens)
    if everything and head.low_rank is None:
        head = replace(head, low_rank=embedding.low_rank)
    return [embedding, head]
