"""Constraints as llguidance grammars, and whether a grammar can be used.

A grammar is Lark text. In it a string or a regex matches text, whichever tokens spell it, and a special token
is written `<[id]>`. The reply ends with a stop token, which the grammar does not name.
"""

import asyncio
import hashlib
import json
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from llguidance import regex_to_lark

from baton.gateway import grammar_probe
from baton.gateway.access import Key
from baton.gateway.errors import ApiError
from baton.gateway.grammar_schema import prepare
from baton.gateway.model import Model
from baton.gateway.request import Choices, JsonSchema, Regex

MAX_GRAMMAR_BYTES = 2**20
MAX_CHOICES = 10_000
MOST_PROBES = 4  # at a time
PROBES_A_KEY = 3  # so that one key's backlog leaves a turn for the others
PROBE_PATIENCE = 60.0  # seconds on the clock; the limit that counts is the probe's own, in CPU time
VERDICTS = 1024  # for each key or cache group


def rule(constraint: JsonSchema | Regex | Choices) -> str:
    """A Lark right-hand side. It must stand alone in its rule: `answer: {rule}`."""
    param = constraint.param
    if isinstance(constraint, JsonSchema):
        return "%json " + prepare(constraint.schema, param)
    if isinstance(constraint, Regex):
        _require_unicode([constraint.pattern], param)
        if (len(constraint.pattern) - len(constraint.pattern.rstrip("\\"))) % 2:
            raise ApiError(f"`{param}` ends in a lone backslash.", param=param)
        return f"/{regex_to_lark(constraint.pattern, 'dw')}/" if constraint.pattern else '""'
    if not 0 < len(constraint.options) <= MAX_CHOICES:
        raise ApiError(
            f"`{param}` has {len(constraint.options)} choices; give 1 to {MAX_CHOICES}.", param=param
        )
    _require_unicode(constraint.options, param)
    # One regex, since the lexer would take the longest of several strings and never go back.
    return "/" + "|".join("".join(map(_escape, option)) for option in constraint.options) + "|[^\\s\\S]/"


async def check(model: Model, lark: str, param: str, key: Key, salt: str | None = None) -> None:
    """Raises a 400 with the reason unless the sampler can compile `lark`."""
    data = lark.encode(errors="replace")
    if len(data) > MAX_GRAMMAR_BYTES:
        reason = f"its grammar has {len(data)} bytes, and the limit is {MAX_GRAMMAR_BYTES}"
    else:
        loop = asyncio.get_running_loop()
        if loop not in _judges:
            _judges[loop] = _Judge()
        reason = await _judges[loop].verdict(data, model.vocab, key, salt)
    if reason:
        raise ApiError(f"`{param}` cannot be enforced: {reason}", param=param, code="invalid_grammar")


class _Judge:
    """Compiles each new grammar once, in a process that may run out of time, memory or stack.

    A known verdict comes sooner, so verdicts are shared only within a scope, as cached pages are.
    """

    def __init__(self) -> None:
        self._verdicts: defaultdict[str, OrderedDict[tuple[str, bytes, int], str]] = defaultdict(OrderedDict)
        self._turns = asyncio.Semaphore(MOST_PROBES)
        self._shares: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(PROBES_A_KEY)
        )

    async def verdict(self, data: bytes, vocab: int, key: Key, salt: str | None) -> str:
        known, asked = (
            self._verdicts[key.scope(None)],
            (key.scope(salt), hashlib.sha256(data).digest(), vocab),
        )
        if asked not in known:
            async with self._shares[key.tenant], self._turns:
                if asked not in known:
                    known[asked] = await _probe(data, vocab)
        known.move_to_end(asked)
        if len(known) > VERDICTS:
            known.popitem(last=False)
        return known[asked]


_judges: WeakKeyDictionary[asyncio.AbstractEventLoop, _Judge] = WeakKeyDictionary()


async def _probe(data: bytes, vocab: int) -> str:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", grammar_probe.__file__, str(vocab), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(PROBE_PATIENCE):
            out, errors = await process.communicate(data)
    except TimeoutError:
        raise ApiError(
            "The server is too busy to compile a grammar.", status=503, code="overloaded"
        ) from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode == 0:
        return str(json.loads(out))
    if process.returncode == 1:
        raise RuntimeError(f"the grammar probe failed: {errors.decode(errors='replace')[-500:]}")
    return (
        f"it is too complex to compile in {grammar_probe.SECONDS} s and {grammar_probe.MEMORY >> 20} MiB. "
        "Simplify it."
    )


def _escape(character: str) -> str:
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"


def _require_unicode(texts: Iterable[str], param: str) -> None:
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise ApiError(f"`{param}` holds half of a surrogate pair.", param=param) from None
