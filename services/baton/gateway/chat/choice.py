"""One choice's tokens, turned into text as they arrive.

Tokens are taken one at a time, so nothing depends on how they were grouped on the way: text, scores and
count all end at the token that completes a stop string. Text that has been released is never taken back.
Stop strings apply to the answer alone, not to reasoning or calls.
"""

from array import array
from bisect import bisect_left
from codecs import getincrementaldecoder
from collections.abc import Iterable

from baton.gateway.chat.prepare import PreparedRequest
from baton.gateway.chat.tools.parser import ParsedText, ReplyParser, add_piece
from baton.gateway.chat.tools.parser_config import MarkerSymbols
from baton.gateway.chat.vocabulary import Vocabulary
from baton.gateway.mesh.interface import JobUpdate
from baton.gateway.request import Delta, Ending, RawText
from baton.protocol.sampling import Token


class CharacterDecoder:
    """Token bytes in, whole characters out."""

    def __init__(self, trim_space: bool) -> None:
        self._trim_space = trim_space
        self._decoder = getincrementaldecoder("utf-8")("replace")

    def feed(self, data: bytes) -> str:
        if self._trim_space and data:
            self._trim_space = False
            data = data.removeprefix(b" ")
        return self._decoder.decode(data)

    def flush(self) -> str:
        return self._decoder.decode(b"", final=True)


class StopStrings:
    """Passes text on up to the first stop string, holding back any end that could begin one."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = sorted(stops)
        self.held = ""
        self.hit: str | None = None

    def feed(self, text: str) -> str:
        stops = self._stops
        if not stops:
            return text
        text = self.held + text
        if found := [(text.index(stop), stop) for stop in stops if stop in text]:
            (at, self.hit), self.held = min(found), ""
            return text[:at]
        for cut in range(len(text)):
            tail = text[cut:]
            nearest = bisect_left(stops, tail)
            if nearest < len(stops) and stops[nearest].startswith(tail):
                self.held = tail
                return text[:cut]
        self.held = ""
        return text

    def flush(self) -> str:
        held, self.held = self.held, ""
        return held


class ChoiceDecoder:
    def __init__(self, vocabulary: Vocabulary, prepared: PreparedRequest, index: int, name: str) -> None:
        """`name` is the request's id."""
        request, job = prepared.request, prepared.jobs[index]
        self.generated = 0
        self.reasoned = 0  # of those tokens
        self.finished = False
        self.said: list[int] = []  # the tokens that made text; kept only to compare with a prediction
        self.ids = array("I")  # every generated token
        self.logprobs: list[float] = []  # theirs; kept only for a receipt
        self._receipt = prepared.receipt is not None
        self._vocabulary = vocabulary
        self._job = job
        self._scored = request.logprobs is not None
        self._shows_special = request.show_special
        self._is_json = prepared.parser_config.is_json
        self._prompt = request.prompts[index // request.n]
        self._echoes = request.echo  # until its first delta
        self._echo: str | None = None
        # A reply or an echo starts a text; a bare completion continues one, and keeps its first space.
        starts_text = request.echo or prepared.parser_config.trim_space
        self._characters = CharacterDecoder(vocabulary.pads_start and starts_text)
        self._symbols = MarkerSymbols(prepared.parser_config, vocabulary)
        self._parser = ReplyParser(prepared.parser_config, self._symbols, f"{name}:{index}")
        self._stops = StopStrings(request.stop)
        self._length = 0  # characters so far, held ones included
        self._prompt_offsets = array("I")

    def read_echo(self) -> str:
        """The prompt as its first delta will have it. Takes time in proportion to it, and only once."""
        if self._echo is None:
            self._echo = self._read_prompt()
        return self._echo

    def advance(self, update: JobUpdate) -> Delta:
        scores: list[tuple[Token, int]] = []
        delta = Delta(update.job, "", scores, None)
        if self._echoes:
            delta.text, self._echo, self._echoes = self.read_echo(), "", False
            if self._scored:  # nothing predicts the first token
                scores.append((Token(position=0, id=self._job.prompt[0]), 0))
        vocabulary, stops, parser = self._vocabulary, self._stops, self._parser
        for token in update.tokens:
            if token.position < len(self._job.prompt):
                scores.append((token, self._prompt_offsets[token.position]))
                continue
            self.generated += 1
            self.ids.append(token.id)
            if self._receipt:
                self.logprobs.append(token.logprob or 0.0)
            if self._scored:
                scores.append((token, self._length))
            if token.id in self._job.sampling.stop_tokens:
                continue
            piece = ""
            if self._shows_special or token.id not in vocabulary.special_ids:
                if self._job.prediction:
                    self.said.append(token.id)
                piece = self._characters.feed(vocabulary.bytes_of(token.id))
            parts = parser.feed(self._symbols.of_token.get(token.id, piece))
            self._length += len(parts.text if self._is_json else piece)  # JSON is laid out afresh
            self._add(delta, parts)
            self.reasoned += parser.in_reasoning
            if stops.hit:
                break
        finish: Ending | None = update.finish
        if finish and not stops.hit:
            self._add(delta, parser.feed(self._characters.flush()))
        if finish and not stops.hit:
            self._add(delta, parser.flush(finish == "length"))
            delta.text += stops.flush()
        if stops.hit:
            finish, delta.stop = "stop", stops.hit
        elif finish == "stop" and parser.called:
            finish = "tool_calls"
        delta.finish = finish
        self.finished = finish is not None
        return delta

    def _add(self, delta: Delta, parts: ParsedText) -> None:
        delta.reasoning += parts.reasoning
        delta.text += self._stops.feed(parts.text)
        if parts.calls and not self._stops.hit:
            delta.text += self._stops.flush()
            for piece in parts.calls:
                add_piece(delta.calls, piece)

    def _read_prompt(self) -> str:
        """The text to echo. Also notes where each prompt token starts in it."""
        pieces = [self._vocabulary.bytes_of(token) for token in self._job.prompt]
        written = self._prompt.text if isinstance(self._prompt, RawText) else None
        if written is not None and self._job.prompt[0] in self._vocabulary.special_ids:
            first = pieces[0]
            if pieces[1:2] == [first] or not written.encode().startswith(first):
                pieces[0] = b""  # the tokenizer added it
        parts = []
        for piece in pieces:
            self._prompt_offsets.append(self._length)
            parts.append(self._characters.feed(piece))
            self._length += len(parts[-1])
        if written is None:
            return "".join(parts)
        # A normalizer may have changed the text's length.
        self._length = len(written)
        self._prompt_offsets = array("I", (min(offset, self._length) for offset in self._prompt_offsets))
        return written
