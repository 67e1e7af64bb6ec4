"""The loader's planner and the gateways' ledgers, joined by leases that arrive late, over many seeds."""

import math
import random
from collections import Counter
from itertools import count

import pytest

from baton.cli.serve.on_demand import residency
from baton.cli.serve.on_demand.residency import MemoryClaim, ResidencyPlanner
from baton.gateway.mesh.demand import NO_LOADER, DemandLedger, ModelUse
from baton.protocol.leases import GatewayLease, LoaderLease

LOADER = "0" * 16


class Machine:
    """A loader and its gateways. Each method is one event, and the promises are checked as it happens."""

    def __init__(self, sizes, room, gateways=1, broken=(), images=0):
        self.sizes, self.room, self.broken, self.free = sizes, room, broken, {}
        self.images = {model: min(images, room - size) for model, size in sizes.items()}
        self.now, self.planner = 1000.0, ResidencyPlanner(LOADER)
        self.ledgers, self.table, self.uses, self.numbers = {}, {}, [], count(1)
        self.due, self.held, self.up, self.starts = [], set(), set(), []
        self.seeing = set()  # have had an image since they were loaded
        self.publish()
        for _ in range(gateways):
            self.add_gateway()

    def add_gateway(self):
        name = f"{next(self.numbers):016x}"
        self.ledgers[name] = DemandLedger()
        self.renew(name)
        self.renew(name)  # the first told it of the loader

    def kill_gateway(self, name):
        self.uses = [(ledger, use) for ledger, use in self.uses if ledger is not self.ledgers[name]]
        del self.ledgers[name]
        self.table.pop(name, None)

    def publish(self):
        models, turn = self.planner.residences(), self.planner.turn
        self.lease = LoaderLease(id=LOADER, model="", host="h", pid=1, started=0, turn=turn, models=models)

    def renew(self, name):
        ledger = self.ledgers[name]
        self.table[name] = GatewayLease(id=name, model="", host="h", pid=1, **ledger.lease_fields())
        # Told that every pipeline is there, a gateway has only the turns to go by.
        ledger.follow(self.lease, self.sizes, self.now)
        self.check()

    def step(self):
        for order in self.planner.step(list(self.table.values()), (), self.free, self.now):
            self.due.append(order)
            if order.verb == "start":
                assert order.model not in self.held
                self.held.add(order.model)
                self.starts.append(order.model)
            elif order.verb == "stop":
                self.up.discard(order.model)
        self.check()

    def complete(self, order):
        self.due.remove(order)
        verb, model = order
        if verb == "stop":
            self.held.remove(model)
            self.planner.stopped(model)
        elif verb == "size" and self.sizes[model] <= self.room:
            self.planner.sized(model, MemoryClaim("cpu", self.sizes[model], self.room, self.images[model]))
        elif verb == "size" or model in self.broken:
            self.planner.failed(model, f"{model} is no good", self.now)
        else:
            self.up.add(model)
            self.planner.loaded(model, self.now)

    def ask(self, model, keep_alive=None, gateway=None):
        ledger, use = self.ledgers[gateway or next(iter(self.ledgers))], ModelUse(model, self.now)
        ledger.open(use, keep_alive, 60)
        self.uses.append((ledger, use))
        self.check()
        return use

    def show_image(self, use):
        (ledger,) = [ledger for ledger, each in self.uses if each is use]
        ledger.add_images(use, self.now)
        self.check()

    def end(self, use):
        (pair,) = [pair for pair in self.uses if pair[1] is use]
        self.uses.remove(pair)
        pair[0].close(use, self.now)

    def check(self):
        self.seeing |= {use.model for _, use in self.uses if use.granted and use.images}
        self.seeing &= self.held
        assert (
            sum(self.sizes[each] + self.images[each] * (each in self.seeing) for each in self.held)
            <= self.room
        )
        assert {use.model for _, use in self.uses if use.granted} <= self.up, "a busy model is not loaded"
        for _, use in self.uses:
            is_good = use.model not in self.broken and self.sizes[use.model] <= self.room
            assert use.failure in ([None] if is_good else [None, f"{use.model} is no good"])

    def settle(self, seconds=0.0, rounds=8):
        self.now += seconds
        for _ in range(rounds):
            for name in self.ledgers:
                self.renew(name)
            self.step()
            for order in list(self.due):
                self.complete(order)
            self.publish()

    def serve(self, model, keep_alive=None):
        """One whole request, which takes a second."""
        use = self.ask(model, keep_alive)
        self.settle(0.5)
        assert use.granted
        self.end(use)
        self.settle(0.5)


