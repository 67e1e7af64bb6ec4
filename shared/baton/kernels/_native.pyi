from collections.abc import Sequence
from enum import Enum
from typing import overload

import numpy as np
from numpy.typing import NDArray

class Format(Enum):
    f32 = 0
    f16 = 1
    bf16 = 2
    int8 = 3
    int4 = 4
    mxfp4 = 5
    fp4 = 6
    fp8 = 7
    q4_1 = 8
    q5_0 = 9
    q5_1 = 10
    iq4_nl = 11
    q2_k = 12
    q3_k = 13
    q4_k = 14
    q5_k = 15
    q6_k = 16
    iq4_xs = 17

def kernel_sets() -> list[str]: ...
def self_check_digest(kernel_set: str, format: Format, threads: int, tokens: int, longest: int, /) -> int: ...
def packed_bytes(format: Format, outputs: int, inputs: int, /) -> int: ...
def allocate(size: int, /) -> NDArray[np.uint8]: ...
def pack(
    engine: Engine,
    source: NDArray[np.uint8],
    stored: Format,
    outputs: int,
    inputs: int,
    format: Format,
    to: NDArray[np.uint8],
    first: int,
    /,
) -> int: ...
def release(unused: NDArray[np.uint8], /) -> None: ...
def repack(
    engine: Engine,
    rows: NDArray[np.uint8],
    format: Format,
    outputs: int,
    inputs: int,
    to: NDArray[np.uint8],
    /,
) -> bool: ...
def round_blocks(
    engine: Engine,
    ggml_type: str,
    values: NDArray[np.float32],
    importance: NDArray[np.float32],
    to: NDArray[np.uint8],
    /,
) -> None: ...

class Engine:
    def __init__(self, kernel_set: str, threads: int, /) -> None: ...
    @property
    def seconds(self) -> list[float]: ...
    def read(self, data: NDArray[np.uint8], log_streams: int, prefetch: bool, /) -> None: ...
    def spin(self, format: Format, pieces: int, /) -> int: ...

class Matrix:
    def __init__(
        self,
        packed: NDArray[np.uint8],
        format: Format,
        outputs: int,
        inputs: int,
        bias: NDArray[np.float32] | None = None,
        gains: NDArray[np.float32] | None = None,
        rest: Matrix | None = None,
    ) -> None: ...
    def clipped(self, bounds: Sequence[float], rest: Matrix | None) -> Matrix: ...
    def multiply(self, engine: Engine, x: NDArray[np.float32], out: NDArray[np.float32]) -> None: ...
    def row(self, output: int, /) -> list[float]: ...

class Embedding:
    def __init__(
        self, table: NDArray[np.uint8], format: Format, vocab: int, hidden: int, gain: float, /
    ) -> None: ...
    def look_up(self, tokens: Sequence[int], out: NDArray[np.float32]) -> None: ...

class Norm:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, weight: NDArray[np.float32], eps: float, bias: Sequence[float] = ()) -> None: ...

class Activation(Enum):
    silu = 0
    gelu = 1
    clamped = 2
    relu2 = 3
    ungated_gelu = 4
    ungated_gelu_tanh = 5

class ResidualPath:
    sum: Norm
    def __init__(self, before: Norm, after: Norm, gain: float, scale: float, /) -> None: ...

class Rope:
    def __init__(self, frequencies: Sequence[float], magnitude: float, interleaved: bool, /) -> None: ...

class BidirectionalShape:
    def __init__(self, heads: int, kv_heads: int, head_dim: int, radius: int, scale: float, /) -> None: ...

class AttentionShape:
    int8_cache: bool
    def __init__(
        self, heads: int, kv_heads: int, head_dim: int, window: int, scale: float, budget: int, /
    ) -> None: ...

class LatentShape:
    def __init__(
        self,
        heads: int,
        kv_rank: int,
        query_rank: int,
        rope_dim: int,
        key_dim: int,
        value_dim: int,
        scale: float,
        chosen: int,
        /,
    ) -> None: ...

class Routing:
    def __init__(
        self,
        chosen: int,
        renormalise: bool,
        router_gain: float,
        routed_gain: float,
        expert_gains: Sequence[float],
        choice_bias: Sequence[float],
        groups: int,
        kept_groups: int,
        eps: float,
        /,
    ) -> None: ...

class LinearShape:
    def __init__(
        self,
        key_heads: int,
        value_heads: int,
        key_dim: int,
        value_dim: int,
        delta_rule: bool,
        least_step: float,
        most_step: float,
        tiled: bool,
        /,
    ) -> None: ...

class Convolution:
    def __init__(self, taps: int, weights: NDArray[np.float32], /) -> None: ...

class BranchNorms:
    def __init__(self, router: Norm, routed: Norm, shared_after: Norm, routed_after: Norm, /) -> None: ...

class Block: ...

