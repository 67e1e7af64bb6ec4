// What attention does with one segment, whatever the cache's type: its tiles, its softmax and its merge.
//
// A segment's result depends only on the query and the positions that it sees: queries that share a tile
// may read further, but those positions get a weight of exactly 0, and the cache holds only finite numbers.
#pragma once

#include "kernels/rows.h"

namespace baton {
namespace {

constexpr int kLineHalves = 32;  // in a line of the CPU's cache

// Prefetches the next segment at the pace at which this one is read, so that memory never waits for
// arithmetic. Pages are scattered, which defeats the hardware's prefetcher. Four of them at a time come
// faster than one, and a CPU may drop prefetches that come in a burst.
class Lookahead {
 public:
  static constexpr int kStreams = 4;

  // A head takes so many halves of a page.
  Lookahead(const Prefetch& next, size_t page_stride, int halves) : count_(next.count), halves_(halves) {
    for (int p = 0; p < round_up(count_, kStreams); ++p)
      pages_[p] = next.base + next.pages[lesser(p, count_ - 1)] * page_stride;
  }

  // Asks for a line of each stream.
  BATON_INLINE void step() {
    if (page_ >= count_) return;
    BATON_UNROLL for (int s = 0; s < kStreams; ++s) __builtin_prefetch(pages_[page_ + s] + at_, 0, 2);
    at_ += kLineHalves;
    if (at_ >= halves_) at_ = 0, page_ += kStreams;
  }

 private:
  const uint16_t* pages_[kSegmentPages];
  const int count_, halves_;
  int page_ = 0, at_ = 0;
};

// The panels of 16 positions or channels that go with so many queries: their sums fill 3/4 of the registers.
constexpr int attention_panels(int rows) {
  constexpr int kSums = kLanes == 8 ? 12 : 24;
  int panels = 4;
  while (panels > 1 && rows * panels * kPanelRegisters > kSums) panels /= 2;
  return panels;
}

// Sets sum[r][c] = step(sum[r][c], x(r), w(c)) all over a tile. Only the shorter side is held in registers.
template <class T, int R, int C, class X, class W, class Step>
BATON_INLINE void outer_step(T (&sum)[R][C], X x, W w, Step step) {
  auto update = [&](int r, int c, T row, T column) BATON_LAMBDA {
    Ints bits = cast_bits<Ints>(step(sum[r][c], row, column));
    pin(bits);
    sum[r][c] = cast_bits<T>(bits);
  };
  constexpr int kHeld = lesser(R, C), kPassing = greater(R, C);
  T held[kHeld];
  BATON_UNROLL for (int i = 0; i < kHeld; ++i) held[i] = R < C ? x(i) : w(i);
  BATON_UNROLL for (int j = 0; j < kPassing; ++j) {
    const T passing = R < C ? w(j) : x(j);
    BATON_UNROLL for (int i = 0; i < kHeld; ++i) {
      R < C ? update(i, j, held[i], passing) : update(j, i, passing, held[i]);
    }
  }
}

// Some queries against the pages of one segment that any of them sees.
struct SegmentTile {
  static constexpr int kMostRows = 8, kGains = round_up(kMostRows, kLanes);

  const KvHead& kv;
  const Query* queries;
  int rows;
  Lookahead* ahead = nullptr;  // only the first tile to read the pages has it
  bool from_memory = false;    // they have not been prefetched
  int pages, start;            // how many, and the position of their first slot
  const uint16_t* page[kSegmentPages];
  alignas(64) float scores[kMostRows][kSegmentTokens];
  alignas(64) float gains[2][kGains];  // of the partials so far, and of this segment

  SegmentTile(const KvHead& kv, const Query* queries, int rows, int segment)
      : kv(kv), queries(queries), rows(rows) {
    const int begin = greater(segment * kSegmentPages, queries[0].first / kPageTokens);
    pages = lesser((segment + 1) * kSegmentPages, (queries[rows - 1].end - 1) / kPageTokens + 1) - begin;
    start = begin * kPageTokens;
    for (int p = 0; p < pages; ++p) page[p] = kv.keys(begin + p);
  }

