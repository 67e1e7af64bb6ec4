"""BERT, which is also RoBERTa and XLM-RoBERTa, and nomic-bert. Their vectors are llama.cpp's.

So the GELU has its tanh form, and positions count from 0: the converter has cut the rows before RoBERTa's
first. A BERT's scores are not llama.cpp's, which leaves out the pooler and the second text's type.
"""

import math
from dataclasses import replace
from typing import Any, ClassVar

from baton.model.blocks import Mlp
from baton.model.config.tensor_names import projections
from baton.model.encoder import BidirectionalAttention, Dense, Pooling
from baton.model.families.bert import Bert
from baton.model.families.nomic_bert import NomicBert
from baton.model.fields import BadField, Positive
from baton.model.gguf.architectures.base import GgufArchitecture, OwnNames
from baton.model.gguf.architectures.keys import key, source
from baton.model.gguf.architectures.namings import TYPE_TABLE

POOLER, CLASSIFIER = "cls", "cls.output"


class GgufEncoder(GgufArchitecture):
    OWN_NAMES: ClassVar[OwnNames] = {
        BidirectionalAttention: projections(sum_norm="attn_output_norm"),
        Mlp: projections(sum_norm="layer_output_norm"),
    }
    INERT_KEYS = (*GgufArchitecture.INERT_KEYS, "attention.layer_norm_rms_epsilon")
    FIXED_KEYS = GgufArchitecture.FIXED_KEYS | {"attention.causal": False}
    ALWAYS_POOLS = True

    rms_norm_eps: Positive = key("attention.layer_norm_epsilon")
    normalises: bool | None = source("normalize_embeddings", None)

    def always_unit(self) -> bool:
        return bool(self.normalises)

    def options(self) -> dict[str, Any]:
        if (heads := self.num_key_value_heads) not in (None, 0, self.num_attention_heads):
            expected = f"attention.head_count ({self.num_attention_heads})"
            raise BadField.wrong("attention.head_count_kv", heads, expected)
        table = self.entries.get(TYPE_TABLE)
        types = math.prod(table.shape[:-1]) if table else 0
        return {"head_dim": self.head_dim, "layer_norm_eps": self.rms_norm_eps, "type_vocab_size": types}


class GgufBert(GgufEncoder):
    NAME, FAMILY = "bert", Bert
    INERT_KEYS = (*GgufEncoder.INERT_KEYS, "classifier.output_labels")
    FIXED_KEYS = GgufEncoder.FIXED_KEYS | {"classifier.activation": "tanh"}

    def options(self) -> dict[str, Any]:
        return super().options() | {"hidden_act": "gelu_pytorch_tanh"}

    def always_unit(self) -> bool:
        return self.normalises is not False and self.contents.tokenizer == "bert"

    def dense(self) -> dict[str, Dense]:
        """A cross-encoder's. Its score is the logit."""
        if (classifier := self.entries.get(f"{CLASSIFIER}.weight")) is None:
            return {}
        if (labels := classifier.shape[0]) != 1 and len(classifier.shape) > 1:
            raise BadField(f"it is a classifier with {labels} labels. A model that reranks has one.")
        if f"{POOLER}.weight" not in self.entries:
            raise BadField(
                f"it is a cross-encoder without its pooler, the tensor {POOLER}.weight, which llama.cpp's "
                "converter drops from BERT. Its scores would be noise. Serve the model's safetensors."
            )
        hidden = self.hidden_size
        layers = {POOLER: Dense(hidden, hidden, activation="tanh"), CLASSIFIER: Dense(hidden, 1)}
        return {name: replace(layer, biased=f"{name}.bias" in self.entries) for name, layer in layers.items()}

    def pooling(self) -> Pooling | None:
        if dense := self.dense():
            return Pooling("score", ("cls",), self.max_position_embeddings, tuple(dense.values()))
        return super().pooling()


class GgufNomicBert(GgufEncoder):
    NAME, FAMILY = "nomic-bert", NomicBert

    def options(self) -> dict[str, Any]:
        return super().options() | {"rope_parameters": self.rope()}
