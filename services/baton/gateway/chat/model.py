"""A served model as the gateway knows it: names, limits, vocabulary, chat template and defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from baton.gateway.chat.defaults import with_defaults
from baton.gateway.chat.generation_config import GenerationConfig
from baton.gateway.chat.template import ChatTemplate
from baton.gateway.chat.tools.capabilities import TemplateCapabilities, find_capabilities
from baton.gateway.chat.vocabulary import Vocabulary
from baton.gateway.errors import ApiError, quote
from baton.gateway.request import Conversation, Message, Prompt, RawText, Request, SightNeed
from baton.model.checkpoint.model_name import HUB_ADDRESS
from baton.model.encoder import Pooling
from baton.model.vision import TowerSpec
from baton.protocol.defaults import RequestDefaults
from baton.protocol.leases import FileVersions

SUPPRESSING_BIAS = -1e9
NO_TEMPLATE = "This model has no chat template."
KINDS = {
    None: "a model that generates text. Use /v1/chat/completions",
    "embedding": "an embedding model. Use /v1/embeddings",
    "score": "a reranking model. Use /v1/rerank",
}


@dataclass(frozen=True)
class ServedModel:
    name: str
    aliases: tuple[str, ...]
    quant: str
    vocab: int  # the model's ids; the tokenizer may have fewer or more
    context: int
    vocabulary: Vocabulary
    template: ChatTemplate | str  # or the reason that there is none
    named_tokens: Mapping[str, str]
    eos: tuple[int, ...]
    turn_ends: tuple[int, ...]  # not in `eos`; the templates end a reply with them
    generation: GenerationConfig
    chat_bos: int | None = None  # starts a chat's prompt, whether or not the template writes it
    versions: FileVersions = field(default_factory=FileVersions)  # the files that it was read from
    # Each of these defaults outranks those before it, and `generation`.
    own_defaults: RequestDefaults = field(default_factory=RequestDefaults)  # from the model's files
    defaults: RequestDefaults = field(default_factory=RequestDefaults)  # the operator's
    alias_defaults: Mapping[str, RequestDefaults] = field(default_factory=dict)
    examples: tuple[Message, ...] = ()  # turns that begin every conversation
    pooling: Pooling | None = None  # of a model that gives vectors or scores, and no text
    dimensions: int = 0  # of those vectors
    causal: bool = True
    tower: TowerSpec | None = None  # of a model that reads images
    why_no_tower: str = ""  # sentences, where there is more to say than that it reads only text
    max_image_tokens: int | None = None

    def wrong_task(self, asked: str) -> ApiError:
        """The refusal of a request that is for another kind of model."""
        kind = KINDS[self.pooling.kind if self.pooling else None]
        message = f"{quote(self.name)} cannot {asked}: it is {kind}, or name another model."
        return ApiError(message, param="model", code="wrong_model_task")

    def require_generating(self) -> None:
        if self.pooling:
            raise self.wrong_task("chat or generate text")

    def blind_to(self, need: SightNeed) -> ApiError:
        """The refusal of a model that has no tower."""
        cause = f"The model {quote(self.name)} reads only text. {self.why_no_tower}".rstrip()
        message = f"{need.refusal}. {cause} Take it out, or name a model that reads images."
        return ApiError(message, param=need.param, code="images_not_supported")

    @cached_property
    def without_tower(self) -> Callable[[str], "ServedModel"]:
        """Takes the cause. The model is kept, since a new one would probe its template again."""
        return lru_cache(1)(lambda cause: replace(self, tower=None, why_no_tower=cause))

    @cached_property
    def for_images(self) -> "ServedModel":
        """It also keeps a client's text from becoming one of the markers around an image."""
        assert self.tower
        vocabulary = self.vocabulary.reserving(self.tower.processor.marker_pattern)
        return self if vocabulary is self.vocabulary else replace(self, vocabulary=vocabulary)

    @property
    def tool_template(self) -> ChatTemplate | None:
        """The one named `tool_use`."""
        return None if isinstance(self.template, str) else self.template.for_tools

    @cached_property
    def capabilities(self) -> TemplateCapabilities:
        """Only of a model that has a template."""
        assert isinstance(self.template, ChatTemplate)
        return self._capabilities_of(self.template, for_tools=False)

    @cached_property
    def _tool_capabilities(self) -> TemplateCapabilities:
        assert self.tool_template
        return self._capabilities_of(self.tool_template, for_tools=True)

    def _capabilities_of(self, template: ChatTemplate, for_tools: bool) -> TemplateCapabilities:
        found = find_capabilities(template, self.named_tokens, self.vocabulary.added, for_tools)
        return replace(found, mends_last_reply=True)

    def template_for(self, with_tools: bool) -> tuple[ChatTemplate, TemplateCapabilities]:
        """What writes a conversation that has tools, or has none. Only of a model that has a template."""
        if with_tools and self.tool_template:
            return self.tool_template, self._tool_capabilities
        assert isinstance(self.template, ChatTemplate)
        return self.template, self.capabilities

    def configured_for(self, asked: str | None) -> RequestDefaults:
        """The operator's defaults for a client that calls the model so."""
        names = (asked, asked.removesuffix(":latest")) if asked else (self.name,)
        alias = next((name for name in names if name in self.aliases), None)
        if alias is None and _plain(names[0]) != _plain(self.name):
            alias = next((each for each in self.aliases if any(fnmatchcase(n, each) for n in names)), None)
        return self.alias_defaults.get(alias or "", self.defaults).over(self.defaults)

    def defaults_for(self, asked: str | None) -> RequestDefaults:
        return self.configured_for(asked).over(self.own_defaults)

    def with_own_settings(self, request: Request) -> Request:
        """The request, with its defaults, and the stops and suppressed tokens that the model's files add."""
        request = replace(request, prompts=tuple(map(self._as_taken, request.prompts)))
        request = with_defaults(request, self.defaults_for(request.asked_as), self.examples)
        stops = not request.ignore_eos
        ends = self.turn_ends if stops and any(isinstance(p, Conversation) for p in request.prompts) else ()
        # A stop string could cut a constrained reply short, and leave it invalid.
        strings = self.generation.stop_strings if stops and not request.constraint else ()
        return replace(
            request,
            stop=(*request.stop, *(each for each in strings if each not in request.stop)),
            stop_token_ids=(*request.stop_token_ids, *ends),
            logit_bias={**dict.fromkeys(self.generation.suppressed, SUPPRESSING_BIAS), **request.logit_bias},
        )

    def _as_taken(self, prompt: Prompt) -> Prompt:
        is_bare = self.template == NO_TEMPLATE
        if is_bare and isinstance(prompt, Conversation) and prompt.or_bare and not prompt.images:
            return RawText(prompt.messages[-1].content, context=prompt.context)
        return prompt


def _plain(name: str) -> str:
    """Without what clients may spell either way."""
    return HUB_ADDRESS.sub("", name.casefold()).removesuffix(":latest")
