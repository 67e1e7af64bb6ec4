"""The one table of request fields: on which routes each is honoured, and on which it is refused by name.

On any other route a field is ignored: it is accepted and not read. So is a field that is not listed.
A dotted name lies inside an object, and `[]` stands for any entry of a list. What else is inside
messages, items and tools is for their own parsers.
`python -m ops.field_table` writes this table into the manual.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any


class Route(Flag):
    CHAT = auto()  # and the live socket
    COMPLETIONS = auto()
    RESPONSES = auto()  # and its `input_tokens`
    MESSAGES = auto()
    COUNT_TOKENS = auto()
    TOKENIZE = auto()
    DETOKENIZE = auto()


CHAT, COMPLETIONS, RESPONSES, MESSAGES, COUNT_TOKENS, TOKENIZE, DETOKENIZE = Route
NOWHERE = Route(0)
GENERATING = CHAT | COMPLETIONS | RESPONSES | MESSAGES
PROMPTED = GENERATING | COUNT_TOKENS | TOKENIZE
TEMPLATED = PROMPTED & ~COMPLETIONS
OPENAI = CHAT | COMPLETIONS | RESPONSES
CHOICES = CHAT | COMPLETIONS
CHAT_PROMPT = CHAT | TOKENIZE
ANTHROPIC = MESSAGES | COUNT_TOKENS


@dataclass(frozen=True)
class IdleTest:
    """Values that ask for nothing, where a list cannot say which."""

    words: str  # for the manual, after "unless"
    holds: Callable[[Any, Mapping[str, Any]], bool]  # of the value and the whole body


@dataclass(frozen=True)
class FieldRule:
    names: str  # with spaces between them
    honoured: Route = NOWHERE
    refused: Route = NOWHERE
    idle: tuple[object, ...] = ()  # values that ask for nothing, and so are not refused
    empty_is_idle: bool = True  # as are "", [] and {}
    advice: str = "Leave it out."  # ends a refusal; `{name}` is the field's
    note: str = ""  # for the manual


def _only(
    names: str, honoured: Route, among: Route, *idle: object, advice: str = FieldRule.advice
) -> FieldRule:
    """Fields that some routes have, and that the others `among` them cannot ignore."""
    return FieldRule(names, honoured, among & ~honoured, idle, advice=advice)


def _never(
    names: str, refused: Route, *idle: object, advice: str = FieldRule.advice, note: str = ""
) -> FieldRule:
    return FieldRule(names, NOWHERE, refused, idle, advice=advice, note=note)


def _equal_to(*names: str) -> IdleTest:
    def holds(value: object, body: Mapping[str, Any]) -> bool:
        return _as_list(value) in (_as_list(body.get(name)) for name in names)

    return IdleTest("equal to " + " or ".join(f"`{name}`" for name in names), holds)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_own_order(chain: object, body: Mapping[str, Any]) -> bool:
    """llama.cpp takes a list of names, names joined by `;`, or a letter for each."""
    if isinstance(chain, str) and len(chain) <= 256:
        chain = chain.split(";") if ";" in chain else [_SAMPLERS.get(letter) for letter in chain]
    names = [name for name in _as_list(chain) if name in _SAMPLERS.values()]
    cut_offs = [name for name in names if name != "temperature"]
    if cut_offs != ["top_k", "top_p", "min_p"] or len(names) != len(_SAMPLERS):
        return False
    if body.get("temperature") in (None, 0, 1):
        return True
    earlier = names[: names.index("temperature")]
    return all(body.get(name) in (None, idle) for name, idle in _CUT_OFFS.items() if name in earlier)


def _has_no_penalty(_: object, body: Mapping[str, Any]) -> bool:
    places = (each for each in (body, body.get("options")) if isinstance(each, dict))
    return all(each.get(name) in (None, idle) for each in places for name, idle in _PENALTIES.items())


def _is_off(reasoning: object, _: object) -> bool:
    if not isinstance(reasoning, dict):
        return reasoning in (False, "none")
    enabled = reasoning.get("enabled")
    return enabled is False or (enabled is None and reasoning.get("effort") == "none")


_SAMPLERS = {"k": "top_k", "p": "top_p", "m": "min_p", "t": "temperature"}
_CUT_OFFS = {"top_p": 1, "min_p": 0}  # what these keep depends on the temperature, unless they are so
_PENALTIES = {"repeat_penalty": 1, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_LIMITS = ("max_tokens", "max_completion_tokens")
_SCHEMA_ADVICE = "Give a schema in `text.format` for a response, or in `output_config.format` for a message."

TABLE: dict[str, tuple[FieldRule, ...]] = {
    "The prompt": (
        FieldRule("model", ~NOWHERE),
        FieldRule("messages", CHAT_PROMPT | ANTHROPIC, RESPONSES, advice="Use `input`."),
        FieldRule("prompt", COMPLETIONS | TOKENIZE, RESPONSES, advice="Use `instructions` and `input`."),
        FieldRule("input", RESPONSES),
        FieldRule("tokens", DETOKENIZE),
        _only("system", ANTHROPIC, PROMPTED, advice="Put it in the messages or the prompt."),
        _only("instructions previous_response_id", RESPONSES, PROMPTED),
        _only("truncation", RESPONSES, PROMPTED, "disabled"),
        _only("suffix", COMPLETIONS, PROMPTED),
        _only("echo", COMPLETIONS, GENERATING, False),
        _only("add_special_tokens", COMPLETIONS | TOKENIZE, PROMPTED, False),
        FieldRule("add_generation_prompt", CHAT_PROMPT, RESPONSES | ANTHROPIC, (True,)),
        _only("continue_final_message", CHAT_PROMPT, PROMPTED, False),
        FieldRule(
            "messages[].prefix messages[].partial", CHAT_PROMPT, note="On a last message of the assistant's"
        ),
        FieldRule("input[].prefix input[].partial", RESPONSES, note="The same"),
        FieldRule(
            "messages[].images", CHAT_PROMPT, note="Ollama's. These [images](images.md) go before the text"
        ),
        _only("chat_template_kwargs", TEMPLATED, PROMPTED),
        _never("chat_template template", PROMPTED, advice="Start the server with --chat-template FILE."),
        _never("conversation thread session_params context", PROMPTED, advice="Send the earlier turns."),
        _never("compaction resumption.token", ANTHROPIC, advice="Send the earlier turns."),
        _never("documents input_ids prompt_embeds task personality", PROMPTED),
        _never("images image_data multi_modal_data", PROMPTED, advice="Send images in a chat's messages."),
        _never(
            "image image_url image_urls",
            COMPLETIONS,
            advice="Send images in a chat's messages.",
            note="A chat refuses them too, if its model reads [images](images.md)",
        ),
        _never("truncate_prompt_tokens", PROMPTED, advice="Shorten the prompt."),
        _never("raw", TEMPLATED, False, advice="Use /v1/completions."),
        FieldRule(
            "context_management truncate shift n_keep n_discard truncation_side transforms",
            note="Nothing is cut or summarised: a prompt past the context is an error",
        ),
    ),
    "Tools": (
        _only("tools", TEMPLATED, PROMPTED),
        _only("tool_choice", TEMPLATED, PROMPTED, "none", "auto"),
        _never("messages[].tools", CHAT_PROMPT, advice="Put them in `tools`."),
        FieldRule("parallel_tool_calls", CHAT_PROMPT | RESPONSES),
        _only("functions", CHAT_PROMPT, PROMPTED, advice="Use `tools`."),
        _only("function_call", CHAT_PROMPT, PROMPTED, "none", "auto", advice="Use `tool_choice`."),
        FieldRule(
            "mcp_servers",
            ANTHROPIC,
            note="Skipped with a warning, as [hosted tools](histories.md#built-in-tools) are",
        ),
        FieldRule("web_search_options", refused=PROMPTED, empty_is_idle=False),
        _never("plugins container.skills", PROMPTED),
        _never("multi_agent.enabled", RESPONSES, False),
        FieldRule("max_tool_calls container multi_agent", note="They concern only hosted tools"),
    ),
    "Thinking": (
        _only(
            "thinking thinking.type thinking.budget_tokens", TEMPLATED, PROMPTED, False, {"type": "disabled"}
        ),
        _only("enable_thinking think", TEMPLATED, PROMPTED, False),
        _only("reasoning_effort", TEMPLATED, PROMPTED, "none"),
        _only(
            "reasoning reasoning.effort reasoning.enabled reasoning.max_tokens",
            TEMPLATED,
            PROMPTED,
            IdleTest("it switches thinking off", _is_off),
        ),
        _only(
            "thinking_token_budget thinking_budget thinking_budget_tokens reasoning_budget "
            "reasoning_budget_tokens",
            TEMPLATED,
            PROMPTED,
            -1,
        ),
        _only("output_config output_config.effort", ANTHROPIC, PROMPTED),
        _never("reasoning.mode", TEMPLATED, "standard"),
        _never("reasoning.experimental reasoning_budget_message", PROMPTED),
        FieldRule("output_config.task_budget", note="Advice to Anthropic's own models, and no limit"),
        FieldRule(
            "thinking.display reasoning.summary reasoning.generate_summary reasoning.exclude "
            "include_reasoning reasoning_format separate_reasoning stream_reasoning reasoning_control",
            note="Reasoning always comes back whole, apart from the answer",
        ),
        FieldRule(
            "reasoning.context thinking.block_binding",
            note="The model's template decides which earlier reasoning is kept",
        ),
    ),
    "Sampling": (
        FieldRule(
            "temperature top_k top_p min_p seed presence_penalty frequency_penalty repetition_penalty "
            "repeat_penalty logit_bias",
            GENERATING,
        ),
        FieldRule(
            "options options.temperature options.top_k options.top_p options.min_p options.seed "
            "options.presence_penalty options.frequency_penalty options.repetition_penalty "
            "options.repeat_penalty options.stop options.num_predict",
            GENERATING,
            note="Ollama's. The same setting outside `options` wins",
        ),
        _never(
            "repeat_last_n options.repeat_last_n",
            GENERATING,
            -1,
            64,
            IdleTest("no penalty is set", _has_no_penalty),
            advice="Leave it out: a penalty covers the whole sequence.",
            note="64 is llama.cpp's default. On these routes a request's penalty covers the whole sequence",
        ),
        _never(
            "samplers",
            GENERATING,
            IdleTest(
                "it has `top_k`, `top_p` and `min_p` in that order, and `temperature` before any cut-off "
                "that the request's temperature would change",
                _is_own_order,
            ),
            advice="Baton's order is temperature, top_k, top_p, min_p. Send that, or leave it out.",
        ),
        _never(
            "dry_multiplier dynatemp_range xtc_probability top_a mirostat mirostat_mode options.mirostat "
            "no_repeat_ngram_size",
            GENERATING,
            0,
        ),
        _never("typical_p tfs_z options.typical_p options.tfs_z length_penalty", GENERATING, 1),
        _never("top_n_sigma", GENERATING, -1, 0),
        _never("adaptive_target", GENERATING, -1),
        _never("min_keep", GENERATING, 0, 1),
        _never("use_beam_search watermarking watermark", GENERATING, False, {"enabled": False}),
        _never("allowed_token_ids bad_words", GENERATING, advice="Use `logit_bias`."),
        _never("logits_processors custom_logit_processor vllm_xargs lora lora_path", GENERATING),
        FieldRule(
            "dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers dynatemp_exponent "
            "xtc_threshold mirostat_tau mirostat_eta adaptive_decay custom_params",
            note="They tune what is refused above",
        ),
    ),
    "Length and choices": (
        FieldRule("max_tokens", GENERATING),
        _only(
            "max_completion_tokens n_predict",
            OPENAI,
            GENERATING,
            -1,
            _equal_to("max_tokens"),
            advice="Use `max_tokens`.",
        ),
        _only(
            "max_output_tokens", RESPONSES, GENERATING, -1, _equal_to(*_LIMITS), advice="Use `max_tokens`."
        ),
        _never(
            "max_new_tokens", GENERATING, _equal_to(*_LIMITS, "max_output_tokens"), advice="Use `max_tokens`."
        ),
        _only("stop", OPENAI, GENERATING, _equal_to("stop_sequences"), advice="Use `stop_sequences`."),
        _only("stop_sequences", MESSAGES, GENERATING, _equal_to("stop"), advice="Use `stop`."),
        FieldRule("stop_token_ids ignore_eos", GENERATING),
        _only("n", CHOICES, GENERATING, 1, advice="This route gives one reply, so `n` must be 1."),
        _never("n_cmpl", GENERATING, 1, advice="Use `n`."),
        _never("best_of", GENERATING, 1, _equal_to("n")),
        _never("min_tokens n_indent", GENERATING, 0),
        _never("t_max_predict_ms", GENERATING, -1, 0),
        _never("include_stop_str_in_output no_stop_trim", GENERATING, False),
        _never("stop_regex repetition_detection", GENERATING),
        _never("prompt_cache_options.prewarm", RESPONSES, False),
        _never("verbosity", GENERATING, "medium", advice="Ask for the length in the prompt."),
        FieldRule("text.verbosity", note="A hint for OpenAI's own models, which Codex sends unasked"),
    ),
    "The answer's form": (
        _only(
            "response_format response_format.type response_format.schema response_format.strict "
            "response_format.json_schema response_format.json_schema.schema "
            "response_format.json_schema.strict",
            CHOICES,
            GENERATING,
            {"type": "text"},
            advice=_SCHEMA_ADVICE,
        ),
        _only(
            "structured_outputs structured_outputs.json structured_outputs.json_object "
            "structured_outputs.regex structured_outputs.choice guided_json guided_regex guided_choice "
            "json_schema regex",
            CHOICES,
            GENERATING,
            advice=_SCHEMA_ADVICE,
        ),
        _only("format", CHOICES, GENERATING, "text", advice=_SCHEMA_ADVICE),
        FieldRule("text", RESPONSES),
        _only(
            "text.format text.format.type text.format.name text.format.schema text.format.strict",
            RESPONSES,
            GENERATING,
            {"type": "text"},
        ),
        _only("output_config.format output_format", MESSAGES, GENERATING),
        _never(
            "response_format.json_schema.properties",
            CHOICES,
            advice="Put the schema in `response_format.json_schema.schema`.",
        ),
        _never(
            "grammar ebnf guided_grammar structural_tag guided_whitespace_pattern structured_outputs.grammar "
            "structured_outputs.structural_tag structured_outputs.whitespace_pattern",
            GENERATING,
            advice="Use a JSON schema, a regex or a list of choices.",
        ),
        _never(
            "structured_outputs.disable_any_whitespace structured_outputs.disable_additional_properties",
            CHOICES,
            False,
        ),
        _never("modalities", GENERATING, ["text"]),
        _never("audio moderation", GENERATING),
        FieldRule(
            "response_format.json_schema.name response_format.json_schema.description "
            "text.format.description",
            note="The model is not shown the schema",
        ),
        FieldRule("guided_decoding_backend grammar_lazy grammar_triggers preserved_tokens"),
    ),
    "The reply": (
        FieldRule("stream receipt", GENERATING),
        FieldRule("skip_special_tokens", GENERATING | DETOKENIZE),
        FieldRule(
            "stream_options stream_options.include_usage stream_options.continuous_usage_stats "
            "stream_options.include_draft_stats",
            CHOICES,
        ),
        _only("logprobs", CHOICES, GENERATING, False, advice="In a response, use `include`."),
        _only("top_logprobs", CHAT | RESPONSES, GENERATING, 0),
        FieldRule("include store background metadata prompt_cache_key", RESPONSES),
        FieldRule("return_token_strs", TOKENIZE),
        _never("prompt_logprobs", GENERATING, advice="Use `echo` and `logprobs` in a completion."),
        _never("logprob_token_ids", GENERATING),
        _never("n_probs", GENERATING, 0, advice="Use `logprobs`."),
        _never("return_tokens_as_token_ids post_sampling_probs", GENERATING, False),
        FieldRule(
            "return_token_ids return_tokens return_prompt_text return_prompt_token_ids return_hidden_states "
            "return_routed_experts return_meta_info return_progress timings_per_token response_fields "
            "spaces_between_special_tokens stream_interval stream_options.include_obfuscation usage "
            "diagnostics resumption",
            note="The reply keeps its usual fields",
        ),
    ),
    "Serving": (
        FieldRule("service_tier speed cache_salt", GENERATING),
        FieldRule("prediction", OPENAI),
        FieldRule(
            "refine delegate",
            CHAT,
            PROMPTED & ~CHAT,
            empty_is_idle=False,
            advice="`{name}` works only on /v1/chat/completions and /v1/chat/live.",
        ),
        FieldRule(
            "cache_control prompt_cache_options prompt_cache_retention cache_prompt n_cache_reuse id_slot "
            "extra_key",
            note="The [prefix cache](context.md) is always on, and only `cache_salt` divides it",
        ),
        FieldRule(
            "user safety_identifier request_id rid session_id user_profile_id workspace_id billing_policy "
            "access_programs betas",
            note="Labels and accounts",
        ),
        FieldRule(
            "priority background_options storage_routing inference_geo server_timeout_minutes fallbacks "
            "fallback_credit_token provider keep_alive kv_transfer_params backend_sampling options.num_ctx "
            "options.num_keep options.num_batch options.num_gpu options.num_thread",
            note="Where and how another server would run the request",
        ),
        FieldRule("mm_processor_kwargs media_io_kwargs", note="Refused beside an [image](images.md)"),
    ),
}

ROWS: dict[str, FieldRule] = {
    name: row for rows in TABLE.values() for row in rows for name in row.names.split()
}
