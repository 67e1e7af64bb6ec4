"""Where a sequence takes snapshots, and what each is worth, by its place in a turn of a chat.

Turns leave marks on the prefix tree, which outlast their snapshots. So even a request that misses shows which
turn it follows, and from which end: that of the reply, or that of the prompt if the template drops reasoning.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from baton.batcher.cache.eviction import QUEUED, TYPING, Claim, EvictionOrder, Worth
from baton.batcher.cache.prefixes import PrefixNode
from baton.model.spec import PAGE_TOKENS
from baton.protocol.sampling import Lane

REWRITTEN_TOKENS = 16  # at the end of a prompt, which a template may write differently in the next turn
TRIMMED_TOKENS = 4  # likewise at the end of a reply, as a rule
NEAR_PAGES = 2  # the prompt's end serves for a reply that ends so soon after it
CHEAP_PAGES = 4  # a snapshot that saves no more is only ever spare
FIRST_RUNG_PAGES, INTERVAL_PAGES = 4, 64
RUNG_SHARE, INTERVAL_SHARE = 4, 8  # one prompt's take at most one slot in so many


def spare_places(hit: int, last: int, slots: int) -> set[int]:
    """For a request that differs somewhere: ever further back from page `last`, and at an interval."""
    ratio, interval = 2, INTERVAL_PAGES
    count = min(slots // RUNG_SHARE, last.bit_length())
    while count and FIRST_RUNG_PAGES * ratio**count < last - hit:
        ratio += 1
    while (last - hit) // interval > slots // INTERVAL_SHARE:
        interval *= 2
    rungs = (last - FIRST_RUNG_PAGES * ratio**rung for rung in range(count))
    return {each for each in (*rungs, *range(hit + interval, last + 1, interval)) if each > hit + 1}


@dataclass(eq=False, slots=True)
class Turn:
    """One admission, as a turn of a chat. Places count pages from position 0, and 0 stands for none."""

    request: str
    tier: Lane
    prompt: int  # tokens
    tail: int  # a hash of the last of them
    admitted: int
    start: int  # where its new message begins
    loop: int = 0  # the first prompt end of the turns before it, each of which went on from the last's reply
    keeps_reply: bool | None = None  # whether it went on from the last reply's end, if that is known
    wait: int = 0  # admissions since the turn before it, if it is the first to follow that
    # The rest are set once it has run.
    ended: int = 0
    reply: int = 0  # a request that gets this far has kept the reply
    slots: list[int] = field(default_factory=list)  # that it has claimed
    follower: str | None = None  # the first request to go on from it

    @property
    def end(self) -> int:
        """The last place in its prompt that the next turn is sure to pass."""
        return max(0, self.prompt - REWRITTEN_TOKENS) // PAGE_TOKENS

    @property
    def owner(self) -> int:
        return TYPING if self.tier == "idle" else self.admitted

    def spare(self) -> Claim:
        """A message is prefilled many times while it is typed, and must not fill the pool."""
        return Claim(Worth.RETIRED if self.tier == "idle" else Worth.SPARE, self.owner, self.admitted)

    def while_running(self, latest: int, now: int) -> dict[int, Claim]:
        """Its claims by place, when `latest` is the last boundary that it has crossed."""
        # Flex work is the first to be preempted, and then goes on from its latest.
        if self.tier == "flex" or (self.keeps_reply and latest > self.end + NEAR_PAGES):
            return self._claims(now, (self.end, Worth.END), (latest, Worth.RUNNING))
        return self._claims(now, (self.end, Worth.RUNNING), (latest, Worth.END))

    def when_preempted(self, position: int, now: int) -> dict[int, Claim]:
        place = position // PAGE_TOKENS
        claims = self._claims(now, (self.end, Worth.END), (place, Worth.CHAT))
        if self.tier != "idle" and place > CHEAP_PAGES:
            claims[place] = Claim(Worth.PREEMPTED, QUEUED, now)
        return claims

    def when_ended(self, position: int, now: int, is_cached: Callable[[int], bool]) -> dict[int, Claim]:
        reply = (position - TRIMMED_TOKENS) // PAGE_TOKENS
        if not is_cached(reply):
            reply = position // PAGE_TOKENS
        best = Worth.CHAT if self.wait else Worth.END
        is_far = reply > self.end + NEAR_PAGES and is_cached(reply)
        if (is_far and self.keeps_reply) or not is_cached(self.end):
            return self._claims(now, (self.end, Worth.SECOND), (reply, best))
        is_open = is_far and self.keeps_reply is None
        return self._claims(now, (self.end, best), (reply, Worth.END if is_open else Worth.SECOND))

    def _claims(self, now: int, *ends: tuple[int, Worth]) -> dict[int, Claim]:
        if self.tier == "idle":
            return {place: Claim(Worth.CHAT, TYPING, now) for place, _ in ends if place > 0}
        worths = sorted(((self.start, Worth.SECOND), (self.loop, Worth.END), *ends))  # a place's highest last
        return {
            place: Claim(_capped(worth, place), self.owner, now, self.wait * (worth is Worth.CHAT))
            for place, worth in worths
            if place > 0
        }


def _tail(tokens: Sequence[int], end: int) -> int:
    return hash(tuple(tokens[max(0, end - 2 * PAGE_TOKENS) : end]))


def _capped(worth: Worth, place: int) -> Worth:
    return worth if place > CHEAP_PAGES else Worth.SPARE


class TurnHistory:
    """What earlier turns have left on the prefix tree."""

    def __init__(self, order: EvictionOrder) -> None:
        self._order = order
        self._marks: dict[PrefixNode, Turn] = {}
        # How many other texts have left the tree at a node, and a hash of how the last went on.
        self._branches: dict[PrefixNode, tuple[int, int]] = {}

    def begin(
        self, known: Sequence[PrefixNode], tokens: Sequence[int], prompt: int, request: str, tier: Lane
    ) -> tuple[Turn, Worth | None]:
        """A turn of which the tree has `known`. If it is a branch, also the worth of where it leaves them."""
        self._order.now += tier != "idle"
        turn = Turn(request, tier, prompt, _tail(tokens, prompt), self._order.now, len(known))
        if not known:
            return turn, None
        place = next((index + 1 for index in reversed(range(len(known))) if known[index] in self._marks), 0)
        if place and (tier == "idle" or self._follow(turn, tokens, self._marks[known[place - 1]], place)):
            return turn, None
        onward = hash(tuple(tokens[len(known) * PAGE_TOKENS : (len(known) + 1) * PAGE_TOKENS]))
        count, last = self._branches.get(known[-1], (0, None))
        count += onward != last
        self._branches[known[-1]] = count, onward
        return turn, _capped(Worth.SHARED if count > 1 else Worth.END, len(known))

    def end(self, turn: Turn, nodes: Sequence[PrefixNode], slots: list[int]) -> None:
        if turn.tier == "idle":
            return
        turn.ended, turn.slots = self._order.now, slots
        places = [turn.end]
        if (first := turn.prompt // PAGE_TOKENS + 1) <= len(nodes):
            turn.reply = max(first, len(nodes) - 1)
            places += first, turn.reply
        self._marks.update((nodes[place - 1], turn) for place in places if 0 < place <= len(nodes))

    def forget(self, node: PrefixNode) -> None:
        self._marks.pop(node, None)
        self._branches.pop(node, None)

    def _follow(self, turn: Turn, tokens: Sequence[int], before: Turn, place: int) -> bool:
        """Learn from the turn whose mark is at `place`. Says whether this is its next turn, or it again."""
        if (turn.prompt, turn.tail) == (before.prompt, before.tail):
            turn.start, turn.loop = before.start, before.loop
            turn.keeps_reply, turn.wait = before.keeps_reply, before.wait
        else:
            # A reply that fills no page cannot show whether it was kept, but the prompt's end may.
            if place > before.end or (not before.reply and _tail(tokens, before.prompt) == before.tail):
                turn.loop = before.loop or before.end
            if before.follower not in (None, turn.request) or turn.end <= before.end:
                return False
            before.follower, turn.wait = turn.request, turn.admitted - before.ended
            turn.keeps_reply = place >= before.reply if before.reply else before.keeps_reply
        # Any of a request's choices may be followed. And what follows a first turn from its prompt's end may
        # be another chat on the same system prompt.
        if turn.request != before.request and (before.wait or turn.keeps_reply is not False):
            for slot in before.slots:
                self._order.lower(slot, before.owner, Worth.RETIRED)
        return True
