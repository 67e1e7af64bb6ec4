"""BERT, RoBERTa and XLM-RoBERTa: encoders with a table of positions, which embed a text or score a pair."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from baton.model.blocks import Body, Mlp
from baton.model.config.encoder_family import EncoderFamily
from baton.model.config.family import QKV
from baton.model.config.pooling_files import activation_named
from baton.model.config.tensor_names import projections
from baton.model.encoder import BidirectionalAttention, Dense, InputEmbedding, Pooling
from baton.model.fields import BadField, Count, JsonFields, Whole

BERT_ATTENTION = projections(
    **{role: f"attention.self.{role}" for role in QKV},
    output="attention.output.dense",
    sum_norm="attention.output.LayerNorm",
)
BERT_MLP = projections(up="intermediate.dense", down="output.dense", sum_norm="output.LayerNorm")


class CrossEncoderKeys(JsonFields):
    activation_fn: str | None = None


class Bert(EncoderFamily):
    TYPE, ARCHITECTURE = "bert", "BertModel"
    OTHER_ARCHITECTURES: ClassVar[tuple[str, ...]] = (
        "BertForSequenceClassification",
        "BertForMaskedLM",
        "BertForPreTraining",
    )
    DEFAULTS = {"max_position_embeddings": 512, "vocab_size": 30522}

    STEM, LAYER_PREFIX, EMBEDDING_NORM = "bert.", "encoder.layer.{}.", "embeddings.LayerNorm"
    DENSE = ("pooler.dense", "classifier")
    NAMINGS = {InputEmbedding: [{}], BidirectionalAttention: [BERT_ATTENTION], Mlp: [BERT_MLP]}
    FIXED_OPTIONS = {
        "position_embedding_type": (("absolute",), "Positions must be absolute."),
        "is_decoder": ((False,), "Baton runs this family only as an encoder."),
        "add_cross_attention": ((False,), "Baton has no cross-attention."),
    }

    hidden_act: Literal["gelu", "gelu_python", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"] = "gelu"
    id2label: dict[str, Any] | None = None
    num_labels: Count | None = None
    sentence_transformers: CrossEncoderKeys | None = None
    sbert_ce_default_activation_function: str | None = None

    @property
    def has_rope(self) -> bool:
        return False

    def input_embedding(self) -> InputEmbedding:
        return InputEmbedding(self.hidden_size, self.max_position_embeddings, self.type_vocab_size)

    def mixer(self, layer: int) -> Body:
        return self.bidirectional(biased=(*QKV, "output"))

    def feed_forward(self, layer: int) -> Body:
        mlp = Mlp(self.hidden_size, self.intermediate_size, ("up", "down"), "ungated_gelu")
        is_exact = self.hidden_act in ("gelu", "gelu_python")
        return mlp if is_exact else replace(mlp, activation="ungated_gelu_tanh")

    def pooling(self) -> Pooling:
        if not any(str(each).endswith("ForSequenceClassification") for each in self.architectures):
            return super().pooling()
        if (labels := len(self.id2label or ()) or self.num_labels or 2) != 1:
            raise BadField(f"it is a classifier with {labels} labels. A model that reranks has one.")
        own = self.sentence_transformers and self.sentence_transformers.activation_fn
        key = "sentence_transformers.activation_fn" if own else "sbert_ce_default_activation_function"
        last = activation_named(key, own or self.sbert_ce_default_activation_function or "torch.nn.Sigmoid")
        hidden = self.hidden_size
        dense = Dense(hidden, hidden, activation="tanh"), Dense(hidden, 1, activation=last)
        return Pooling("score", ("cls",), self.longest, dense)


class Roberta(Bert):
    TYPE, ARCHITECTURE = "roberta", "RobertaModel"
    OTHER_ARCHITECTURES = ("RobertaForSequenceClassification", "RobertaForMaskedLM")
    DEFAULTS = Bert.DEFAULTS | {"vocab_size": 50265}
    STEM, DENSE = "roberta.", ("classifier.dense", "classifier.out_proj")

    pad_token_id: Whole = 1

    @property
    def longest(self) -> int:
        if (longest := self.max_position_embeddings - self.pad_token_id - 1) < 1:
            expected = f"above pad_token_id + 1 ({self.pad_token_id + 1})"
            raise BadField.wrong("max_position_embeddings", self.max_position_embeddings, expected)
        return longest

    def input_embedding(self) -> InputEmbedding:
        return replace(super().input_embedding(), padding_token=self.pad_token_id)


class XlmRoberta(Roberta):
    TYPE, ARCHITECTURE = "xlm-roberta", "XLMRobertaModel"
    OTHER_ARCHITECTURES = ("XLMRobertaForSequenceClassification", "XLMRobertaForMaskedLM")
    DEFAULTS = Bert.DEFAULTS
