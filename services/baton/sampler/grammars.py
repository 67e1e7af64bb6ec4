"""Compiles grammars away from the thread that samples, and keeps the latest ones."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from threading import Lock

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from baton.model.checkpoint import Checkpoint
from baton.model.declared import read_declared
from baton.model.spelling import Spelling
from baton.model.tokenizer import parse_tokenizer
from baton.protocol.grammar import PREAMBLE
from baton.sampler.guide import GrammarFault, Guide

KEPT = 32
THREADS = 2
SPECIAL = b"\xff"  # how llguidance marks a token that no text can match


class Grammars:
    """Lives as long as the sampler. It parses the tokenizer when the first grammar comes."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._pool = ThreadPoolExecutor(THREADS, "grammar")
        self._lock = Lock()
        self._loaded: tuple[LLTokenizer, list[bytes]] | None = None
        self._compiled = lru_cache(KEPT)(self._compile)

    def start(
        self, grammar: str, stop_tokens: Sequence[int], generated: Sequence[int], scope: str = ""
    ) -> Future[Guide]:
        """A guide that has followed `generated`. Whatever goes wrong is the future's exception."""
        return self._pool.submit(self._guide, grammar, stop_tokens, generated, scope)

    def _guide(self, grammar: str, stop_tokens: Sequence[int], generated: Sequence[int], scope: str) -> Guide:
        guide = Guide(self._compiled(scope, grammar).deep_copy(), self._tokens()[1], stop_tokens)
        for token in generated:
            guide.advance(token)
        return guide

    def _compile(self, scope: str, grammar: str) -> LLMatcher:
        """`scope` only divides the cache, so that no key can tell by timing which grammars another used."""
        limits = LLParserLimits(verbose_errors=False)
        return LLMatcher(self._tokens()[0], PREAMBLE + grammar, log_level=0, limits=limits)

    def _tokens(self) -> tuple[LLTokenizer, list[bytes]]:
        with self._lock:
            if self._loaded is None:
                spelt = _spell(self._checkpoint)
                self._loaded = LLTokenizer(TokenizerWrapper(_Source(spelt))), spelt
            return self._loaded


class _Source:
    """The model's tokens, and after them an end token that only the grammar has."""

    bos_token_id = None

    def __init__(self, spelt: list[bytes]) -> None:
        self.tokens = [*spelt, SPECIAL + b"<end>"]
        self.eos_token_id = len(spelt)

    def __call__(self, text: bytes) -> list[int]:
        """Encoding is needed only to force tokens."""
        return []


def _spell(checkpoint: Checkpoint) -> list[bytes]:
    tokenizer = checkpoint.read("tokenizer.json")
    if tokenizer is None:
        raise GrammarFault("the sampler's copy of the model has no tokenizer.json")
    declared = read_declared(checkpoint.read_object)
    spelling = Spelling(parse_tokenizer(tokenizer, "tokenizer.json", declared, checkpoint.spec.vocab))
    spelt = list(map(spelling.spell, range(checkpoint.spec.vocab)))
    return [
        SPECIAL + data if token in spelling.special_ids else b"" if SPECIAL in data else data
        for token, data in enumerate(spelt)
    ]
