"""Compiles grammars away from the thread that samples, and keeps the latest ones."""

from collections.abc import Callable, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from threading import Lock
from typing import Any

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from baton.model.checkpoint.base import Checkpoint
from baton.model.tokenizer.reader import read_tokenizer
from baton.model.tokenizer.spelling import Spelling
from baton.protocol.grammar import (
    PATIENT_LIMITS,
    PREAMBLE,
    SPECIAL,
    USUAL_LIMITS,
    GrammarTokens,
    split_budget,
)
from baton.sampler.grammar.forced import ForcedTokens
from baton.sampler.grammar.guide import GrammarGuide

KEPT = 32
THREADS = 2


class GrammarCache:
    """A `GuideSource` for the sampler's whole life. It parses the tokenizer when the first grammar comes."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._pool = ThreadPoolExecutor(THREADS, "grammar")
        self._slow_pool = ThreadPoolExecutor(THREADS, "mask")
        self._lock = Lock()
        self._loaded: tuple[LLTokenizer, list[bytes], ForcedTokens] | None = None
        # `scope` only divides the cache, so that no key can tell by timing which grammars another used.
        self._shelves: Callable[[str, str], dict[str, LLMatcher]] = lru_cache(KEPT)(lambda scope, lark: {})

    def start(
        self, grammar: str, stop_tokens: Sequence[int], generated: Sequence[int], scope: str = ""
    ) -> Future[GrammarGuide]:
        """A guide that has followed `generated`. Whatever goes wrong is the future's exception."""

        def guide() -> GrammarGuide:
            lark, budget = split_budget(grammar)
            _, token_bytes, forced = self._tokens()
            new_matcher = partial(self._matcher, scope, lark)
            return GrammarGuide(new_matcher, token_bytes, forced, stop_tokens, budget, generated)

        return self._pool.submit(guide)

    def catch_up(self, guide: GrammarGuide) -> Future[GrammarGuide]:
        return self._slow_pool.submit(guide.catch_up)

    def wait(self, pending: Sequence[Any], seconds: float, *, for_all: bool) -> None:
        wait(pending, seconds, ALL_COMPLETED if for_all else FIRST_COMPLETED)

    def _matcher(self, scope: str, lark: str, patient: bool) -> LLMatcher:
        """Copies of a matcher share its lexer, and one that passes its limits fails them all for good."""
        shelf = self._shelves(scope, lark)
        if patient:
            shelf.clear()
            return self._compile(lark, patient)
        return (shelf.get(lark) or shelf.setdefault(lark, self._compile(lark, patient))).deep_copy()

    def _compile(self, lark: str, patient: bool) -> LLMatcher:
        limits = PATIENT_LIMITS if patient else USUAL_LIMITS
        return LLMatcher(self._tokens()[0], PREAMBLE + lark, log_level=0, limits=limits)

    def _tokens(self) -> tuple[LLTokenizer, list[bytes], ForcedTokens]:
        with self._lock:
            if self._loaded is None:
                spelt = _spell(self._checkpoint)
                tokenizer = LLTokenizer(TokenizerWrapper(GrammarTokens(spelt)))
                self._loaded = tokenizer, spelt, ForcedTokens(spelt)
            return self._loaded


def _spell(checkpoint: Checkpoint) -> list[bytes]:
    spelling = Spelling(read_tokenizer(checkpoint, checkpoint.spec.vocab))
    spelt = list(map(spelling.spell, range(checkpoint.spec.vocab)))
    return [
        SPECIAL + data if token in spelling.special_ids else b"" if SPECIAL in data else data
        for token, data in enumerate(spelt)
    ]
