"""A pipeline in a box: the real scheduler, stage core, sampler core and gateway ledger, and a fake model.

One seed decides the workload and the order in which things happen: crashes that the gateway learns of late,
messages repeated, delayed or lost, and a prompt that kills a stage.
"""

import random
from bisect import bisect
from collections import Counter, deque
from dataclasses import replace
from itertools import accumulate, chain

from baton.batcher.cache.pages import pages_for, pages_in_window
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.running import RunningSet
from baton.batcher.scheduling.scheduler import Scheduler
from baton.gateway.mesh.interface import Job, RoutingTerms
from baton.gateway.mesh.ledger import JobLedger, ReadyPipeline
from baton.gateway.mesh.state import RequestState
from baton.model.spec import PAGE_TOKENS
from baton.protocol.leases import PipelineLoad
from baton.protocol.messages import Step, StepTimes
from baton.protocol.sampling import TIERS, Sampling
from baton.sampler.core import Sampler
from baton.sampler.follow_ups import FollowUpPlanner
from baton.stage.core import forward
from baton.worker.page_tables import WorkerPageTables
from baton.worker.pieces import PieceJoiner, cut_into_pieces
from tests.support.fake_model import (
    POISON,
    VOCAB,
    FakeHead,
    FakeLayers,
    SlowGrammars,
    expected,
    stamps,
)

GATEWAY = "0" * 16
GRAMMAR = "allows anything"


