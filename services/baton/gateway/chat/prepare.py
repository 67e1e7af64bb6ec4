"""From a request to the mesh's jobs: tokenize, apply the model's defaults, and check its limits.

Pure and blocking. Whatever can be wrong with a request, but for its images' files, is found here at the
latest. Images come measured, which gives their tokens, and the jobs get their tiles afterwards.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import Field

from baton.gateway.access.cost import RequestCost
from baton.gateway.chat.defaults import taken_by
from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prompts.conversation import parser_config_for
from baton.gateway.chat.prompts.encoding import check_ids, encode_in_full, encode_prompt
from baton.gateway.chat.prompts.truncation import shortened
from baton.gateway.chat.sight import NO_IMAGES, MeasuredImages, PlacedImage
from baton.gateway.chat.template import ChatTemplate
from baton.gateway.chat.tools.parser_config import ParserConfig
from baton.gateway.errors import ApiError, ContextExceeded, unsupported
from baton.gateway.limits import MAX_PREDICTION_TOKENS, MAX_SEQUENCES
from baton.gateway.mesh.interface import Job, JobTile
from baton.gateway.request import (
    RANDOM_SEED,
    Conversation,
    OneOfTexts,
    Prompt,
    RawText,
    Regex,
    Request,
)
from baton.protocol.defaults import RequestDefaults
from baton.protocol.sampling import BusRecord, Count, Sampling

REPLY_SHARE = 4  # a truncated prompt leaves up to one part in so many of the context for the reply
BYTES_A_TOKEN = 4  # of text, roughly


class ReceiptTerms(BusRecord):
    """What a receipt states beyond the jobs."""

    context: Count
    date: str | None  # ISO 8601, where the template reads it
    scored: bool  # the client asked for log-probabilities too; a receipt alone shows none
    defaults: RequestDefaults | None = Field(default=None, exclude_if=lambda given: given is None)
    max_image_tokens: Count | None = Field(default=None, exclude_if=lambda given: given is None)


@dataclass(frozen=True, slots=True)
class PreparedRequest:
    request: Request
    seed: int  # as the client gave it, or is told it
    jobs: tuple[Job, ...]  # `n` in a row for each prompt
    parser_config: ParserConfig = field(default_factory=ParserConfig)
    receipt: ReceiptTerms | None = None
    images: tuple[tuple[PlacedImage, ...], ...] = ()  # for each prompt, if any has one
    max_image_tokens: int | None = None  # the limit that they were scaled to
    warnings: tuple[str, ...] = ()

    @property
    def placed(self) -> list[PlacedImage]:
        return [each for prompt in self.images for each in prompt]

    def with_tiles(self, tiles: Sequence[tuple[JobTile, ...]]) -> "PreparedRequest":
        """`tiles` are for each prompt, or for none."""
        if not any(tiles):
            return self
        jobs = (replace(job, images=tiles[index // self.request.n]) for index, job in enumerate(self.jobs))
        return replace(self, jobs=tuple(jobs))

    def under(self, grammar: str) -> "PreparedRequest":
        """Raises a 400 if the grammar takes the request past its limit."""
        if not grammar:
            return self
        cost = RequestCost(self.request, len(grammar))
        for prompt, job in zip(self.request.prompts, self.jobs[:: self.request.n], strict=True):
            cost.add_prompt(job, _param(prompt))
        jobs = (
            replace(job, sampling=job.sampling.model_copy(update={"grammar": grammar})) for job in self.jobs
        )
        return replace(self, jobs=tuple(jobs))


def _least_grammar(request: Request) -> int:
    """Characters. Known before a grammar is written or compiled, which takes far longer."""
    match request.constraint:
        case OneOfTexts(options):
            return sum(map(len, options))
        case Regex(pattern):
            return len(pattern) // 2
    return 0


def prepare_request(
    model: ServedModel,
    request: Request,
    context: int,
    spare_seed: int,
    now: datetime | None = None,
    images: MeasuredImages = NO_IMAGES,
) -> PreparedRequest:
    """`now` is the date that a template reads and a receipt records."""
    model.require_generating()
    configured = taken_by(request, model.configured_for(request.asked_as))
    request = model.with_own_settings(request)
    sequences = len(request.prompts) * request.n
    if sequences > MAX_SEQUENCES:
        raise ApiError(
            f"The prompts times `n` make {sequences} sequences; the limit is {MAX_SEQUENCES}.", param="n"
        )
    cost = RequestCost(request, _least_grammar(request))
    seed = spare_seed if request.seed is None or request.seed == RANDOM_SEED else request.seed
    sampling = _sampling(model, request, seed)
    prediction: tuple[int, ...] = ()
    jobs: list[Job] = []
    placed: list[tuple[PlacedImage, ...]] = []
    ids: dict[int, int] = {}
    parser_config = ParserConfig(free=request.constraint is None)
    date = None
    for prompt in request.prompts:
        if now and isinstance(prompt, Conversation) and _reads_date(model):
            prompt, date = replace(prompt, date=now), now.isoformat()
        param = _param(prompt)
        _require_sight(model, prompt)
        prompt = _truncated(model, prompt, context, request.max_tokens, images)
        tokens, reasoning, own_images = encode_in_full(model, prompt, context, images)
        placed.append(own_images)
        if tokens is None:
            raise ContextExceeded(context, None, param)
        if isinstance(prompt, Conversation):  # a request's conversations differ only in their text
            parser_config = parser_config_for(model, prompt, reasoning, request.constraint is not None)
        if not tokens or (isinstance(prompt, RawText) and not prompt.text):
            raise ApiError("The prompt is empty.", param=param)
        room = context - len(tokens)
        if room < (0 if request.max_tokens == 0 else 1):
            raise ContextExceeded(context, len(tokens), param)
        check_ids(model, tokens, param)
        if not isinstance(prompt, tuple):  # one object for each id takes a quarter of the memory
            tokens = tuple(map(ids.setdefault, tokens, tokens))
        if not jobs:  # not sooner, so that a prompt that is refused costs no more than itself
            prediction = _prediction(model, request.prediction or "", parser_config.markers)
        max_tokens = room if request.max_tokens is None else min(room, request.max_tokens)
        jobs += choice_jobs(tokens, sampling, max_tokens, request.n, prediction)
        cost.add_prompt(jobs[-1], param)
    image_limit = model.max_image_tokens if any(placed) else None
    terms = ReceiptTerms(
        context=context,
        date=date,
        scored=request.logprobs is not None,
        defaults=configured if configured.given else None,
        max_image_tokens=image_limit,
    )
    receipt = terms if request.receipt else None
    return PreparedRequest(
        request, seed, tuple(jobs), parser_config, receipt, tuple(placed) * any(placed), image_limit
    )


def choice_jobs(
    prompt: tuple[int, ...], sampling: Sampling, max_tokens: int, n: int, prediction: tuple[int, ...]
) -> list[Job]:
    """One prompt's `n` jobs."""
    updates = ({"max_tokens": max_tokens, "choice": choice} for choice in range(n))
    return [Job(prompt, sampling.model_copy(update=update), prediction=prediction) for update in updates]


