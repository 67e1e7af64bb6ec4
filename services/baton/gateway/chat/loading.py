"""Opens a model by name, and loads what a gateway needs of it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import structlog

from baton.gateway.chat import generation_config
from baton.gateway.chat.model import NO_TEMPLATE, ServedModel
from baton.gateway.chat.ollama.layers import read_layers
from baton.gateway.chat.ollama.template_choice import choose_template
from baton.gateway.chat.reasoning_markers import is_marker
from baton.gateway.chat.template import (
    ChatTemplate,
    TemplateFailure,
    configured_sources,
    named_template,
    read_template,
)
from baton.gateway.chat.tools.formats import FORMATS, detect_format
from baton.gateway.chat.vocabulary import Vocabulary
from baton.gateway.options import ServedModelOptions
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.file_names import (
    NAMED_TEMPLATES,
    PROCESSOR_TEMPLATE,
    TEMPLATE,
    TEMPLATE_CONFIGS,
    prefers_processor_template,
)
from baton.model.checkpoint.model_name import usual_name
from baton.model.describe import reserves_all_markup
from baton.model.errors import ModelError
from baton.model.spec import ModelSpec
from baton.model.tokenizer.declared import CHAT_BOS, CONFIG, DeclaredTokens, read_declared
from baton.model.tokenizer.reader import ModelFiles, Tokenizer, declared_tokens, read_tokenizer
from baton.protocol.defaults import RequestDefaults
from baton.protocol.errors import SetupError
from baton.protocol.leases import FileVersions
from baton.text.decoding import decode_text
from baton.worker.reopening import may_follow, open_like, versions_of

# For the families that ship no template, by `model_type`.
SUPPLIED_TEMPLATES = {"deepseek_v32": Path(__file__).with_name("deepseek_v32.jinja")}


def open_model(options: ServedModelOptions, wanted: FileVersions | None = None) -> ServedModel:
    """The versions that a batcher serves, or with none given, what this machine has."""
    template = read_template(options.chat_template) if options.chat_template else None
    checkpoint = open_like(options.model, options.revision, wanted, options.mmproj)
    versions = versions_of(checkpoint, options.revision)
    pinned = options.revision
    if wanted and pinned and not may_follow(pinned, wanted) and wanted.commit != versions.commit:
        served = wanted.commit or "a folder"
        raise ModelError(f"its batcher serves {served}, and this gateway has --revision {pinned}.")
    if wanted and wanted.text_digest != versions.text_digest:
        raise ModelError(
            "its config, tokenizer or template here is not the batcher's. Give both the same files."
        )
    spec = checkpoint.spec
    context = min(spec.context, options.max_context or spec.context)
    if spec.pooling:
        model = load_pooling_model(checkpoint, spec, context)
    else:
        model = load_model(checkpoint, vocab=spec.vocab, context=context, template=template)
        model = with_tower(model, checkpoint, options.max_image_tokens)
    checkpoint.check_unchanged()
    if model.why_no_tower:
        structlog.get_logger().info(
            "only the text model is served; its towers are skipped",
            model=model.name,
            reason=model.why_no_tower,
        )
    return replace(
        model,
        aliases=tuple(options.aliases),
        quant=options.quant,
        versions=wanted or versions,
        defaults=options.model_defaults or RequestDefaults(),
        alias_defaults=options.alias_defaults or {},
    )


def with_tower(
    model: ServedModel, checkpoint: Checkpoint, max_image_tokens: int | None = None
) -> ServedModel:
    """`model` was loaded from the checkpoint. No weights are read."""
    if not (tower := checkpoint.tower):
        cause = checkpoint.why_no_tower.replace(checkpoint.name, model.name)  # and not its path
        return replace(model, why_no_tower=cause.removeprefix(f"{model.name} reads only text."))
    token, text = tower.spec.image_token, tower.spec.processor.placeholder
    if model.vocabulary.added.get(text) != token:
        return replace(
            model, why_no_tower=f"Its tokenizer does not have the image token {text} at id {token}."
        )
    return replace(model, tower=tower.spec, max_image_tokens=max_image_tokens)


def load_pooling_model(files: ModelFiles, spec: ModelSpec, context: int) -> ServedModel:
    """Of a model that gives vectors. Any chat template or sampling defaults that it has are left unread."""
    assert spec.pooling
    declared = declared_tokens(files)
    tokenizer = read_tokenizer(files, spec.vocab, declared, lower_case=spec.pooling.lower_case)
    return ServedModel(
        name=usual_name(files.name),
        aliases=(),
        quant="none",
        vocab=spec.vocab,
        context=context,
        vocabulary=Vocabulary(tokenizer),
        template=NO_TEMPLATE,
        named_tokens=declared.names,
        eos=(),
        turn_ends=(),
        generation=generation_config.GenerationConfig(
            generation_config.SamplingDefaults.model_validate({}), (), ()
        ),
        pooling=spec.pooling,
        dimensions=spec.pooling.dimensions(spec.hidden),
        causal=spec.causal,
    )


def load_model(
    files: ModelFiles,
    *,
    vocab: int,
    context: int,
    aliases: Iterable[str] = (),
    quant: str = "none",
    template: ChatTemplate | None = None,
) -> ServedModel:
    """Blocks on the checkpoint's small files. `template` replaces the model's own."""
    declared = declared_tokens(files)
    tokenizer = read_tokenizer(files, vocab, declared)
    eos = end_tokens(files, tokenizer, declared, vocab)
    generation = generation_config.read_generation(files, vocab, eos)
    chosen = template or _chosen_template(files)
    templates = () if isinstance(chosen, str) else tuple(filter(None, (chosen, chosen.for_tools)))
    if reserves_all_markup(files.read_object("config.json") or {}):
        vocabulary = Vocabulary(tokenizer)
    else:
        vocabulary = Vocabulary(tokenizer, "\n".join(_used_texts(templates, tokenizer, declared, eos)))
    ends = {end for each in templates for end in _reply_ends(each, declared.names, vocabulary, eos)}
    turn_ends = sorted(end for end in ends if end < vocab and end not in eos)
    if turn_ends:
        structlog.get_logger().info(
            "the chat template ends a turn with a token that is not an EOS; chat replies also end there",
            model=files.name,
            tokens=list(map(vocabulary.piece, turn_ends)),
        )
    layers = read_layers(files)
    # These are no text to look for, and so hold even for a request that has stop strings of its own.
    named = {vocabulary.added.get(stop) for stop in layers.defaults.stop or ()}
    stops = (token for token in vocabulary.control_ids & (named - set(eos)) if token < vocab)
    model = ServedModel(
        name=usual_name(files.name),
        aliases=tuple(aliases),
        quant=quant,
        vocab=vocab,
        context=context,
        vocabulary=vocabulary,
        template=chosen,
        named_tokens=declared.names,
        eos=eos,
        turn_ends=tuple(sorted({*turn_ends, *stops})),
        generation=generation,
        chat_bos=_chat_bos(files, vocab),
        own_defaults=layers.defaults,
        examples=layers.examples,
    )
    if templates and detect_format(templates[-1].source, vocabulary.added).by_tokens:
        capabilities = model.template_for(with_tools=True)[1]
        # Where only the calls are left out, as in LFM2's, those that Baton writes make the prompt whole.
        if not capabilities.writes_calls and not capabilities.takes_results:
            structlog.get_logger().warning(
                "the chat template fails on tool calls or leaves them out, so Baton writes earlier calls "
                "itself, and gives their results as the user's turns; --chat-template FILE replaces it",
                model=files.name,
                format=capabilities.format.name,
            )
    return model


def end_tokens(
    files: ModelFiles, tokenizer: Tokenizer, declared: DeclaredTokens, vocab: int
) -> tuple[int, ...]:
    """Every token that one of the model's files calls its EOS."""
    config = files.read_object(CONFIG) or {}
    configured = read_declared({CONFIG: {"eos_token": config.get("eos_token")}}.get)
    texts = (each.names.get("eos_token") for each in (declared, configured))
    eos: list[object] = [tokenizer.id_of(text) for text in texts if text]
    model = files.read_object("config.json") or {}
    for settings in (files.read_object(generation_config.FILE), model, model.get("text_config")):
        ids = settings.get("eos_token_id") if isinstance(settings, dict) else None
        eos += ids if isinstance(ids, list) else [ids]
    return tuple(sorted({i for i in eos if isinstance(i, int) and 0 <= i < vocab}))


