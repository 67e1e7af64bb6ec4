"""How published models are placed on machines of ordinary sizes, and again when a stage goes or comes."""

import pytest

from baton.batcher.forming import formation, verdicts
from baton.batcher.options import BatcherOptions
from tests.support.forming import form_published, machines, published_spec, roster_of

GIB = 1 << 30


@pytest.mark.parametrize(
    ("name", "quant", "gib"), [("gemma-4-E2B", "int4", 6.5), ("gemma-4-E4B", "none", 14)]
)
def test_per_layer_tables_take_no_room_on_the_native_back_end(name, quant, gib):
    formed = form_published(name, quant, gib)
    assert (formed.paged, formed.context) == (False, 131072)
    with pytest.raises(formation.PipelineIncomplete, match="too little"):
        form_published(name, quant, gib, backend="torch")


def test_paged_layers_are_split_in_proportion_to_memory():
    formed = form_published("gpt-oss-120b", "none", 8, 50, stages=2)
    assert formed.paged and [each.stop - each.start for each in formed.stages] == [4, 32]


@pytest.mark.parametrize("options", [{}, {"max_context": 32768}, {"kv_memory": GIB}], ids=str)
def test_more_memory_never_gives_less_context(options):
    sizes = [5, 5.2, 6, 13, *(13.5 + step / 20 for step in range(12)), 14.5, 15, 18]
    formed = [form_published("gpt-oss-20b", "none", each, **options) for each in sizes]
    contexts = [each.context for each in formed]
    assert contexts == sorted(contexts) and formed[0].paged and not formed[-1].paged


@pytest.mark.parametrize(
    ("name", "gib", "options", "advice"),
    [
        ("phi-4", 10.5, {"kv_memory": 4 * GIB}, "add a stage or memory"),
        ("phi-4", 10.5, {}, "add a stage or memory"),
        ("phi-4", 60, {"kv_memory": GIB}, "raise --kv-memory"),
        ("gemma-4-12B", 60, {"kv_memory": 3 * GIB}, "raise --kv-memory"),
        ("gpt-oss-120b", 14, {}, "give --max-context"),
    ],
)
def test_the_advice_on_a_lowered_context_names_what_limits_it(name, gib, options, advice):
    spec, formed = published_spec(name), form_published(name, "int4", gib, **options)
    assert formed.context < spec.context
    assert formation.context_advice(BatcherOptions(model="m", **options), spec, formed).startswith(advice)


def test_a_mixture_that_loses_a_stage_keeps_its_context_or_waits():
    whole = form_published("gpt-oss-20b", "none", 14, 7, stages=2)
    assert (whole.paged, whole.context) == (False, 131072)
    rest = form_published("gpt-oss-20b", "none", 12, stages=2, last=whole)
    assert (rest.paged, rest.context) == (True, 131072)
    assert form_published("gpt-oss-20b", "none", 7).context == formation.PAGED_CONTEXT
    with pytest.raises(formation.PipelineIncomplete, match="add one"):
        form_published("gpt-oss-20b", "none", 7, stages=2, last=whole)
    # Once the stage has been replaced, there is nothing to wait for.
    assert form_published("gpt-oss-20b", "none", 3, 3, stages=2, last=whole).context < whole.context


def test_a_paged_pipeline_takes_a_stage_beyond_those_asked_for():
    options, workers = BatcherOptions(model="m"), machines(10, 10)
    paged, held = (form_published("gpt-oss-20b", "none", gib) for gib in (10, 60))
    alone, joined = roster_of(workers[:1], workers[0]), roster_of(workers, workers[0])
    assert verdicts.could_grow(paged, joined, options)
    assert not verdicts.could_grow(paged, alone, options) and not verdicts.could_grow(held, joined, options)
    grown = form_published("gpt-oss-20b", "none", 10, 10, last=paged)
    assert not grown.paged and verdicts.is_growth(paged, grown) and verdicts.is_growth(paged, held)
    assert not verdicts.is_growth(paged, paged)
    assert not verdicts.is_growth(paged, grown.model_copy(update={"context": 4096}))