  // Turns the scores into weights, and merges their highest and their sum into the partials.
  __attribute__((noinline)) void soften() {
    const int n = pages * kPageTokens;
    float tops[kMostRows], sums[kMostRows];
    for (int r = 0; r < rows; ++r) {
      for (int i = 0; i < queries[r].first - start; ++i) scores[r][i] = -kInfinity;
      for (int i = queries[r].end - start; i < n; ++i) scores[r][i] = -kInfinity;
      tops[r] = maximum(scores[r], n);
    }
    for (int r = 0; r < kGains; ++r) gains[0][r] = gains[1][r] = 0;
    for (int r = 0; r < rows; ++r) {
      float* tail = queries[r].partial + kv.value_width;
      const float highest = tail[1] == 0 || tops[r] > tail[0] ? tops[r] : tail[0];
      gains[0][r] = tail[0] - highest, gains[1][r] = tops[r] - highest, tail[0] = highest;
    }
    for (int r = 0; r < rows; ++r) {
      if (ahead) ahead->step(), ahead->step();
      sums[r] = exponentials(scores[r], tops[r], 1, n, scores[r]);
    }
    for (float* each : gains) {
      for (int r = 0; r < rows; r += kLanes) store(each + r, exponential(load(each + r)));
    }
    for (int r = 0; r < rows; ++r) {
      float& sum = queries[r].partial[kv.value_width + 1];
      if (sum == 0) gains[0][r] = -0.0f;  // an empty partial is zeros, and adding -0 changes no bit
      sum = __builtin_fmaf(sums[r], gains[1][r], sum * gains[0][r]);
    }
  }

  // Merges a query's weighted sums from channel `d` on. It follows `soften`.
  BATON_INLINE void merge(int r, int d, Floats sums) const {
    float* into = queries[r].partial + d;
    store(into, mul_add(sums, splat(gains[1][r]), mul(load(into), splat(gains[0][r]))));
  }
};

// Cuts the queries that see a segment into even tiles. A head takes `halves` of a page.
template <int kRows, class Run>
BATON_INLINE void each_tile(const KvHead& kv, int segment, const Query* queries, int count,
                            const Prefetch& prefetch, int halves, Run run) {
  static_assert(kRows <= SegmentTile::kMostRows);
  while (count > 0 && queries[0].end <= segment * kSegmentTokens) ++queries, --count;
  while (count > 0 && queries[count - 1].first >= (segment + 1) * kSegmentTokens) --count;
  Lookahead ahead(prefetch, kv.page_stride, halves);
  for (int done = 0, tiles = (count + kRows - 1) / kRows; tiles > 0; --tiles) {
    SegmentTile tile(kv, queries + done, (count - done + tiles - 1) / tiles, segment);
    if (done == 0) tile.ahead = &ahead, tile.from_memory = prefetch.own;
    with_constant<kRows>(tile.rows, [&](auto rows) { run(tile, rows); });
    done += tile.rows;
  }
}

void finish(const float* partials, int count, const float* sink, int width, int dim, float* to) {
  alignas(64) float whole[kMaxHeadWidth];
  for (int d = 0; d < width; d += kLanes) store(whole + d, load(partials + d));
  float highest = partials[width], sum = partials[width + 1];
  auto merge = [&](const float* partial) BATON_LAMBDA {
    // The higher of the two has the gain exp(0), which is 1.
    const float top = partial[width];
    const bool rises = top > highest;
    alignas(64) float lower[kLanes];
    store(lower, exponential(splat(rises ? highest - top : top - highest)));
    const float old_gain = rises ? lower[0] : 1, gain = rises ? 1 : lower[0];
    for (int d = 0; d < width; d += kLanes)
      store(whole + d, mul_add(load(partial + d), splat(gain), mul(load(whole + d), splat(old_gain))));
    sum = __builtin_fmaf(partial[width + 1], gain, sum * old_gain);
    highest = rises ? top : highest;
  };
  for (int part = 1; part < count; ++part) merge(partials + part * partial_floats(width));
  if (sink) merge(sink);
  const float gain = 1 / sum;
  for (int d = 0; d < dim; ++d) to[d] = whole[d] * gain;
}

}  // namespace
}  // namespace baton