def _chat_bos(files: ModelFiles, vocab: int) -> int | None:
    """llama.cpp adds a GGUF's BOS itself, so many such files have it taken out of their templates."""
    token = (files.read_object(CONFIG) or {}).get(CHAT_BOS)
    return token if isinstance(token, int) and 0 <= token < vocab else None


def _used_texts(
    templates: Sequence[ChatTemplate], tokenizer: Tokenizer, declared: DeclaredTokens, eos: Iterable[int]
) -> Iterator[str]:
    """Texts that hold every token that has a role in the model's prompts and replies."""
    yield from (entry["content"] for entry in (*declared.named.values(), *declared.extra))
    yield from map(tokenizer.piece, eos)
    for form in FORMATS.values():  # a model may still heed the format of the one that it was made from
        yield from (*form.markers, *form.stops, *(form.thought or ()))
    for template in templates:
        yield template.source
        for roles in (("user",), ("system", "user"), ("user", "assistant"), ("user", "assistant", "tool")):
            with suppress(TemplateFailure):  # a template may make a tag of a role's name
                yield template.render(
                    [{"role": each, "content": "."} for each in roles], True, declared.names
                )


def _reply_ends(
    template: ChatTemplate, tokens: Mapping[str, str], vocabulary: Vocabulary, eos: Collection[int]
) -> list[int]:
    """Those of the template's format, and the one that ends its turns unless a reply may hold it."""
    form, added = detect_format(template.source, vocabulary.added), vocabulary.added
    ends = [added[stop] for stop in form.stops if stop in added]
    end = None if form.channels else _turn_end(template, tokens, vocabulary, eos)
    return ends if end is None else [*ends, end]


