"""Which replica gets a request whose prefix may be cached."""

from baton.gateway.mesh.interface import Job, JobTile, RoutingTerms
from baton.gateway.mesh.ledger import MOST_DETOUR, JobLedger, ReadyPipeline
from baton.gateway.mesh.state import RequestState
from baton.protocol.images import ImageTile
from baton.protocol.leases import PipelineLoad
from baton.protocol.sampling import Sampling

PREFIX = tuple(range(1000))


def replicas(**loads):
    return [ReadyPipeline("m", name, "f", 9999, loads.get(name, PipelineLoad())) for name in "wxyz"]


def gateway():
    ledger = JobLedger("0" * 16, lambda: None)
    ledger.set_pipelines(replicas())
    return ledger


def send(ledger, prompt, scope="", images=()):
    jobs = [Job(prompt, Sampling(max_tokens=1), images=images)]
    request = ledger.open(RequestState("r", RoutingTerms("m", "f", scope=scope), "standard", jobs, ledger))
    return request.unfinished[0].epoch


def test_requests_follow_their_prefix_until_its_replica_is_overloaded():
    ledger = gateway()
    places = [send(ledger, (*PREFIX, n)) for n in range(MOST_DETOUR + 2)]
    assert places.count(places[0]) == MOST_DETOUR + 1
    assert places[-1] != places[0]


def test_a_replica_with_a_queue_gets_nothing_for_its_cache():
    ledger = gateway()
    holder = send(ledger, PREFIX)
    ledger.set_pipelines(replicas(**{holder: PipelineLoad(sequences=2, waiting=1)}))
    assert send(ledger, PREFIX) != holder


def test_other_scopes_and_other_prompts_are_spread():
    ledger = gateway()
    assert {send(ledger, PREFIX, scope) for scope in "abcd"} == set("wxyz")
    assert {send(ledger, (n, *PREFIX)) for n in range(4)} == set("wxyz")


def test_prompts_that_differ_only_in_an_image_are_spread_and_come_back():
    ledger, sizes = gateway(), {"position": 3, "width": 8, "height": 8, "columns": 8, "rows": 8}
    images = [(JobTile(ImageTile(digest=bytes([n]) * 32, **sizes), None),) for n in range(4)]
    places = [send(ledger, PREFIX, images=each) for each in images]
    assert set(places) == set("wxyz")
    assert [send(ledger, PREFIX, images=each) for each in reversed(images)] == places[::-1]


def test_gateways_agree_on_a_replica_when_the_loads_are_equal():
    places = [[send(gateway(), (n, *PREFIX[:length])) for n in range(12)] for length in (100, 500)]
    assert places[0] == places[1]
    assert len(set(places[0])) > 1
