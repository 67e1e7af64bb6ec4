"""Which precision a draft model gets."""

import pytest

from baton.model.checkpoint.reader import open_checkpoint
from baton.sampler.drafting.precision import draft_precision
from tests.support.gguf.tiny import tiny_gguf
from tests.support.tiny import tiny_checkpoint


@pytest.mark.parametrize(("stored", "expected"), [(None, "int8"), ("F16", "int8"), ("Q4_0", "none")])
def test_a_draft_is_rounded_only_where_that_makes_it_smaller_or_is_asked_for(tmp_path, stored, expected):
    path = tiny_gguf(tmp_path / "draft.gguf", types=stored) if stored else tiny_checkpoint(tmp_path)
    draft = open_checkpoint(path)
    assert draft_precision(draft, None) == expected
    assert draft_precision(draft, "int4") == "int4"