def encode_request(
    model: ServedModel, request: Request, context: int, limit: int, images: MeasuredImages = NO_IMAGES
) -> tuple[int, ...] | None:
    """As `encode_prompt`, for a request's one prompt, as it would be to be answered."""
    request = model.with_own_settings(request)
    (prompt,) = request.prompts
    _require_sight(model, prompt)
    return encode_prompt(model, _truncated(model, prompt, context, request.max_tokens, images), limit, images)


def _require_sight(model: ServedModel, prompt: Prompt) -> None:
    """Raises a 400 for what the request says of images, if the model would ignore it."""
    if isinstance(prompt, RawText) and prompt.images and not model.tower and (need := prompt.images[0].need):
        raise model.blind_to(need)
    if not isinstance(prompt, Conversation):
        return
    if model.tower and model.tower.image_token in prompt.context:
        raise ApiError(
            "`context` holds an image's tokens, but not its pixels, so the model could not see it. Leave "
            "`context` out and send the image again, or use /api/chat.",
            param="context",
        )
    if not model.tower:
        if need := next(filter(None, (prompt.need, *(image.need for image in prompt.images))), None):
            raise model.blind_to(need)
    elif name := prompt.unread_image or (prompt.unread_setting if prompt.images else None):
        raise unsupported(name, "Send each image as a part of a message, where `detail` may lower its size.")


def _truncated(
    model: ServedModel, prompt: Prompt, context: int, reply: int | None, images: MeasuredImages
) -> Prompt:
    if not (isinstance(prompt, Conversation) and prompt.truncate):
        return prompt
    most = context - max(1, min(reply or context, context // REPLY_SHARE))

    def fits(conversation: Conversation) -> bool:
        tokens = encode_prompt(model, conversation, most, images)
        return tokens is not None and len(tokens) <= most

    sizes = {image: BYTES_A_TOKEN * measured.tokens for image, measured in images.items()}
    return shortened(prompt, fits, context, sizes)  # a step is a quarter of the context


def _prediction(model: ServedModel, text: str, markers: Collection[str]) -> tuple[int, ...]:
    if not text:
        return ()
    vocabulary = model.vocabulary
    if not vocabulary.far_exceeds(text, MAX_PREDICTION_TOKENS):
        tokens = vocabulary.encode_shielded(vocabulary.shield(text, markers))
        if len(tokens) <= MAX_PREDICTION_TOKENS:
            return tuple(token for token in tokens if token < model.vocab)  # it cannot say the others
    raise ApiError(
        f"`prediction` is over the limit of {MAX_PREDICTION_TOKENS} tokens. Shorten it, or leave it out.",
        param="prediction",
    )


def _sampling(model: ServedModel, request: Request, seed: int) -> Sampling:
    check_ids(model, request.logit_bias, "logit_bias")
    check_ids(model, request.stop_token_ids, "stop_token_ids")
    stop_tokens = {*request.stop_token_ids, *(() if request.ignore_eos else model.eos)}
    # A special token adds no text, so a stop string that names one has to match it by id.
    special = model.vocabulary.special
    stop_tokens.update(special[s] for s in request.stop if special.get(s, model.vocab) < model.vocab)
    settings = {
        name: default if (value := getattr(request, name)) is None else value
        for name, default in model.generation.defaults
    }
    if not 0 < settings["top_k"] < model.vocab:
        settings["top_k"] = 0
    sampling = Sampling(
        max_tokens=0,
        seed=seed % 2**64,
        presence_penalty=request.presence_penalty or 0.0,
        frequency_penalty=request.frequency_penalty or 0.0,
        logit_bias=tuple(sorted(request.logit_bias.items())),
        stop_tokens=tuple(sorted(stop_tokens)),
        logprobs=(request.logprobs or 0) if request.receipt else request.logprobs,
        score_prompt=request.echo and request.logprobs is not None,
        **settings,
    )
    window = max(request.penalty_window or 0, 0) if sampling.penalises else 0
    return sampling.model_copy(update={"penalty_window": window})


def _reads_date(model: ServedModel) -> bool:
    return any(
        isinstance(each, ChatTemplate) and each.reads_date for each in (model.template, model.tool_template)
    )


def _param(prompt: Prompt) -> str:
    return "messages" if isinstance(prompt, Conversation) else "prompt"
