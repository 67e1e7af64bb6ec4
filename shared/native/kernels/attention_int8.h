// Attention over the int8 cache, one segment at a time. docs/internals/arithmetic.md has the definition.
//
// A head's part of a page is K [width / 4][16 tokens][4 channels], V [4][width][4 tokens], and then the 16
// tokens' float32 scales of K and of V. A byte is its level + 128. Queries and weights are 16-bit integers,
// so both products are exact sums of words: 127 × 32,767 × 512 is below 2^31.
#pragma once

#include "kernels/segment.h"

namespace baton {
namespace {

constexpr int kByteLevels = 127, kWordLevels = 32767, kLevelOffset = 128;
constexpr int kWordRows = 4;

// The Walsh-Hadamard transform of each block of channels, which spreads a large channel over all of them.
// Returns the size of a block: the factor by which the product of two transformed heads has grown.
BATON_INLINE int spread(float* x, int width) {
  const int block = width & -width;
  for (float* part = x; part < x + width; part += 16) {
    BATON_UNROLL for (int half = 1; half < 16; half *= 2) {
      BATON_UNROLL for (int i = 0; i < 16; ++i) {
        if (i & half) continue;
        const float a = part[i], b = part[i + half];
        part[i] = a + b, part[i + half] = a - b;
      }
    }
  }
  for (int half = 16; half < block; half *= 2) {
    for (int i = 0; i < width; i += kLanes) {
      if (i & half) continue;
      const Floats a = load(x + i), b = load(x + i + half);
      store(x + i, add(a, b)), store(x + i + half, sub(a, b));
    }
  }
  return block;
}

// Rounds n values, whose magnitudes reach `largest`, to integers within ±levels. Returns their scale.
BATON_INLINE float round_to_levels(const float* x, int n, float largest, float levels, int32_t* to) {
  const Floats gain = splat(largest > 0x1p-100f ? levels / largest : 0);
  for (int i = 0; i < n; i += kLanes) {
    const Floats rounded = add(mul(load(x + i), gain), splat(kRounder));
    store_ints(to + i, add_ints(bits_of(rounded), splat_int(-cast_bits<uint32_t>(kRounder))));
  }
  return largest / levels;
}

BATON_INLINE float round_head(const float* x, int width, float levels, int32_t* to) {
  Floats top = splat(0);
  for (int d = 0; d < width; d += kLanes) top = larger(magnitude(load(x + d)), top);
  return round_to_levels(x, width, largest_lane(top), levels, to);
}

// What a sum of words times bytes starts from, to take the bytes' offset out, and what it is multiplied by.
struct WordScale {
  uint32_t start;
  float scale;
};

BATON_INLINE WordScale store_words(const int32_t* __restrict levels, int n, float scale,
                                   void* __restrict to) {
  uint32_t sum = 0;
  for (int i = 0; i < n; ++i) static_cast<int16_t*>(to)[i] = int16_t(levels[i]), sum += levels[i];
  return {-kLevelOffset * sum, scale};
}

// The query becomes its words, and then their WordScale.
void round_query(float* query, int width) {
  alignas(64) int32_t levels[kMaxHeadWidth];
  const int block = spread(query, width);
  const float scale = round_head(query, width, kWordLevels, levels) / float(block);
  write_as(query + width / 2, store_words(levels, width, scale, query));
}

void store_kv_int8(const KvHead& kv, int position, const float* key, const float* value) {
  const int slot = position % kPageTokens, width = kv.width;
  uint8_t* keys = reinterpret_cast<uint8_t*>(kv.keys(position / kPageTokens));
  uint8_t* values = keys + width * kPageTokens;
  float* scales = reinterpret_cast<float*>(values + width * kPageTokens) + slot;
  alignas(64) float x[kMaxHeadWidth];
  alignas(64) int32_t levels[kMaxHeadWidth];
  for (int d = 0; d < width; d += kLanes) store(x + d, clamp(load(key + d), -kHalfMax, kHalfMax));
  spread(x, width);
  scales[0] = round_head(x, width, kByteLevels, levels);
  for (int d = 0; d < width; ++d)
    keys[(d / 4 * kPageTokens + slot) * 4 + d % 4] = uint8_t(levels[d] + kLevelOffset);
  for (int d = 0; d < width; d += kLanes) store(x + d, clamp(load(value + d), -kHalfMax, kHalfMax));
  scales[kPageTokens] = round_head(x, width, kByteLevels, levels);
  for (int d = 0; d < width; ++d)
    values[(slot / 4 * width + d) * 4 + slot % 4] = uint8_t(levels[d] + kLevelOffset);
}

// R rows by P panels of exact sums.
template <int R, int P>
struct WordTile {
  static constexpr int kColumns = P * kPanelRegisters;
  Ints sum[R][kColumns];

