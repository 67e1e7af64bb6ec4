"""The sizes that the native kernels have room for, checked from the config before any weight is read.

The engine refuses the same sizes, but only once a layer has been downloaded and packed.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from baton.model.blocks import Attention, Block, Body, LatentAttention
from baton.model.encoder import BidirectionalAttention
from baton.model.errors import ModelError
from baton.model.spec import ModelSpec
from baton.model.vision import TowerSpec

HEAD_CHANNELS = 512
GROUP_HEADS = 96
ROPE_RADIANS = 1024
RECURRENT_SIZE = 1024
TAPS = 32


def check_limits(spec: ModelSpec, name: str) -> None:
    """Of every layer, since all of a pipeline's stages have one back end."""
    _check_layers(spec.layers, name)


def check_tower_limits(spec: TowerSpec, name: str) -> None:
    _check_layers(spec.layers, f"the image tower of {name}")


def _check_layers(layers: Iterable[Iterable[Block[Any]]], name: str) -> None:
    for index, layer in enumerate(layers):
        for block in layer:
            for size, limit in _excesses(block.body):
                raise ModelError(
                    f"Layer {index} of {name} has {size}, and the native back end takes {limit}. "
                    "Use --backend torch."
                )


def _excesses(body: Body) -> Iterator[tuple[str, str]]:
    for value, what, most in _sizes(body):
        if value > most:
            yield f"{value:,} {what}", f"at most {most:,}"
    if isinstance(body, Attention) and body.head_dim % 2:
        yield f"{body.head_dim} channels in an attention head", "only an even number"


def _sizes(body: Body) -> Iterator[tuple[float, str, int]]:
    """Each with what it counts, and its limit."""
    if isinstance(body, Attention | BidirectionalAttention):
        yield body.head_dim, "channels in an attention head", HEAD_CHANNELS
    if isinstance(body, Attention):
        yield body.heads // body.kv_heads, "query heads for each KV head", GROUP_HEADS
    if isinstance(body, LatentAttention):
        yield body.kv_rank, "channels in its latent", HEAD_CHANNELS
        yield body.rope_dim, "channels in its rope key", HEAD_CHANNELS
        if body.indexer:
            yield body.indexer.head_dim, "channels in an indexer's head", HEAD_CHANNELS
    if isinstance(body, Attention | BidirectionalAttention | LatentAttention) and body.rope:
        yield max(body.rope.frequencies, default=0), "radians of rope a position", ROPE_RADIANS
    if state := body.recurrent_state():
        yield state.taps, "tokens in its convolution", TAPS
        yield state.heads, "recurrent heads", RECURRENT_SIZE
        yield state.key_dim, "key channels in a recurrent head", RECURRENT_SIZE
        yield state.value_dim, "value channels in a recurrent head", RECURRENT_SIZE
