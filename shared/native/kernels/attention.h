// Attention over the fp16 cache, one segment at a time.
#pragma once

#include "kernels/segment.h"

namespace baton {
namespace {

void store_kv(const KvHead& kv, int position, const float* key, const float* value) {
  const int page = position / kPageTokens, slot = position % kPageTokens;
  uint16_t* keys = kv.keys(page) + slot;
  uint16_t* values = kv.values(page) + slot * kv.value_width;
  for (int d = 0; d < kv.width; d += kLanes) {
    uint16_t halves[kLanes];
    store_halves(halves, clamp(load(key + d), -kHalfMax, kHalfMax));
    for (int i = 0; i < kLanes; ++i) keys[(d + i) * kPageTokens] = halves[i];
  }
  for (int d = 0; d < kv.value_width; d += kLanes)
    store_halves(values + d, clamp(load(value + d), -kHalfMax, kHalfMax));
}

// One link of every chain: sum += x(row) * the 16 halves at halves(panel).
template <int R, int P, class X, class Halves>
BATON_INLINE void link_halves(Tile<R, P>& tile, X x, Halves halves) {
  outer_step(
      tile.sum, [&](int r) BATON_LAMBDA { return splat(x(r)); },
      [&](int c)
          BATON_LAMBDA { return load_halves(halves(c / kPanelRegisters) + c % kPanelRegisters * kLanes); },
      [](Floats sum, Floats a, Floats b) BATON_LAMBDA { return mul_add(a, b, sum); });
}

// R queries against P pages from `first` on.
template <int R, int P>
BATON_INLINE void score_pages(SegmentTile& t, int first) {
  const uint16_t *keys[P], *next[P];
  const float* q[R];
  for (int p = 0; p < P; ++p) keys[p] = t.page[first + p];
  for (int p = 0; p < P; ++p) next[p] = t.page[lesser(first + p + greater(P, 2), t.pages - 1)];
  for (int r = 0; r < R; ++r) q[r] = t.queries[r].q;
  const ptrdiff_t width = t.kv.width;
  Lookahead* const ahead = t.ahead;
  const bool from_memory = t.from_memory;
  Tile<R, P> tile;
  for (ptrdiff_t four = 0; four < width; four += 4) {
    if (ahead) {
      for (int i = 0; i < (P + four / 4 % 2) / 2; ++i) ahead->step();
      BATON_UNROLL for (int line = 0; line < 2 * P; ++line) {
        const ptrdiff_t at = four * kPageTokens + line % 2 * kLineHalves;
        __builtin_prefetch(next[line / 2] + at);
        if (from_memory) __builtin_prefetch(keys[line / 2] + width * kPageTokens + at, 0, 2);
      }
    }
    BATON_UNROLL for (int i = 0; i < 4; ++i) {
      const ptrdiff_t d = four + i;
      link_halves(
          tile, [&](int r) BATON_LAMBDA { return q[r][d]; },
          [&](int p) BATON_LAMBDA { return keys[p] + d * kPageTokens; });
    }
  }
  tile.each([&](int r, int c)
                BATON_LAMBDA { store(t.scores[r] + first * kPageTokens + c * kLanes, tile.sum[r][c]); });
}

// Adds the pages from `begin` to `end` to R queries' sums of the 16 P channels from `d` on.
template <int R, int P>
BATON_INLINE void weigh_values(SegmentTile& t, int begin, int end, int d, float (*sums)[kMaxHeadWidth]) {
  const ptrdiff_t width = t.kv.value_width, keys = t.kv.width * kPageTokens;
  Lookahead* const ahead = t.ahead;
  Tile<R, P> tile;
  if (begin) tile.each([&](int r, int c) BATON_LAMBDA { tile.sum[r][c] = load(sums[r] + d + c * kLanes); });
  for (int page = begin; page < end; ++page) {
    const uint16_t* values = t.page[page] + keys + d;
    const float* weights = t.scores[0] + page * kPageTokens;
    _Pragma("GCC unroll 1") for (int four = 0; four < kPageTokens; four += 4) {
      for (int i = 0; ahead && i < (P + four / 4 % 2) / 2; ++i) ahead->step();
      BATON_UNROLL for (int i = 0; i < 4; ++i, values += width) {
        link_halves(
            tile, [&](int r) BATON_LAMBDA { return weights[r * kSegmentTokens + four + i]; },
            [&](int p) BATON_LAMBDA { return values + p * 16; });
      }
    }
  }
  tile.each([&](int r, int c) BATON_LAMBDA { store(sums[r] + d + c * kLanes, tile.sum[r][c]); });
}

template <int R>
__attribute__((noinline)) void attend_tile(SegmentTile& t) {
  constexpr int kWide = attention_panels(R);
  constexpr int kHeldValues =
      4096;  // halves that stay in the first-level cache while all their channels pass
  const int width = t.kv.value_width, held = greater(1, kHeldValues / kPageTokens / width);
  int page = 0;
  for (; page + kWide <= t.pages; page += kWide) score_pages<R, kWide>(t, page);
  for (; kWide > 1 && page < t.pages; ++page) score_pages<R, 1>(t, page);
  t.soften();
  alignas(64) float sums[R][kMaxHeadWidth];
  for (page = 0; page < t.pages; page += held) {
    const int end = lesser(page + held, t.pages);
    int d = 0;
    for (; d + kWide * 16 <= width; d += kWide * 16) weigh_values<R, kWide>(t, page, end, d, sums);
    for (; kWide > 1 && d < width; d += 16) weigh_values<R, 1>(t, page, end, d, sums);
  }
  for (int r = 0; r < R; ++r) {
    for (int d = 0; d < width; d += kLanes) t.merge(r, d, load(sums[r] + d));
  }
}

void attend(const KvHead& kv, int segment, const Query* queries, int count, const Prefetch& prefetch) {
  each_tile<kFloatRows>(kv, segment, queries, count, prefetch, (kv.width + kv.value_width) * kPageTokens,
                        [](SegmentTile& t, auto rows) { attend_tile<decltype(rows)::value>(t); });
}

}  // namespace
}  // namespace baton
