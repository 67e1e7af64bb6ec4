"""Checks that two servers compute the same model, so that their speeds can be compared.

They round activations differently, so their outputs are only near each other. Two unrelated models share next
to none of their likeliest tokens.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import mean
from typing import Any

from baton.cli.bench.load import FIRST_ID
from baton.protocol.errors import SetupError
from ops.bench.suite.results import Result
from ops.bench.suite.rounds import Case, Effort
from ops.bench.suite.servers import Servers, Side

TOP = 10
PROMPT_TOKENS = (8, 16, 32)
MOST_PROMPTS = 10  # of each length
LEAST_SHARED = 0.4
# A random hybrid owes much of its output to its embedding: with wrong convolutions it still shares 0.43.
LEAST_SHARED_BY_HYBRIDS = 0.7


def top_tokens(logprobs: Mapping[str, Any]) -> set[str]:
    """Of a completion's first token. llama.cpp reports them in the form of a chat completion."""
    if "content" in logprobs:
        return {each["token"] for each in logprobs["content"][0]["top_logprobs"]}
    return set(logprobs["top_logprobs"][0])


def shared_share(ours: Sequence[set[str]], theirs: Sequence[set[str]], least: float) -> float:
    """The mean share of the likeliest tokens that both sides name. Too small a share is an error."""
    share = mean(len(one & other) / TOP for one, other in zip(ours, theirs, strict=True))
    if share < least:
        raise SetupError(
            f"the servers do not compute the same model: they share {share:.0%} of their {TOP} likeliest "
            f"tokens, and {least:.0%} is the least that rounding explains."
        )
    return share


def check_agreement(ours: Side, theirs: Side, vocab: int, least: float) -> float:
    rng = random.Random(0)

    def answers(length: int) -> tuple[set[str], set[str]]:
        """llama.cpp gives no log-probabilities for a token that is part of a character."""
        for _ in range(MOST_PROMPTS):
            prompt = rng.choices(range(FIRST_ID, vocab), k=length)
            if other := _ask(theirs, prompt):
                return _ask(ours, prompt), other
        raise SetupError(f"{theirs.name} gave no log-probabilities for any of {MOST_PROMPTS} prompts.")

    own, other = zip(*map(answers, PROMPT_TOKENS), strict=True)
    return shared_share(own, other, least)


def agreed(cases: Sequence[Case], least: float) -> list[Case]:
    """The same cases, which now fail unless their servers agree. A model's servers are checked once."""

    @cache
    def share(servers: Servers) -> float:
        return check_agreement(servers.baton, servers.peer_alone, servers.model.prompt_vocab, least)

    def run(case: Case, servers: Servers, effort: Effort) -> Result:
        note = {"note": f"{share(servers):.0%} of the top {TOP} tokens shared"}
        result = case.run(servers, effort)
        return replace(result, details=result.details | note)

    return [replace(case, run=partial(run, case)) for case in cases]


def _ask(side: Side, prompt: list[int]) -> set[str]:
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": TOP, "ignore_eos": True}
    status, reply = side.endpoint.request("/v1/completions", {"model": side.target.model, **body})
    if status != 200:
        raise SetupError(f"{side.name} answered {status}: {str(reply)[:300]}")
    return top_tokens(logprobs) if (logprobs := reply["choices"][0].get("logprobs")) else set()