class Stack:
    def __init__(self, engine: Engine, hidden: int, carries_tokens: bool, /) -> None: ...
    def add_attention(
        self,
        path: ResidualPath,
        shape: AttentionShape,
        rope: Rope,
        qkv: Matrix,
        output: Matrix,
        query_norm: Norm,
        key_norm: Norm,
        value_norm: Norm,
        sinks: Sequence[float],
        value_from_key: bool,
        growth: float,
        growth_period: int,
        lender: Block | None,
        gates: int,
        last: bool,
    ) -> Block: ...
    def add_bidirectional_attention(
        self,
        path: ResidualPath,
        shape: BidirectionalShape,
        rope: Rope,
        qkv: Matrix,
        output: Matrix,
        query_norm: Norm,
        key_norm: Norm,
        last: bool,
        /,
    ) -> None: ...
    def add_input_embedding(self, path: ResidualPath, tables: Sequence[Embedding], /) -> None: ...
    def add_latent_attention(
        self,
        path: ResidualPath,
        shape: LatentShape,
        rope: Rope,
        down: Matrix,
        query: Matrix | None,
        key_up: Sequence[Matrix],
        value_up: Sequence[Matrix],
        output: Matrix,
        query_norm: Norm,
        kv_norm: Norm,
        indexer: tuple[Matrix, Matrix, Matrix, Norm, Sequence[float], Rope] | None,
        lender: Block | None,
        last: bool,
    ) -> Block: ...
    def add_short_conv(
        self, path: ResidualPath, input: Matrix, convolution: Convolution, output: Matrix, last: bool
    ) -> None: ...
    def add_linear_attention(
        self,
        path: ResidualPath,
        shape: LinearShape,
        input: Matrix,
        rates: Matrix,
        convolution: Convolution,
        step_bias: Sequence[float],
        decay_log: Sequence[float],
        skip: Sequence[float],
        norms: Sequence[Norm],
        output: Matrix,
        last: bool,
    ) -> None: ...
    def add_mlp(
        self, path: ResidualPath, matrices: tuple[Matrix, Matrix], activation: Activation, limit: float, /
    ) -> None: ...
    def add_experts(
        self,
        path: ResidualPath,
        routing: Routing,
        router: Matrix,
        routed: Sequence[tuple[Matrix, Matrix]],
        shared: tuple[Matrix, Matrix] | None,
        activation: Activation,
        limit: float,
        norms: BranchNorms | None,
        latent: tuple[Matrix, Matrix] | None,
    ) -> None: ...
    def add_layer_embedding(
        self,
        path: ResidualPath,
        gate: Matrix,
        projection: Matrix,
        down: Matrix,
        norm: Norm,
        table: Embedding,
        layer: int,
    ) -> None: ...
    def reserve(self, pages: int, window_pages: int, state_slots: int, /) -> None: ...
    def blocks(self) -> int: ...
    def set_rope_axes(self, axes: Sequence[int], /) -> None: ...
    def forward(
        self,
        spans: Sequence[int],
        windows: Sequence[int],
        states: Sequence[int],
        rows: NDArray[np.float32],
        out: NDArray[np.float32],
        entries: Sequence[int] = (),
        places: Sequence[int] = (),
        skipped: int = 0,
        left: int = 0,
    ) -> None: ...

class Settings:
    def __init__(
        self,
        seed: int,
        choice: int,
        temperature: float,
        top_k: int,
        top_p: float,
        min_p: float,
        presence_penalty: float,
        frequency_penalty: float,
        repetition_penalty: float,
        logit_bias: Sequence[tuple[int, float]],
        logprobs: int,
        /,
    ) -> None: ...

class PoolingMode(Enum):
    cls = 0
    max = 1
    mean = 2
    mean_sqrt_len_tokens = 3
    weightedmean = 4
    lasttoken = 5

class DenseActivation(Enum):
    identity = 0
    tanh = 1
    sigmoid = 2

class Dense:
    def __init__(self, matrix: Matrix, activation: DenseActivation, /) -> None: ...

class Pooler:
    def __init__(
        self, engine: Engine, hidden: int, norm: Norm, modes: Sequence[PoolingMode], dense: Sequence[Dense], /
    ) -> None: ...
    def pool(
        self,
        rows: NDArray[np.float32],
        counts: Sequence[int],
        skipped: Sequence[int],
        out: NDArray[np.float32],
    ) -> None: ...

class Head:
    def __init__(self, engine: Engine, norm: Norm, matrix: Matrix, gain: float, cap: float, /) -> None: ...
    def pick(
        self,
        residual: NDArray[np.float32],
        questions: Sequence[tuple[Settings, NDArray[np.int32], int, int, NDArray[np.uint8] | None]],
        /,
    ) -> list[tuple[int, float, list[tuple[int, float]]]]: ...
    def logits(self, residual: NDArray[np.float32], out: NDArray[np.float32]) -> None: ...

class PatchEmbedding:
    def __init__(self, patch: Matrix, pixel_norm: Norm, patch_norm: Norm, sum_norm: Norm, /) -> None: ...

class GridRope:
    def __init__(self, frequencies: Sequence[float], split: bool, /) -> None: ...

class TowerLayer:
    def __init__(
        self,
        qkv: Matrix,
        output: Matrix,
        gate_up: Matrix,
        down: Matrix,
        path: ResidualPath,
        shape: BidirectionalShape,
        rope: GridRope,
        head_norms: Sequence[Norm],
        mlp_path: ResidualPath,
        activation: Activation,
        /,
    ) -> None: ...

class PatchMerger:
    def __init__(
        self,
        up: Matrix | None,
        output: Matrix,
        patches: int,
        norm: Norm,
        pool_gain: float,
        shift: Sequence[float],
        scale: Sequence[float],
        rms_norm: Norm,
    ) -> None: ...

class TileState:
    def __init__(self, tower: Tower, patches: int, /) -> None: ...

class Tower:
    def __init__(
        self, engine: Engine, embedding: PatchEmbedding, layers: list[TowerLayer], merger: PatchMerger, /
    ) -> None: ...
    def embed(
        self, tile: TileState, first: int, values: NDArray[np.float32], entries: NDArray[np.float32], /
    ) -> None: ...
    def project(self, tile: TileState, layer: int, first: int, places: NDArray[np.int32], /) -> None: ...
    def finish(self, tile: TileState, layer: int, first: int, count: int, /) -> None: ...
    def merge(self, tile: TileState, first: int, out: NDArray[np.float32]) -> None: ...
