"""From a prompt of any kind to its tokens, with the places of its images. Pure and blocking."""

from collections.abc import Collection
from typing import NamedTuple

from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prompts.conversation import render
from baton.gateway.chat.sight import NO_IMAGES, ImageSlots, MeasuredImages, PlacedImage
from baton.gateway.chat.template import ChatTemplate, TemplateFailure
from baton.gateway.chat.tools.parser_config import ReasoningState
from baton.gateway.errors import ApiError
from baton.gateway.request import (
    Conversation,
    Infill,
    Prompt,
    RawText,
)

# The fill-in-the-middle tokens of each family: before the prefix, before the suffix, and before the middle.
_INFILL_TOKENS = (
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<\uff5cfim▁begin\uff5c>", "<\uff5cfim▁hole\uff5c>", "<\uff5cfim▁end\uff5c>"),
)


class EncodedPrompt(NamedTuple):
    tokens: tuple[int, ...] | None  # None: too far past the limit to be worth counting
    reasoning: ReasoningState = "over"
    images: tuple[PlacedImage, ...] = ()


def encode_prompt(
    model: ServedModel, prompt: Prompt, limit: int, images: MeasuredImages = NO_IMAGES
) -> tuple[int, ...] | None:
    """A prompt's tokens; None if it is too far past `limit` to be worth counting."""
    return encode_in_full(model, prompt, limit, images).tokens


def encode_in_full(model: ServedModel, prompt: Prompt, limit: int, images: MeasuredImages) -> EncodedPrompt:
    vocabulary = model.vocabulary
    if isinstance(prompt, tuple):
        return EncodedPrompt(prompt)
    if isinstance(prompt, RawText):
        if vocabulary.far_exceeds(prompt.text, limit):
            return EncodedPrompt(None)
        if prompt.parts:
            return _encode_raw_images(model, prompt, limit, images)
        check_ids(model, prompt.context, "context")
        ids = vocabulary.encode(prompt.text, prompt.add_special_tokens and not prompt.context)
        return EncodedPrompt((*prompt.context, *ids))
    if isinstance(prompt, Infill):
        if vocabulary.far_exceeds(prompt.prefix + prompt.suffix, limit):
            return EncodedPrompt(None)
        return EncodedPrompt(_encode_infill(model, prompt))
    seen = [images[image] for image in prompt.images if image in images]
    if not seen:
        return _encode_chat(model, prompt, limit, None)
    if sum(each.tokens for each in seen) > 2 * limit:
        return EncodedPrompt(None)
    assert model.tower
    slots = ImageSlots(model.tower, model.for_images.vocabulary, images)
    tokens, reasoning, _ = _encode_chat(model.for_images, prompt, limit, slots)
    if tokens is None:
        return EncodedPrompt(None)
    tokens, placed = slots.filled(tokens, len(prompt.context))
    return EncodedPrompt(tokens, reasoning, placed)


def _encode_raw_images(
    model: ServedModel, prompt: RawText, limit: int, images: MeasuredImages
) -> EncodedPrompt:
    assert model.tower
    if (placeholder := model.tower.processor.placeholder) in prompt.text:
        message = f"`prompt` holds {placeholder}. Write only each image's tag, and Baton adds its tokens."
        raise ApiError(message, param="prompt")
    if sum(images[image].tokens for image in prompt.images) > 2 * limit:
        return EncodedPrompt(None)
    slots = ImageSlots(model.tower, model.vocabulary, images)
    ids = model.vocabulary.encode(slots.raw(prompt.parts), prompt.add_special_tokens)
    tokens, placed = slots.filled(ids, 0)
    return EncodedPrompt(tokens, images=placed)


def _encode_chat(
    model: ServedModel, prompt: Conversation, limit: int, slots: ImageSlots | None
) -> EncodedPrompt:
    vocabulary = model.vocabulary
    # Ahead of the template, which may leave out parts of earlier replies but keeps the rest.
    kept = "".join(message.content for message in prompt.messages if message.role != "assistant")
    if vocabulary.far_exceeds(kept, limit):
        return EncodedPrompt(None)
    text, reasoning = render(model, prompt, slots)
    if vocabulary.far_exceeds(vocabulary.unshield(text), limit):
        return EncodedPrompt(None)
    tokens = tuple(vocabulary.encode_shielded(text))
    if prompt.context:
        check_ids(model, prompt.context, "context")
        # A BOS that the template writes again for each turn, as SmolLM2's does, marks a turn and stays.
        bos = vocabulary.added.get(model.named_tokens.get("bos_token", ""), model.chat_bos)
        begins_text = tokens[:1] == (bos,) and bos not in tokens[1:]
        return EncodedPrompt((*prompt.context, *tokens[begins_text:]), reasoning)
    if model.chat_bos is not None and tokens[:1] != (model.chat_bos,):
        tokens = (model.chat_bos, *tokens)
    return EncodedPrompt(tokens, reasoning)


def _encode_infill(model: ServedModel, prompt: Infill) -> tuple[int, ...]:
    vocabulary = model.vocabulary
    start = [token for token in vocabulary.encode("", True)[:1] if token not in model.eos]
    before, after = vocabulary.shield(prompt.prefix), vocabulary.shield(prompt.suffix)
    try:
        if isinstance(model.template, ChatTemplate) and (text := model.template.infill(before, after)):
            tokens = vocabulary.encode_shielded(text)
            return (*(start if tokens[:1] != start else ()), *tokens)
    except TemplateFailure as error:
        reason = vocabulary.unshield(str(error))
        raise ApiError(f"The model's template refused the text: {reason}", param="suffix") from error
    for prefix, suffix, middle in _INFILL_TOKENS:
        if all(len(vocabulary.encode(token)) == 1 for token in (prefix, suffix, middle)):
            return (*start, *vocabulary.encode_shielded(prefix + before + suffix + after + middle))
    raise ApiError(
        "`suffix` is not supported by this model, which has no fill-in-the-middle tokens. Leave it out.",
        param="suffix",
        code="unsupported_parameter",
    )


def check_ids(model: ServedModel, ids: Collection[int], param: str) -> None:
    for token in (min(ids, default=0), max(ids, default=0)):
        if not 0 <= token < model.vocab:
            raise ApiError(
                f"`{param}` holds the token id {token}; this model's ids run from 0 to {model.vocab - 1}.",
                param=param,
            )