class World:
    gatherer = None  # of the last stage, if the model pools
    encoder = None  # of the first, if it reads images

    def __init__(self, seed, running=RunningSet, *, slides=False, recurs=False):
        self.random = rng = random.Random(seed)
        pages = rng.choice([2, 4, 5, 6, 10, 40])
        self.stage_count = rng.randint(1, 3)
        self.limits = SchedulerLimits(
            pages=pages,
            context=min(96, pages * PAGE_TOKENS),
            vocab=VOCAB + 1,
            step_rows=rng.choice([1, 5, 16, 64, 512]),
            depth=rng.randint(1, 4),
            fast_slots=rng.choice([1, 4]),
            speculate=rng.random() < 0.7,
            step_cost=rng.choice([8, 2**17]),
            plan_ahead=rng.choice([0, 3, 48, 48]),
        )
        if slides:
            self.limits = self._with_window(self.limits)
        if recurs:
            self.limits = self._with_slots(self.limits)
        self.tiers = rng.choice([TIERS, ["standard"]])
        self.trickles = rng.random() < 0.3  # a job waits for those before it to be followed up, or to end
        if self.trickles and rng.random() < 0.7:  # only then are several followed up together
            self.limits, self.tiers = replace(self.limits, depth=1), ["standard"]
        self.row_seconds = rng.choice([0.0001, 0.02])
        self.make_running = running
        self.jobs = []
        for _ in range(12 if recurs else rng.randint(5 if slides else 1, 8)):
            self.jobs.append(self._random_job())
        if rng.random() < 0.15:
            self.jobs[rng.randrange(len(self.jobs))] = Job((1, POISON, 2), Sampling(max_tokens=3))
        self.outputs = [[] for _ in self.jobs]
        self.finishes = [None] * len(self.jobs)
        self.cancelled = set()
        self.ledger = JobLedger(GATEWAY, lambda: None)
        self.requests = []
        self.deliveries = deque()  # to the gateway, whose stream outlives an epoch
        self.rosters = deque()  # that the gateway has yet to see
        self.epochs = self.preemptions = self.trials = self.shared = self.shared_windows = 0
        self.state_uses, self.follow_ups = Counter(), Counter()
        self._open_epoch()

    def run(self):
        rng = self.random
        events = self._events()
        speeds = list(accumulate(rng.choice([1, 3, 10]) for _ in events))
        crashes = rng.randint(0, 2)  # fewer than the strikes that fail a request
        for _ in range(200_000):
            luck = rng.random()
            if luck < 0.001 and self.requests:
                if self.requests[job := rng.randrange(len(self.requests))].unfinished:
                    self.cancelled.add(job)
                    self.requests[job].stop(0)
            elif luck < 0.003 and crashes:
                crashes -= 1
                self._open_epoch()
            elif luck < 0.0033:  # the gateway's stream is lost
                self.deliveries.clear()
                self.ledger.set_pipelines(self.ledger.pipelines, interrupted=True)
            elif not events[bisect(speeds, rng.random() * speeds[-1])]() and not any(
                event() for event in events
            ):
                self.preemptions += self.scheduler.load().preemptions
                return self
        raise AssertionError("the run does not end")

    def _events(self):
        events = [self._arrive, self._send, self._obey, self._plan, self._sample, self._apply, self._receive]
        stages = (lambda hop=hop: self._stage(hop) for hop in range(self.stage_count))
        return [*events, self._notice, self._halt, *stages]

    def _with_window(self, limits):
        rng = self.random
        pages, window = rng.choice([2, 8, 12, 40, 40, 40]), rng.choice([1, 5, 16, 17, 24, 48, 70])
        context = min(128, pages * PAGE_TOKENS)
        least = min(pages_in_window(window), pages_for(context))
        return replace(
            limits,
            pages=pages,
            context=context,
            window=window,
            window_pages=least + rng.choice([0, 1, 2, 3, 5, 8, 40]),
            window_lead=rng.choice([1, 16, 40, 256]),
        )

    def _with_slots(self, limits):
        rng = self.random
        self.lateness = rng.choice([0, 0.8, 0.95])  # so that a sequence finds others half way
        if not limits.window:
            pages = rng.choice([4, 6, 8, 10, 14, 40])
            limits = replace(limits, pages=pages, context=min(128, pages * PAGE_TOKENS))
        return replace(limits, state_slots=rng.choice([1, 2, 3, 4, 5, 8, 40]))

    def _random_job(self):
        rng, context = self.random, self.limits.context
        prompt = tuple(rng.choices(range(VOCAB), k=rng.randint(2, rng.choice([5, 17, context - 1]))))
        if self.jobs and rng.random() < 0.6:  # it repeats or continues another
            other = rng.choice(self.jobs)
            if rng.random() < 0.2:
                return other
            said = [token.id for token in expected(other)[0] if token.position >= len(other.prompt)]
            text = (*other.prompt, *said)
            prompt = (*text[: rng.randint(len(text) // 2, len(text))], *prompt[:3])[: context - 1]
        score = rng.random() < 0.25
        most = context - len(prompt)
        sampling = Sampling(
            max_tokens=rng.choice([0 if score else 1, rng.randint(1, most), min(most, 36)]),
            seed=rng.getrandbits(32),
            stop_tokens=rng.choice([(), (0,)]),
            score_prompt=score,
        )
        if self.limits.state_slots and rng.random() < 0.3:
            sampling = sampling.model_copy(update={"grammar": GRAMMAR})
        # A prediction that is right but for a few edits.
        output = [token.id for token in expected(Job(prompt, sampling))[0] if token.position >= len(prompt)]
        edits = (rng.choices([[token], [], [token, 1], [1]], [20, 1, 1, 1])[0] for token in output)
        return Job(prompt, sampling, prediction=tuple(chain(*edits)) if rng.random() < 0.5 else ())

    def _open_epoch(self):
        self.epochs += 1
        self.scheduler = Scheduler(self.limits)
        self.scheduler.running = self.make_running(self.limits)
        last = self.stage_count - 1
        self.stages = [FakeLayers(self.limits, hop == last) for hop in range(self.stage_count)]
        self.sampler = Sampler(
            FakeHead(has_images=bool(self.limits.tower)),
            2,
            self.limits.context,
            lambda: 0.0,
            grammars=SlowGrammars(self.random),
        )
        self.planner, self.joiner, self.now = FollowUpPlanner(), PieceJoiner(), 0.0
        self.tables = [WorkerPageTables() for _ in self.stages]
        self.named = WorkerPageTables()  # as of the last step that the batcher made
        self.orders, self.results, self.in_flight = deque(), deque(), deque()
        self.halts, self.halt = deque(), None  # on their way to the first stage, and the last to reach it
        self.numbered = 0  # steps, by the batcher and the sampler together
        self.texts = {}  # by slot: its scope, and its tokens up to its last row in any step
        self.links = [deque() for _ in range(self.stage_count + 1)]
        self.stamps = {}  # by step
        self.may_plan = False  # like the driver, it plans after a message, until there is no step
        self.epoch = str(self.epochs)
        self.rosters.append([ReadyPipeline("m", self.epoch, "fake", self.limits.context, PipelineLoad())])

    def _arrive(self):
        if (index := len(self.requests)) == len(self.jobs):
            return False
        rng = self.random
        if self.limits.state_slots and rng.random() < self.lateness:
            return True
        is_busy = any(each.unfinished for each in self.requests)
        if self.trickles and is_busy and not any(step.follows for link in self.links for step in link):
            return False
        terms = RoutingTerms("m", "fake", rng.choice("aab"), rng.choice("cccd"), idle=rng.random() < 0.1)
        request = self.ledger.open(
            RequestState(str(index), terms, rng.choice(self.tiers), [self.jobs[index]], self.ledger)
        )

        def deliver(job, tokens, finish):
            assert self.finishes[index] is None and index not in self.cancelled
            self.outputs[index] += tokens
            self.finishes[index] = finish
            if finish:
                del request.unfinished[job]

        request.deliver = deliver
        self.requests.append(request)
        return True

    def _notice(self):
        if not self.rosters:
            return False
        self.ledger.set_pipelines(self.rosters.popleft())
        return True

    def _send(self):
        orders = self.ledger.take_orders()
        for epoch, each in orders:
            if epoch == self.epoch:
                self.orders += [each] * self.random.choice([1, 1, 2])  # a retried write
        return bool(orders)

    def _obey(self):
        if not self.orders:
            return False
        orders, self.may_plan = self.orders.popleft(), True
        valid, refusals = self.scheduler.validate(orders)
        assert not refusals
        self.scheduler.submit(GATEWAY, valid)
        for ticket in orders.cancels:
            self.scheduler.cancel(GATEWAY, ticket)
        return True

    def _plan(self):
        if not self.may_plan:
            return False
        self.halts += filter(None, [self.scheduler.halt()])
        step = self.scheduler.schedule()
        self.may_plan = step is not None
        if step:
            chunks = (*step.chunks, *(each.chunk for each in step.layer_slices))
            for chunk in chunks:
                sequence = self.scheduler.running.sequences[chunk.slot]
                self.texts[chunk.slot] = sequence.page_table.scope, sequence.tokens
            self.named.apply(step)
            self._start(step)
            self.in_flight.append({chunk.slot: self.named[chunk.slot].pages for chunk in chunks})
            assert len(self.in_flight) <= self.limits.depth + self.limits.pools
            self._check_pages()
        for _, notice in self.scheduler.notices:
            self.trials += bool(notice.isolated)
            self.deliveries.append(notice)
        self.scheduler.notices.clear()
        return step is not None

    def _start(self, step):
        self.numbered += 1
        assert step.number == self.numbered, "two steps have one number, or one was left out"
        self._check_rows(step)
        for chunk in step.chunks:
            scope, text = self.texts[chunk.slot]
            self.texts[chunk.slot] = scope, (*text[: chunk.position], *chunk.tokens)
            if use := chunk.state:
                self.state_uses.update(sources=use.source is not None, kept=use.kept > 1)
        self.stamps[step.number] = [self._stamps(chunk.slot) for chunk in step.chunks]
        self.links[0].append(step)

    def _check_rows(self, step):
        is_whole = not self.limits.causal and len(step.chunks) == 1
        assert is_whole or sum(len(chunk.tokens) for chunk in step.chunks) <= self.limits.step_rows

    def _stamps(self, slot):
        return stamps(*self.texts[slot])

    def _halt(self):
        if not self.halts:
            return False
        self.halt = self.halts.popleft()
        return True

    def _stage(self, hop):
        if not self.links[hop]:
            return False
        step = self.links[hop].popleft().unless_halted(None if hop else self.halt)
        if any(POISON in chunk.tokens for chunk in step.chunks):
            self._crash()
            return True
        if not hop and len(step.chunks) == 1 and step.chunks[0].drafted and not step.chunks[0].state:
            step = step.model_copy(update={"pieces": 1 + step.number % len(step.chunks[0].tokens)})
        for piece in [step] if hop else cut_into_pieces(step):
            self.stages[hop].stamps = self.stamps[step.number]
            if piece.pieces > 1 and piece.chunks:
                (chunk,), (own,) = piece.chunks, self.stamps[step.number]
                self.stages[hop].stamps = [own[: chunk.position + len(chunk.tokens)]]
            own = {"first": hop == 0, "gatherer": self.gatherer if self.stages[hop].last else None}
            own["encoder"] = None if hop else self.encoder
            if piece.tower:
                piece = self.encoder.obey(piece, piece.tower)
            residual = forward(self.stages[hop], self.tables[hop], piece, carried=2, **own)
            self.links[hop + 1].append(self._after_rows(hop, piece).model_copy(update={"residual": residual}))
        return True

    def _after_rows(self, hop, step):
        return step

    def _crash(self):
        while self._receive():  # a crash takes far longer to notice than a message to arrive
            pass
        self._open_epoch()

    def _sample(self):
        if not self.links[-1]:
            return False
        if (step := self.joiner.add(self.links[-1].popleft())) is None:
            return True
        sampled = self.sampler.sample(step)
        self.state_uses["deferred"] += sum(each.deferred for each in sampled.outcomes)
        seconds = 0.01 + self.row_seconds * sum(len(chunk.tokens) for chunk in step.chunks)
        encoding = step.encoded.seconds if step.encoded else 0.0
        encoding += sum(each.seconds for each in step.layer_slices)
        self.now += seconds + encoding
        onward = self.planner.after(step, sampled, StepTimes((seconds + encoding,)), self.now)
        if isinstance(onward, Step):
            self._start(onward)
        else:
            self.results.append(onward)
        if step.follows:
            self.follow_ups.update(
                followed=1,
                halted=not step.chunks,
                followed_drafts=any(len(each.tokens) > 1 for each in sampled.outcomes),
                followed_ends=any(each.finished for each in sampled.outcomes),
                followed_pieces=step.pieces > 1,
                followed_crowds=len(step.chunks) > 1,
            )
        self.deliveries += sampled.progress.get(GATEWAY, []) * self.random.choice([1, 1, 1, 2])
        return True

    def _apply(self):
        if not self.results:
            return False
        self.in_flight.popleft()
        self.may_plan = True
        self.scheduler.apply(self.results.popleft())
        self._check_pages()
        return True

    def _receive(self):
        if not self.deliveries:
            return False
        self.ledger.apply(self.deliveries.popleft())
        return True

    def _check_pages(self):
        held = {slot: sequence.pages for slot, sequence in self.scheduler.running.sequences.items()}
        pages = [page for own in held.values() for page in own]
        cache = self.scheduler.running.cache
        assert len(set(pages)) == cache.used == self.limits.pages - cache.free, "pages are not conserved"
        self.shared |= len(set(pages)) < len(pages)
        windows = self.scheduler.running.windows
        tables = [each.window for each in self.scheduler.running.sequences.values() if each.window]
        pages = [page for table in tables for page in (each.page for each in table.held)]
        assert len(set(pages)) == windows.used == self.limits.window_pages - windows.free, "not conserved"
        self.shared_windows |= len(set(pages)) < len(pages)
        self._check_slots()
        for slot, named in (each for step in self.in_flight for each in step.items()):
            assert list(named) == held.get(slot, [])[: len(named)], "a page was freed while a step named it"

    def _check_slots(self):
        if not self.limits.state_slots:
            return
        running = self.scheduler.running
        own = [each.state.state_slot for each in running.sequences.values()]
        snapshots = [each.slot for each in running.states.snapshots]
        counts = running.states.used, running.states.cached
        assert counts == (len(own), len(snapshots)), "slots are not conserved"
        assert len({*own, *snapshots}) == sum(counts) <= self.limits.state_slots, "a slot has two owners"
        pool = running.states.snapshots
        assert own or not (pool.forks or any(each.readers for each in pool)), "a snapshot is held by nobody"
