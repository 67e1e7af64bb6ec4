"""A range of layers in plain PyTorch, and the table from kind of block to its code."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from baton.backends.checks import check_part, check_step
from baton.backends.entries import table_entries
from baton.backends.interface import Floats, Ints, Runtime, Span, code_for
from baton.backends.tiles import tile_rows
from baton.backends.torch.attention import TorchAttention
from baton.backends.torch.cache import TorchCache
from baton.backends.torch.encoder.blocks import TorchBidirectionalAttention, TorchInputEmbedding
from baton.backends.torch.feed_forward import TorchExperts, TorchMlp
from baton.backends.torch.latent import TorchLatentAttention
from baton.backends.torch.layer_embedding import TorchLayerEmbedding, TorchLayerTable
from baton.backends.torch.linear import TorchMatrix
from baton.backends.torch.metadata import AnyAttention, AttentionMetadata
from baton.backends.torch.ops import TorchLayerNorm, TorchNorm, load, open_device
from baton.backends.torch.recurrent.blocks import TorchGatedDeltaNet, TorchMamba2, TorchShortConv
from baton.backends.torch.slots.batches import state_batches
from baton.backends.torch.slots.store import TorchSlots
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.blocks import Attention, Body, Experts, LatentAttention, LayerEmbedding, Mlp
from baton.model.checkpoint.base import Checkpoint
from baton.model.encoder import BidirectionalAttention, InputEmbedding
from baton.model.errors import ModelError
from baton.model.recurrent import GatedDeltaNet, Mamba2, ShortConv
from baton.model.spec import recurrent_states_of, states_of
from baton.model.weights import BlockTensors

TorchBody = Callable[[Tensor, TorchStep], Tensor]

BUILDERS: Mapping[type[Body], Callable[[BlockTensors, BlockOptions], TorchBody]] = {
    Attention: TorchAttention,
    BidirectionalAttention: TorchBidirectionalAttention,
    InputEmbedding: TorchInputEmbedding,
    LatentAttention: TorchLatentAttention,
    Mlp: TorchMlp,
    Experts: TorchExperts,
    LayerEmbedding: TorchLayerEmbedding,
    ShortConv: TorchShortConv,
    GatedDeltaNet: TorchGatedDeltaNet,
    Mamba2: TorchMamba2,
}


class TorchBlock:
    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        block, device = stored.block, options.device
        self._body = code_for(block.body, BUILDERS, "torch")(stored, options)
        self._before = TorchNorm(block.before, stored.tensors["norm"], device) if block.before else None
        self._after = TorchNorm(block.after, stored.tensors["after_norm"], device) if block.after else None
        self._gain = block.gain
        self._scale = load(stored.tensors["residual_scale"], device).float() if block.scaled else None
        self._sum = block.sum_norm and TorchLayerNorm(block.sum_norm, stored.linear("sum_norm"), device)

    def __call__(self, step: TorchStep) -> Tensor:
        """The next residual."""
        result = self._body(self._before(step.residual) if self._before else step.residual, step)
        if self._after:
            result = self._after(result)
        residual = step.residual + (result if self._gain == 1 else self._gain * result)
        residual = residual if self._scale is None else residual * self._scale
        return self._sum(residual) if self._sum else residual


class TorchLayers:
    def __init__(self, checkpoint: Checkpoint, layers: range, runtime: Runtime) -> None:
        spec = self._spec = checkpoint.spec
        device = self._device = open_device(runtime.device, runtime.threads)
        self._embedding = TorchMatrix([checkpoint.embedding()], device, "none") if layers.start == 0 else None
        caches = {
            index: TorchCache(each, device) for index in layers for each in states_of(spec.layers[index])
        }
        slots = {
            index: TorchSlots(each, device)
            for index in layers
            for each in recurrent_states_of(spec.layers[index])
        }
        self._caches, self._slots = list(caches.values()), list(slots.values())
        stored = [(index, each) for index in layers for each in checkpoint.layer(index)]
        self._blocks = [
            (
                index,
                TorchBlock(each, BlockOptions(device, runtime.quant, index, runtime.sparse, caches, slots)),
            )
            for index, each in stored
        ]
        embedding = [each for _, each in stored if isinstance(each.block.body, LayerEmbedding)]
        self._table = TorchLayerTable(embedding, device) if embedding else None
        self._attentions = {
            each.block.body
            for _, each in stored
            if isinstance(each.block.body, AnyAttention | BidirectionalAttention)
        }
        self._layers = layers
        self._pages = self._window_pages = self._state_slots = 0

    def reserve(self, pages: int, window_pages: int | None = None, state_slots: int = 1) -> None:
        window_pages = pages if window_pages is None else window_pages
        if (least := min(pages, window_pages)) < 0:
            raise ValueError(f"a cache cannot have {least} pages")
        if state_slots < 0:
            raise ValueError(f"a cache cannot have {state_slots} state slots")
        self._pages = self._window_pages = self._state_slots = 0
        old: list[TorchCache | TorchSlots] = [*self._caches, *self._slots]
        for each in old:  # these go first, since a device may not hold both
            each.reserve(0)
        torch.cuda.empty_cache()  # or torch keeps what was freed from the other workers on this GPU
        try:
            for cache in self._caches:
                cache.reserve(window_pages if cache.state.window else pages)
            for slots in self._slots:
                slots.reserve(state_slots)
        except RuntimeError as error:
            wanted = f"{pages} KV pages" + f" and {state_slots} state slots" * bool(self._slots)
            raise ModelError(f"{wanted} do not fit on {self._device}. Lower --kv-memory.") from error
        self._pages, self._window_pages, self._state_slots = pages, window_pages, state_slots

    def forward(
        self,
        spans: Sequence[Span],
        inputs: Ints | Floats,
        image_rows: Floats | None = None,
        part: range | None = None,
    ) -> Floats:
        spec = self._spec
        if part is None:
            part = self._layers
        else:
            check_part(spec, self._layers, part)
        embeds, ends_model = part.start == 0, part.stop == len(spec.layers)
        sizes = self._pages, self._window_pages, self._state_slots
        check_step(spec, spans, inputs, embeds, *sizes, image_rows)
        if not spans:
            return np.empty((0, spec.hidden if ends_model else spec.carried), np.float32)
        with torch.inference_mode():
            metadata = AttentionMetadata(spans, self._attentions, spec, self._device)
            states = {slots.state for slots in self._slots}
            batches = {state: state_batches(spans, state, self._device) for state in states}
            carried = self._carried(spans, inputs, image_rows, embeds)
            entries = self._table.entries(carried[:, -1].int()) if self._table else {}
            residual, beside = carried[:, : spec.hidden], carried[:, spec.hidden :]
            step = TorchStep(metadata, batches, residual, beside[:, : spec.hidden], entries)
            if embeds and spec.input_embedding:
                named = table_entries(spec.input_embedding, spans, inputs)
                step.table_entries = torch.tensor(named, device=self._device)
            for index, block in self._blocks:
                if index in part:
                    step.residual = block(step)
            if not ends_model:
                return torch.cat([step.residual, beside], dim=1).cpu().numpy()
            ends = zip(spans, accumulate(span.count for span in spans), strict=True)
            firsts = ((span, end - (span.wanted if spec.causal else span.count)) for span, end in ends)
            wanted = [row for span, first in firsts for row in range(first, first + span.wanted)]
            return step.residual[wanted].cpu().numpy()

    def _carried(
        self, spans: Sequence[Span], inputs: Ints | Floats, image_rows: Floats | None, embeds: bool
    ) -> Tensor:
        """The inputs as a stage would hand them on: [rows, spec.carried]."""
        given = torch.tensor(inputs, device=self._device)
        if self._embedding is None or not embeds:
            return given
        embedded = self._embedding.widened(given).float() * self._spec.embedding_gain
        if image_rows is not None:
            rows = torch.tensor(tile_rows(spans), device=self._device)
            embedded[rows] = torch.tensor(image_rows, device=self._device)
            given[rows] = self._spec.tile_rules.table_token
        if self._spec.carried == self._spec.hidden:
            return embedded
        return torch.cat([embedded, embedded, given[:, None].float()], dim=1)
