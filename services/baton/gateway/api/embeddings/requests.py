"""The bodies of `/v1/embeddings` and `/v1/rerank`, with the fields that other servers have added to them."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainValidator, model_validator

from baton.gateway.api.common.generation_body import PositiveLimit
from baton.gateway.api.common.openai_body import ASKED_TIERS, AskedTier
from baton.gateway.api.common.route_body import ModelName
from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import JsonBody
from baton.gateway.run.embedding import EmbeddingRequest, RerankRequest
from baton.gateway.run.embedding_inputs import Input, Side, TextRole, Truncation
from baton.model.fields import Integer

Positive = Annotated[Integer, Field(ge=1)]
InputType = Literal["query", "search_query", "document", "search_document", "passage"]
USE_PROMPT = "Put it in the text, or name one of the model's prompts in `prompt_name`."


def _is_ids(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int}


def _inputs(value: Any) -> tuple[Input, ...]:
    if value == [] or not isinstance(value, str | list):
        raise ValueError("Input should be a text, a list of token ids, or a list of one or more of those")
    listed = [value] if isinstance(value, str) or type(value[0]) is int else value
    for index, each in enumerate(listed):
        if not (isinstance(each, str) or (each and _is_ids(each))):
            where = f"input[{index}]" if listed is value else "input"
            raise ApiError(
                f"`{where}` must be a text or a list of token ids; got {quote(each)}.", param=where
            )
    return tuple(each if isinstance(each, str) else tuple(each) for each in listed)


def _text(value: object, where: str) -> str:
    text = value.get("text") if isinstance(value, dict) and not value.get("image") else value
    if not isinstance(text, str):
        message = f"`{where}` must be a text, or an object with `text` and no image; got {quote(value)}."
        raise ApiError(message, param=where)
    return text


class PooledBody(JsonBody):
    """`refused` has the fields that would change the answer: the values that ask for nothing, and advice."""

    refused: ClassVar[dict[str, tuple[tuple[object, ...], str]]] = {
        "instruction": ((), "Put it in the text."),
        **dict.fromkeys(("image", "images"), ((), "Only texts are embedded and ranked.")),
        "chat_template": ((), "Leave it out."),
        "chat_template_kwargs": ((), "Leave it out."),
    }

    model: ModelName | None = None
    truncate_prompt_tokens: PositiveLimit | None = None  # vLLM's
    truncate: Literal[False, True, "NONE", "START", "END"] = False  # Jina's and Ollama's; Cohere's
    truncation: bool = False  # Voyage's
    truncation_side: Side | None = None
    service_tier: AskedTier = "auto"

    @model_validator(mode="before")
    @classmethod
    def _refuse_by_name(cls, data: object) -> object:
        for name, (idle, advice) in cls.refused.items():
            if isinstance(data, dict) and data.get(name) not in (None, "", [], {}, *idle):
                raise ApiError(
                    f"`{name}` is {quote(data[name])}, which is not supported on this route, and ignoring it "
                    f"would change the answer. {advice}",
                    param=name,
                    code="unsupported_parameter",
                )
        return data

    def _truncation(self, document_tokens: int | None = None) -> Truncation | bool:
        tokens = self.truncate_prompt_tokens
        if not (tokens or document_tokens or self.truncation or self.truncate not in (False, "NONE")):
            return False
        side = "left" if self.truncate == "START" else self.truncation_side
        return Truncation(None if tokens == -1 else tokens, side, document_tokens)


class EmbeddingsBody(PooledBody):
    refused: ClassVar = PooledBody.refused | {
        "messages": ((), "Use `input`."),
        "task": (("embed",), USE_PROMPT),
        "late_chunking": ((False,), "Leave it out."),
        "embed_dtype": (("float32",), "Convert the vectors yourself."),
        "output_dtype": (("float",), "Convert the vectors yourself."),
        "embedding_type": (("float",), "Use `encoding_format`."),
        "endianness": (("native", "little"), "Leave it out."),
        "output_dimension": ((), "Use `dimensions`."),
        "embd_normalize": ((), "Use `normalize`."),
        "use_activation": ((True,), "Use `normalize`."),
    }

    input: Annotated[tuple[Input, ...], PlainValidator(_inputs, str | list[int] | list[str | list[int]])]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Positive | None = None
    normalize: bool | None = None
    normalized: bool | None = None  # Jina's name for it
    add_special_tokens: bool = True
    prompt_name: str | None = None
    input_type: InputType | None = None

    def to_request(self) -> EmbeddingRequest:
        role: TextRole = "query" if self.input_type in ("query", "search_query") else "document"
        return EmbeddingRequest(
            self.input,
            truncate=self._truncation(),
            dimensions=self.dimensions,
            normalize=self.normalized if self.normalize is None else self.normalize,
            prompt_name=self.prompt_name,
            role=role if self.input_type else None,
            add_special_tokens=self.add_special_tokens,
            tier=ASKED_TIERS.get(self.service_tier),
        )


class RerankBody(PooledBody):
    refused: ClassVar = PooledBody.refused | {
        "texts": ((), "Use `documents`."),
        "rank_fields": ((["text"],), "Send each document as the one text that is to be ranked."),
        "max_chunks_per_doc": ((1,), "Split long documents yourself."),
        "max_tokens_per_query": ((0,), "Use `truncate_prompt_tokens`."),
        "raw_scores": ((False,), "Scores are as the model's files define them."),
        "use_activation": ((True,), "Scores are as the model's files define them."),
        "return_embeddings": ((False,), "Use /v1/embeddings."),
    }

    query: Annotated[str, PlainValidator(lambda value: _text(value, "query"), str | dict[str, Any])]
    documents: list[Any] = Field(json_schema_extra={"items": {"type": ["string", "object"]}})
    top_n: Annotated[Integer, Field(ge=0)] = 0  # 0 is all
    top_k: Annotated[Integer, Field(ge=0)] = 0  # Voyage's name for it
    return_documents: bool | None = None  # None: as the route has it
    max_tokens_per_doc: Annotated[Integer, Field(ge=0)] = 0

    def to_request(self) -> RerankRequest:
        return RerankRequest(
            self.query,
            tuple(_text(each, f"documents[{index}]") for index, each in enumerate(self.documents)),
            truncate=self._truncation(self.max_tokens_per_doc or None),
            tier=ASKED_TIERS.get(self.service_tier),
        )