  BATON_INLINE explicit WordTile(const WordScale* rows) {
    Tile<R, P>::each([&](int r, int c) BATON_LAMBDA { sum[r][c] = splat_int(rows[r].start); });
  }

  // Four terms of every sum: words(row) points at four words, and bytes(panel) at four bytes for each lane.
  template <class Words, class Bytes>
  BATON_INLINE void add_four(Words words, Bytes bytes) {
    BATON_UNROLL for (int pair = 0; pair < 2; ++pair) {
      outer_step(
          sum, [&](int r) BATON_LAMBDA { return splat_int(read_as<uint32_t>(words(r) + 2 * pair)); },
          [&](int c) BATON_LAMBDA {
            const Ints four = load_ints(bytes(c / kPanelRegisters) + c % kPanelRegisters * kLanes * 4);
            return pick_bytes(four, pair ? 0x80038002 : 0x80018000);
          },
          [](Ints total, Ints a, Ints b) BATON_LAMBDA { return add_dot2_words(total, a, b); });
    }
  }
};

BATON_INLINE const uint8_t* bytes_of(const uint16_t* page) { return reinterpret_cast<const uint8_t*>(page); }
BATON_INLINE const float* key_scales(const uint16_t* page, int width) {
  return reinterpret_cast<const float*>(page + width * kPageTokens);
}

// R queries against P pages from `first` on.
template <int R, int P>
BATON_INLINE void score_int8_pages(SegmentTile& t, const WordScale* scales, int first) {
  const ptrdiff_t width = t.kv.width;
  Lookahead* const ahead = t.ahead;
  const bool from_memory = t.from_memory;
  const uint8_t *keys[P], *next[P];
  const int16_t* q[R];
  for (int p = 0; p < P; ++p) keys[p] = bytes_of(t.page[first + p]);
  for (int p = 0; p < P; ++p) {
    const uint16_t* page = t.page[lesser(first + p + greater(P, 2), t.pages - 1)];
    next[p] = bytes_of(page);
    if (ahead) __builtin_prefetch(key_scales(page, width)), __builtin_prefetch(key_scales(page, width) + 16);
  }
  for (int r = 0; r < R; ++r) q[r] = reinterpret_cast<const int16_t*>(t.queries[r].q);
  WordTile<R, P> tile(scales);
  for (ptrdiff_t sixteen = 0; sixteen < width; sixteen += 16) {
    for (int p = 0; ahead && p < P; ++p) {
      ahead->step();
      BATON_UNROLL for (int line = 0; line < 4; ++line) {
        const ptrdiff_t at = (sixteen + 4 * line) * kPageTokens;
        __builtin_prefetch(next[p] + at);
        if (from_memory) __builtin_prefetch(keys[p] + width * kPageTokens + at, 0, 2);
      }
    }
    BATON_UNROLL for (int i = 0; i < 16; i += 4) {
      const ptrdiff_t d = sixteen + i;
      tile.add_four([&](int r) BATON_LAMBDA { return q[r] + d; },
                    [&](int p) BATON_LAMBDA { return keys[p] + d * kPageTokens; });
    }
  }
  Tile<R, P>::each([&](int r, int c) BATON_LAMBDA {
    const float* own = key_scales(t.page[first + c / kPanelRegisters], width) + c % kPanelRegisters * kLanes;
    store(t.scores[r] + first * kPageTokens + c * kLanes,
          mul(mul(to_floats(tile.sum[r][c]), load(own)), splat(scales[r].scale)));
  });
}

// Multiplies each weight by its value's scale. A row of them then becomes its words.
__attribute__((noinline)) void round_weights(SegmentTile& t, WordScale* scales) {
  float largest[SegmentTile::kMostRows];
  const int pages = t.pages, width = t.kv.width, n = pages * kPageTokens;
  for (int r = 0; r < t.rows; ++r) {
    Floats top = splat(0);
    for (int page = 0; page < pages; ++page) {
      const float* own = key_scales(t.page[page], width) + kPageTokens;
      float* weights = t.scores[r] + page * kPageTokens;
      for (int i = 0; i < kPageTokens; i += kLanes) {
        const Floats scaled = mul(load(weights + i), load(own + i));
        store(weights + i, scaled);
        top = larger(scaled, top);
      }
    }
    largest[r] = largest_lane(top);
  }
  for (int r = 0; r < t.rows; ++r) {
    if (t.ahead) t.ahead->step(), t.ahead->step();
    alignas(64) int32_t levels[kSegmentTokens];
    const float scale = round_to_levels(t.scores[r], n, largest[r], kWordLevels, levels);
    scales[r] = store_words(levels, n, scale, t.scores[r]);
  }
}

// R queries' sums of the 16 P channels from `d` on.
template <int R, int P>
BATON_INLINE void weigh_int8_values(SegmentTile& t, const WordScale* scales, int d) {
  const ptrdiff_t width = t.kv.width;
  Lookahead* const ahead = t.ahead;
  WordTile<R, P> tile(scales);
  for (int page = 0; page < t.pages; ++page) {
    const uint8_t* values = bytes_of(t.page[page]) + width * kPageTokens + 4 * d;
    for (int p = 0; ahead && p < P; ++p) ahead->step();
    BATON_UNROLL for (int slot = 0; slot < kPageTokens; slot += 4, values += 4 * width) {
      tile.add_four(
          [&](int r)
              BATON_LAMBDA { return reinterpret_cast<int16_t*>(t.scores[r]) + page * kPageTokens + slot; },
          [&](int p) BATON_LAMBDA { return values + 64 * p; });
    }
  }
  Tile<R, P>::each([&](int r, int c) BATON_LAMBDA {
    t.merge(r, d + c * kLanes, mul(to_floats(tile.sum[r][c]), splat(scales[r].scale)));
  });
}

template <int R>
__attribute__((noinline)) void attend_int8_tile(SegmentTile& t) {
  constexpr int kWide = attention_panels(R + 2);  // widening the bytes takes registers too
  const int width = t.kv.width;
  WordScale scales[R];
  for (int r = 0; r < R; ++r) scales[r] = read_as<WordScale>(t.queries[r].q + width / 2);
  int page = 0, d = 0;
  for (; page + kWide <= t.pages; page += kWide) score_int8_pages<R, kWide>(t, scales, page);
  for (; kWide > 1 && page < t.pages; ++page) score_int8_pages<R, 1>(t, scales, page);
  t.soften();
  round_weights(t, scales);
  for (; d + kWide * 16 <= width; d += kWide * 16) weigh_int8_values<R, kWide>(t, scales, d);
  for (; kWide > 1 && d < width; d += 16) weigh_int8_values<R, 1>(t, scales, d);
}

void attend_int8(const KvHead& kv, int segment, const Query* queries, int count, const Prefetch& prefetch) {
  each_tile<kWordRows>(kv, segment, queries, count, prefetch, int8_halves(kv.width),
                       [](SegmentTile& t, auto rows) { attend_int8_tile<decltype(rows)::value>(t); });
}

}  // namespace
}  // namespace baton