def _turn_end(
    template: ChatTemplate, tokens: Mapping[str, str], vocabulary: Vocabulary, eos: Collection[int]
) -> int | None:
    """The control token that follows a reply. None if there is none, or the turn's ending has an EOS.

    A model tuned from a base model often keeps the base's EOS in all its files, and never writes it.
    """
    exchange = [{"role": "user", "content": "QUESTION"}, {"role": "assistant", "content": "REPLY"}]

    def after_reply(*more: Mapping[str, str]) -> list[int]:
        try:
            text = template.render([*exchange, *more], False, tokens)
        except TemplateFailure:
            return []
        return vocabulary.encode(text.partition("REPLY")[2].partition("NEXT")[0].strip())

    last, between = after_reply(), after_reply({"role": "user", "content": "NEXT"})
    # An EOS further on in `last` ends only the document, as some templates write it for training.
    if any(token in eos for token in (*last[:1], *between)):
        return None
    # With no mark at the end of a turn, the model stops by opening the user's.
    for token in (*last[:1], *between[:1]):
        if token in vocabulary.control_ids and not is_marker(vocabulary.piece(token)):
            return token
    return None


def _chosen_template(files: ModelFiles) -> ChatTemplate | str:
    try:
        return choose_template(files, _own_template(files))
    except SetupError as error:
        structlog.get_logger().warning("the model cannot chat", model=files.name, reason=str(error))
        return str(error)


def _own_template(files: ModelFiles) -> ChatTemplate | str:
    try:
        return named_template(_template_sources(files)) or NO_TEMPLATE
    except (SetupError, ModelError) as error:  # raw completions still work
        return str(error)


def _template_sources(files: ModelFiles) -> dict[str, tuple[str, str]]:
    """Jinja files outrank the tokenizer's configuration, and hide all of it if one is the default."""
    config = files.read_object("config.json") or {}
    preferred = files.read_object(PROCESSOR_TEMPLATE) if prefers_processor_template(config) else None
    if listed := configured_sources(preferred or {}):
        return {name: (source, PROCESSOR_TEMPLATE) for name, source in listed.items()}
    sources = {}
    for name, file in (("default", TEMPLATE), *NAMED_TEMPLATES.items()):
        if (data := files.read(file)) is not None:
            sources[name] = decode_text(data, file), file
    for file in (CONFIG, *TEMPLATE_CONFIGS):
        if "default" not in sources and (listed := configured_sources(files.read_object(file) or {})):
            return {name: (source, file) for name, source in listed.items()} | sources
    if not sources and (path := SUPPLIED_TEMPLATES.get(str(config.get("model_type")))):
        return {"default": (path.read_text("utf-8"), path.name)}
    return sources
