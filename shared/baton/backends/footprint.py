"""The memory that a back end takes beside weights, from what a model's blocks declare. No I/O or tensors."""

from baton.model.blocks import Attention, Body, LatentAttention, PagedState, RecurrentState
from baton.model.encoder import BidirectionalAttention
from baton.model.quants import KV_SCALE_BYTES
from baton.model.sparse import layer_budget
from baton.model.spec import PAGE_TOKENS, Layer, ModelSpec, recurrent_states_of
from baton.protocol.state import MAX_TENTATIVE_ROWS

GATHERED_KEYS = 1 << 16  # positions that the torch back end copies out of the cache at once, or one sequence
SEGMENT_TOKENS = 256  # as the native kernels cut attention
SPLIT_BYTES = 1 << 28  # the most that they hold of segments that were computed apart
INDEXED_ROWS = 16  # whose scores a native indexer holds at once
LATENT_SCORES = 1 << 22, 1 << 25  # that the torch back end holds at once, or one row's: on a CPU, on a GPU
BIDIRECTIONAL_QUERIES = 512  # whose scores the torch back end holds at once, in an encoder
NATIVE_QUERIES, USUAL_THREADS = 48, 16  # and each native thread does, beside a head's keys and values
# Widened weights and logits in float64. On a GPU also library workspaces, and the allocator's slack.
TORCH_CPU_BYTES, TORCH_GPU_BYTES = 96 << 20, 512 << 20


def _padded(width: int, unit: int = 16) -> int:
    """The kernels work on 16 channels at once."""
    return -(-width // unit) * unit


def page_bytes(spec: ModelSpec, *, torch: bool = False, sparse: int = 0, kv_quant: str = "none") -> list[int]:
    """One page of KV cache in each layer. A sparse layer adds its keys' least and greatest too."""

    def size(body: Body, layer: int) -> int:
        if not (state := body.state()):
            return 0
        if isinstance(body, LatentAttention):  # which is never sparse
            index_key = body.own_indexer.head_dim if body.own_indexer else 0
            padded = _padded(body.kv_rank, 32) + _padded(body.rope_dim) + _padded(index_key)
            return 2 * (state.width if torch else padded) * PAGE_TOKENS
        width = state.width if torch else _padded(state.width)
        if kv_quant == "int8":
            return state.vectors * (width + KV_SCALE_BYTES) * PAGE_TOKENS
        return 2 * state.vectors * width * (PAGE_TOKENS + bool(layer_budget(state, layer, sparse)))

    return [sum(size(block.body, index) for block in layer) for index, layer in enumerate(spec.layers)]


def slot_bytes(spec: ModelSpec) -> list[int]:
    """One state slot in each layer, in float32. A tentative row is its channels and two numbers a head."""

    def size(state: RecurrentState) -> int:
        row = sum(_padded(width, 32) for width in (*state.widths, state.heads, state.heads))
        matrices = state.heads * state.key_dim * _padded(state.value_dim)
        return 4 * ((state.taps - 1 + MAX_TENTATIVE_ROWS) * row + matrices)

    return [sum(map(size, recurrent_states_of(layer))) for layer in spec.layers]


def activation_bytes(spec: ModelSpec, rows: int, context: int, *, torch: bool, gpu: bool) -> int:
    """An upper estimate for one stage, in a step of `rows` rows that may each see `context` positions."""

    def gathered(state: PagedState) -> int:
        """What the torch back end copies out of the cache, in fp16 and widened."""
        return max(context, min(GATHERED_KEYS, rows * context)) * state.vectors * state.width * (2 + 4)

    def partials(state: PagedState) -> int:
        """Where sequences have few rows each, the engine keeps every segment's result, up to a cap."""
        seen = min(context, state.window + SEGMENT_TOKENS) if state.window else context
        whole = 4 * rows * state.query_heads * (state.width + 16)
        return min(whole * -(-seen // SEGMENT_TOKENS), whole + SPLIT_BYTES)

    def grouped(state: PagedState) -> int:
        if not torch:
            return partials(state)
        # For each row and position: a mask for each head of a group, as flags and as floats, and the indices.
        return gathered(state) + rows * context * (2 * state.query_heads // state.vectors * (2 + 4) + 8)

    def latent(body: LatentAttention) -> int:
        if not torch:
            return partials(body.state()) + (4 * INDEXED_ROWS * context if body.indexer else 0)
        # A score has a mask too, as a flag and as a float. Each of an indexer's choices lasts for the step.
        scores = min(rows * context * body.heads, max(LATENT_SCORES[gpu], context * body.heads))
        choices = len(spec.cuts) if body.indexer else 0
        return gathered(body.state()) + scores * (4 + 2 + 4) + rows * context * (8 + choices)

    def attending(body: Body) -> int:
        if isinstance(body, LatentAttention):
            return latent(body)
        if isinstance(body, BidirectionalAttention):
            if torch:  # the scores of some queries, their softmax and a mask
                return min(context, BIDIRECTIONAL_QUERIES) * context * (2 * 4 * body.heads + 8)
            return 4 * context * (2 * _padded(body.head_dim, 32) + NATIVE_QUERIES) * USUAL_THREADS
        return grouped(body.cache) if isinstance(body, Attention) else 0

    def running(layer: Layer) -> int:
        floats = sum(block.body.activations() for block in layer) + 8 * spec.carried  # the residual's copies
        return 4 * rows * floats + sum(attending(block.body) for block in layer)

    return max(map(running, set(spec.layers))) + (TORCH_GPU_BYTES if gpu else TORCH_CPU_BYTES) * torch
