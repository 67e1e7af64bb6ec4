"""A step's indices and rope angles, worked out once for all the layers that need them.

A position's *slot* is its row in the KV cache: page × 16 + offset. Only slots that the sequence has written
are read, padding included, so whatever else the cache holds cannot reach the result. Sliding layers have a
page table of their own, and so other slots.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from baton.backends.footprint import GATHERED_KEYS
from baton.backends.interface import Span
from baton.backends.tiles import row_places
from baton.model.blocks import Attention, LatentAttention, QueryGrowth, Rope
from baton.model.encoder import BidirectionalAttention
from baton.model.spec import PAGE_TOKENS, ModelSpec

AnyAttention = Attention | LatentAttention


@dataclass(frozen=True)
class SpanGroup:
    """Spans with the same row count and a similar length, which attend in one call."""

    rows: Tensor  # [spans, count]: rows of the step
    positions: Tensor  # [spans, count]
    slots: Tensor  # [spans, keys]
    visible: Tensor  # [spans, 1, group × count, keys]: the heads that share a KV head are stacked as rows


class AttentionMetadata:
    def __init__(
        self,
        spans: Sequence[Span],
        attentions: set[AnyAttention | BidirectionalAttention],
        spec: ModelSpec,
        device: torch.device,
    ) -> None:
        """All is made before the first layer runs, since a copy to a GPU waits for the work queued there."""
        bodies = {each for each in attentions if isinstance(each, AnyAttention)}
        self.counts = [span.count for span in spans]
        self._written = {
            slides: torch.tensor([slot for span in spans for slot in _written(span, slides)], device=device)
            for slides in {each.window > 0 for each in bodies}
        }
        # Float32 angles would be off by 0.01 radians at position 100,000.
        positions = torch.tensor([p for span in spans for p in _positions(span)], dtype=torch.float64)
        ropes = {each.rope for each in attentions}
        ropes |= {each.indexer.rope for each in bodies if isinstance(each, LatentAttention) and each.indexer}
        places = None if (found := row_places(spec, spans)) is None else torch.from_numpy(found)

        def turned_by(rope: Rope) -> Tensor:
            if places is None:
                return positions[:, None]
            return places[:, spec.tile_rules.rope_axes(len(rope.frequencies))].double()

        self._angles = {rope: _angles(turned_by(rope), rope, device) for rope in ropes if rope}
        self._growths = {
            growth: (1 + growth.beta * (positions // growth.period).log1p()).float().to(device)[:, None, None]
            for growth in {each.growth for each in bodies if isinstance(each, Attention)}
            if growth
        }
        ends = None if places is None else places[:, 3]
        self._groups = {
            (window, heads): _group(spans, window or spec.context, window > 0, heads, ends, device)
            for window, heads in set(map(_grouping, bodies))
        }

    def rotate(self, x: Tensor, rope: Rope | None) -> Tensor:
        """On [rows, heads, head_dim]."""
        if rope is None:
            return x
        (cos, sin), width = self._angles[rope], 2 * len(rope.frequencies)
        paired = x[..., :width]
        if rope.interleaved:
            partners = torch.unflatten(paired, -1, (-1, 2)).flip(-1).flatten(-2)
        else:
            partners = paired.roll(width // 2, dims=-1)
        turned = paired * cos + partners * sin
        return turned if width == x.shape[-1] else torch.cat([turned, x[..., width:]], dim=-1)

    def growth(self, growth: QueryGrowth) -> Tensor:
        """Each row's factor, as [rows, 1, 1]."""
        return self._growths[growth]

    def written(self, body: AnyAttention) -> Tensor:
        """The slot of each row."""
        return self._written[body.window > 0]

    def groups(self, body: AnyAttention) -> list[SpanGroup]:
        return self._groups[_grouping(body)]


def _grouping(body: AnyAttention) -> tuple[int, int]:
    """Its window, and how many heads are stacked in its mask. Latent attention has too many for that."""
    return body.window, body.heads // body.kv_heads if isinstance(body, Attention) else 1


def _positions(span: Span) -> range:
    return range(span.position, span.position + span.count)


def _page_table(span: Span, slides: bool) -> tuple[Sequence[int], int]:
    return span.window_table if slides else (span.pages, 0)


def _written(span: Span, slides: bool) -> list[int]:
    pages, start = _page_table(span, slides)
    return [pages[p // PAGE_TOKENS - start] * PAGE_TOKENS + p % PAGE_TOKENS for p in _positions(span)]


def _angles(positions: Tensor, rope: Rope, device: torch.device) -> tuple[Tensor, Tensor]:
    """`positions` is [rows, 1], or [rows, pairs]."""
    angles = positions[:, None] * torch.tensor(rope.frequencies, dtype=torch.float64)
    cos, sin = ((each * rope.magnitude).float() for each in (angles.cos(), angles.sin()))
    pairing = -1 if rope.interleaved else -2
    cos, sin = (torch.stack(pair, pairing).flatten(-2).to(device) for pair in ((cos, cos), (-sin, sin)))
    return cos, sin


def _group(
    spans: Sequence[Span], window: int, slides: bool, heads: int, ends: Tensor | None, device: torch.device
) -> list[SpanGroup]:
    """`heads` is how many share a KV head. `ends` is where each row's sight ends, in a sliding layer."""
    # Lengths in a group are within a factor of two, which bounds the padding.
    alike: defaultdict[tuple[int, int], list[tuple[int, Span]]] = defaultdict(list)
    row = 0
    for span in spans:
        keys = min(span.position, window - 1) + span.count
        alike[span.count, keys.bit_length()].append((row, span))
        row += span.count

    cut = []
    for (count, bits), members in alike.items():
        most = max(1, GATHERED_KEYS >> bits)
        cut += [(count, members[first : first + most]) for first in range(0, len(members), most)]

    groups = []
    for count, members in cut:
        rows = torch.tensor([[row] for row, _ in members]) + torch.arange(count)
        asking = torch.tensor([[span.position] for _, span in members]) + torch.arange(count)
        first, last = (asking[:, :1] - window + 1).clamp(min=0), asking[:, -1:]
        seen = first + torch.arange(int((last - first).max()) + 1)  # [spans, keys]
        read = seen.minimum(last)
        tables, starts = zip(*(_page_table(span, slides) for _, span in members), strict=True)
        pages = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(table, dtype=torch.int64) for table in tables], batch_first=True
        )
        entries = read // PAGE_TOKENS - torch.tensor(starts)[:, None]
        slots = pages.gather(1, entries) * PAGE_TOKENS + read % PAGE_TOKENS
        asking, seen = asking.to(device)[:, :, None], seen.to(device)[:, None, :]
        latest = ends[rows].to(device)[:, :, None] - 1 if slides and ends is not None else asking
        visible = ((seen <= latest) & (seen > asking - window)).repeat(1, heads, 1)
        groups.append(SpanGroup(rows.to(device), asking[:, :, 0], slots.to(device), visible[:, None]))
    return groups