def test_no_busy_model_is_unloaded_and_no_request_starves():
    seen = Counter()
    for seed in range(40):
        rng = random.Random(seed)
        sizes = {name: rng.choice([1, 2, 2, 3, 5]) for name in "abcde"} | {"huge": 99}
        machine = Machine(sizes, rng.choice([5, 6, 8]), rng.randint(1, 3), broken={"e"}, images=seed % 4)
        for _ in range(300):
            machine.now += rng.choice([0, 0.01, 0.3])
            name, roll = rng.choice(list(machine.ledgers)), rng.random()
            if roll < 0.15:
                machine.ask(rng.choice(list(sizes)), rng.choice([None, None, 0, 2, math.inf]), name)
            elif roll < 0.3 and machine.uses:
                machine.end(rng.choice(machine.uses)[1])  # or its client leaves
            elif roll < 0.32:
                machine.ledgers[name].release(rng.choice(list(sizes)), machine.now)
            elif roll < 0.325:
                machine.kill_gateway(name)
                machine.add_gateway()
            elif roll < 0.33:  # Redis starts again, and the loader is the first to find it
                machine.table.clear()
                machine.step()
                for each in machine.ledgers:
                    machine.renew(each)
            elif roll < 0.4 and (granted := [use for _, use in machine.uses if use.granted]):
                machine.show_image(rng.choice(granted))
            elif roll < 0.6:
                machine.renew(name)
            elif roll < 0.78:
                machine.step()
            elif roll < 0.9:
                machine.publish()
            elif machine.due:
                machine.complete(rng.choice(machine.due))
            seen.update(each.state for each in machine.lease.models)

        # From here on, a loaded model is never idle: a request ends only after the next one has come.
        waiting = [use for _, use in machine.uses]
        for _ in range(60):
            if all(use.granted or use.failure for use in waiting):
                break
            running = [use for _, use in machine.uses if use.granted]
            for model in sorted(machine.up):
                machine.ask(model, gateway=rng.choice(list(machine.ledgers)))
            for use in running:
                machine.end(use)
            machine.settle(1, rounds=1)
        assert all(use.granted or use.failure for use in waiting), seed

        for _, use in list(machine.uses):
            machine.end(use)
        for _ in range(2):
            for model in sizes:
                next(iter(machine.ledgers.values())).release(model, machine.now + 0.001)
            machine.settle(residency.ABSENCE_SECONDS + 1, rounds=6)
        assert not machine.held, seed
        assert {each.state for each in machine.lease.models} <= {"failed"}, seed
    assert set(seen) == {"waiting", "loading", "ready", "closed", "unloading", "failed"}


def test_the_least_recently_used_gives_way_and_no_more_than_it_takes():
    machine = Machine({"a": 1, "b": 2, "c": 2, "d": 2, "e": 3}, room=5)
    for model in "abcb":
        machine.serve(model, keep_alive=math.inf)
    machine.serve("d")
    assert machine.up == {"a", "b", "d"}  # a is older than c, and would not have been enough
    machine.serve("e")
    assert machine.up == {"d", "e"}


def test_images_take_memory_only_once_a_request_has_one():
    machine = Machine({"a": 2, "b": 2}, room=5, images=2)
    machine.serve("a", keep_alive=math.inf)
    use = machine.ask("b")
    machine.settle()
    assert machine.up == {"a", "b"}
    machine.show_image(use)
    assert not use.granted
    machine.settle()
    assert use.granted and machine.up == {"b"} and machine.starts == ["a", "b"]
    assert [each.bytes for each in machine.lease.models] == [4]


