"""Published models' configs pass the loader's checks, and describe models of the published size."""

import math

import pytest

from baton.model.describe import describe
from baton.model.spec import weights_of
from baton.roofline.models import size_model
from tests.unit.model.families import published
from tests.unit.model.families.published_hybrids import HYBRID_MODELS

MODELS = published.MODELS | HYBRID_MODELS


def spec_of(name):
    return describe(MODELS[name][0], name)[1]


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model_has_its_published_size(name):
    spec, (config, size) = spec_of(name), MODELS[name]
    weights = (weight for layer in spec.layers for weight in weights_of(layer))
    count = sum(math.prod(each.shape) * (each.experts or 1) for each in weights)
    count += spec.hidden + spec.vocab * spec.hidden * (1 if spec.tied_head else 2)
    assert count == (size if isinstance(size, int) else pytest.approx(size, rel=0.01))
    planned = size_model(config, name, name)
    assert (planned.parameters, planned.refusal) == (pytest.approx(count, rel=0.001), None)


def test_gpt_oss_takes_the_bytes_that_its_index_lists_under_every_quant():
    spec = spec_of("gpt-oss-20b")
    assert spec.weight_bytes().total + 2 * spec.hidden == 13_761_264_768  # with the final norm
    assert spec.weight_bytes("int8").mapped == spec.weight_bytes("int4").mapped == spec.weight_bytes().mapped


def test_published_layers_are_bound_to_those_whose_work_they_share():
    assert spec_of("gemma-4-E2B").cuts == tuple(range(14))  # layers 13 and 14 make the KV of the last 20
    assert spec_of("GLM-5.2").cuts == (0, 1, *range(2, 78, 4))


def test_a_window_wider_than_the_context_is_none():
    assert spec_of("Phi-4-mini").window == 0
