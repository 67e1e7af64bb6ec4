"""What the checks of GGUF models share: a model's logits, and the matrices that have left their blocks."""

import numpy as np

from baton.backends.interface import Span
from baton.model.blocks import LatentAttention
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.tensor_views import Transposed
from baton.model.weights import GgmlTensor, widen
from tests.support.direct import forward, load

TOKENS = [(7 * i * i + 3 * i) % 317 for i in range(64)]  # more than a tiny model's window or YaRN context


def logits(model, **runtime):
    stages, head = load(model, **{"threads": 1} | runtime)
    stages[0].reserve(4)
    return np.array(head.logits(forward(stages, [Span(0, len(TOKENS), range(4), len(TOKENS))], TOKENS)))


def matrices(checkpoint):
    """The name and tensor of each large matrix, as the back ends take them."""
    yield from {"embedding": checkpoint.embedding(), "head": checkpoint.head()}.items()
    for index in range(len(checkpoint.spec.layers)):
        for stored in checkpoint.layer(index):
            body, weights = stored.block.body, stored.block.weights()
            for role, tensor in stored.tensors.items():
                weight = weights.get(role) or weights[role.partition(".")[2]]
                if role == "kv_up" and isinstance(body, LatentAttention):
                    for first in range(0, tensor.shape[0], body.key_dim + body.value_dim):
                        yield f"{index}.key_up", Transposed.of(tensor.rows(first, body.key_dim))
                        yield f"{index}.value_up", tensor.rows(first + body.key_dim, body.value_dim)
                elif weight.rounded or weight.looked_up:
                    yield f"{index}.{role}", tensor


def outside_blocks(checkpoint):
    return sorted({name for name, tensor in matrices(checkpoint) if not isinstance(tensor, GgmlTensor)})


def assert_same_weights(first, second):
    first, second = open_checkpoint(first), open_checkpoint(second)
    assert first.spec == second.spec
    for index in range(len(first.spec.layers)):
        for one, other in zip(first.layer(index), second.layer(index), strict=True):
            assert one.tensors.keys() == other.tensors.keys()
            for role, tensor in one.tensors.items():
                assert np.array_equal(widen(tensor.read()), widen(other.tensors[role].read())), role
