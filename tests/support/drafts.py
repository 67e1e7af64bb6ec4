"""`--draft auto` on tiny models, with a hub cache of the test's own."""

import contextlib
from unittest.mock import patch

from huggingface_hub import constants

from baton.sampler.drafting import choice, payoff
from tests.support.tiny import tiny_checkpoint

LARGE = {"num_hidden_layers": 16}
SMALL = {"num_hidden_layers": 1}


@contextlib.contextmanager
def tiny_auto(cache):
    """Models count as large whatever their size, `cache` is the hub's, and the hub cannot be asked."""
    with (
        patch.multiple(choice, SMALLEST_TARGET=0, SMALLEST_SIBLING=0),
        patch.object(payoff, "PASS_BYTES", 0),
        patch.multiple(constants, HF_HUB_CACHE=str(cache), HF_HUB_OFFLINE=True),
    ):
        yield


def cached(cache, name, **config):
    """Writes a model where the hub's library would, and returns its snapshot."""
    entry, commit = cache / f"models--{name.replace('/', '--')}", "c" * 40
    snapshot = tiny_checkpoint(entry / "snapshots" / commit, **config)
    (entry / "refs").mkdir()
    (entry / "refs/main").write_text(commit)
    return snapshot