def test_two_models_whose_images_need_each_others_memory_take_turns():
    machine = Machine({"a": 2, "b": 2}, room=4, images=2)
    first, second = machine.ask("a"), machine.ask("b")
    machine.settle()
    machine.show_image(first)
    machine.show_image(second)
    machine.settle()
    assert (first.granted, second.granted) == (True, False)
    machine.end(first)
    machine.settle()
    assert second.granted and machine.starts == ["a", "b", "b"]


def test_a_busy_model_is_closed_only_after_a_while_and_goes_when_its_requests_end():
    machine = Machine({"a": 1, "b": 1}, room=1)
    long = machine.ask("a")
    machine.settle()
    other = machine.ask("b")
    machine.settle()
    assert [each.reason for each in machine.lease.models] == ["", "it needs 0 MB, which other models hold"]
    early = machine.ask("a")
    machine.settle(residency.PATIENCE_SECONDS)
    late = machine.ask("a")
    machine.end(early)
    machine.settle(3600)
    assert (long.granted, early.granted, other.granted, late.granted) == (True, True, False, False)
    machine.end(long)
    machine.settle()
    assert (other.granted, late.granted) == (True, False)
    assert other.load_seconds == 3600 + residency.PATIENCE_SECONDS


def test_a_closed_model_opens_again_when_the_one_that_waited_is_no_longer_wanted():
    machine = Machine({"a": 1, "b": 1}, room=1)
    machine.ask("a")
    other = machine.ask("b")
    machine.settle()
    machine.settle(residency.PATIENCE_SECONDS)
    late = machine.ask("a")
    machine.end(other)
    assert not late.granted
    machine.settle()
    assert late.granted and machine.starts == ["a"]


@pytest.mark.parametrize(("asked", "seconds"), [([None], 60), ([5], 5), ([500, None], 500), ([500, 5], 5)])
def test_a_model_idles_for_the_last_keep_alive_that_was_given(asked, seconds):
    machine = Machine({"a": 1}, room=1)
    for keep_alive in asked:
        machine.serve("a", keep_alive)
    assert next(iter(machine.ledgers.values())).expiry("a", machine.now) == machine.now - 0.5 + seconds
    machine.settle(seconds - 1)
    assert machine.up == {"a"}
    machine.settle(1)
    assert not machine.held


def test_a_model_outlives_the_gateway_that_was_using_it_by_its_keep_alive():
    machine = Machine({"a": 1}, room=1)
    machine.ask("a")
    machine.settle()
    machine.settle(3600)
    machine.kill_gateway(next(iter(machine.ledgers)))
    for seconds in (0, 30, 29):
        machine.settle(seconds)
        assert machine.up == {"a"}
    machine.settle(1)
    assert not machine.held


def test_idle_models_give_way_when_another_program_has_taken_the_memory():
    machine = Machine({"a": 2, "b": 2, "c": 2}, room=10)
    machine.serve("a")
    machine.ask("b")
    machine.settle()
    machine.free = {"cpu": 0}
    machine.serve("c")
    assert machine.up == {"b", "c"}


def test_a_failure_is_the_answer_for_a_while_and_then_the_model_is_tried_again():
    machine = Machine({"a": 1}, room=1, broken={"a"})
    first = machine.ask("a")
    machine.settle()
    assert first.failure == machine.ask("a").failure == "a is no good"
    machine.settle(residency.RETRY_SECONDS)
    machine.broken, machine.uses = (), []
    machine.serve("a")
    assert machine.starts == ["a", "a"]


def test_a_request_waits_for_a_loader_that_was_there_and_not_for_one_that_never_was():
    ledger, first, second = DemandLedger(), ModelUse("a", 10), ModelUse("a", 20)
    ledger.open(first, None, 60)
    assert first.failure == NO_LOADER
    ledger.follow(Machine({}, 0).lease, (), 11)
    ledger.follow(None, (), 12)
    ledger.open(second, None, 60)
    ledger.give_up(24, patience=5)
    assert second.failure is None
    ledger.give_up(25, patience=5)
    assert second.failure == NO_LOADER
