"""What the checks of GGUF models share: a model's logits, and the matrices that have left their blocks."""

import numpy as np

from baton.backends.interface import Span
from baton.model.blocks import LatentAttention
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.tensor_views import Transposed
from baton.model.weights import GgmlTensor, widen
from tests.support.direct import encode, forward, load, rows_between

TOKENS = [(7 * i * i + 3 * i) % 317 for i in range(64)]  # more than a tiny model's window or YaRN context


def logits(model, **runtime):
    stages, head = load(model, **{"threads": 1} | runtime)
    stages[0].reserve(4)
    return np.array(head.logits(forward(stages, [Span(0, len(TOKENS), range(4), len(TOKENS))], TOKENS)))


def image_outputs(model, **runtime):
    """The tower's rows for two tiles of random pixels, and the logits of a prompt that has them."""
    spec, runtime = open_checkpoint(model).tower.spec, {"threads": 1} | runtime
    square = getattr(spec.processor.sizing, "side", 0)
    sides = {3: (3, 5), 30: (4, 2)}  # by position, in tokens
    shapes = {at: [square or each * spec.token_side for each in sides[at]] for at in sides}
    pixels = {at: np.random.default_rng(at).integers(0, 256, (*shapes[at], 3), np.uint8) for at in shapes}
    images, tokens, count = encode(model, pixels, **runtime), np.array(TOKENS), len(TOKENS)
    for tile in images:
        tokens[tile.position : tile.end] = spec.image_token
    (stages, head), rows = load(model, **runtime), rows_between(images, 0, count)
    stages[0].reserve(4)
    residual = forward(stages, [Span(0, count, range(4), count, images=tuple(images))], tokens, rows)
    return rows, np.array(head.logits(residual))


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
