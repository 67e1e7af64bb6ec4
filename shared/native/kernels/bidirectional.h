// Attention in both directions over one whole sequence, in float32.
//
// Keys and values are first laid out in *strips*, each of which is one tile wide: a strip of keys is
// [channel][kStrip positions], and a strip of values is [position][kStrip channels].
#pragma once

#include "kernels/rows.h"

namespace baton {
namespace {

constexpr int kStripPanels = float_panels(kFloatRows), kStrip = kStripPanels * kPanel;
constexpr int kPassQueries = kBidirectionalQueries / kFloatRows * kFloatRows;
constexpr int kRowsAhead = 8;
constexpr int kValueRun = 128;  // positions of a strip of values that stay in the first-level cache

// For each of `rows` rows of `x`, `count` more links of the chains in `sums`, over N strips that are `gap`
// floats apart. It writes whole tiles of rows.
template <int N>
__attribute__((noinline)) void add_strips(const float* x, size_t stride, int rows, const float* strip,
                                          size_t gap, int count, bool resume, float* sums,
                                          size_t sums_stride) {
  for (int row = 0; row < rows; row += kFloatRows, sums += kFloatRows * sums_stride) {
    const float* own[kFloatRows];
    BATON_UNROLL for (int r = 0; r < kFloatRows; ++r) own[r] = x + lesser(row + r, rows - 1) * stride;
    Tile<kFloatRows, N * kStripPanels> tile;
    if (resume)
      tile.each([&](int r, int c)
                    BATON_LAMBDA { tile.sum[r][c] = load(sums + r * sums_stride + c * kLanes); });
    _Pragma("GCC unroll 4") for (ptrdiff_t k = 0; k < count; ++k) {
      tile.link([&](int r) BATON_LAMBDA { return own[r][k]; },
                [&](int p, int lane) BATON_LAMBDA {
                  return load(strip + p / kStripPanels * gap + k * kStrip + p % kStripPanels * kPanel + lane);
                });
    }
    tile.each([&](int r, int c) BATON_LAMBDA { store(sums + r * sums_stride + c * kLanes, tile.sum[r][c]); });
  }
}

// Calls body(n, at) for runs of n strips from `begin` to `end`, as many at once as the registers hold.
template <class Body>
BATON_INLINE void each_strips(int begin, int end, Body body) {
  if constexpr (kLanes == 16) {
    for (; begin + kStrip < end; begin += 2 * kStrip) body(Constant<2>(), begin);
  }
  for (; begin < end; begin += kStrip) body(Constant<1>(), begin);
}

// to = from * gain, for any n.
BATON_INLINE void copy_scaled(const float* from, float gain, int n, float* to) {
  int i = 0;
  for (; i + kLanes <= n; i += kLanes) store(to + i, mul(load(from + i), splat(gain)));
  _Pragma("GCC unroll 1") for (; i < n; ++i) to[i] = from[i] * gain;
}

void attend_bidirectional(const BidirectionalHead& head, float* scratch) {
  const int dim = head.dim, width = padded(dim);
  // Counted from `origin`, which leaves each position in the lane that it has in the whole sequence.
  const int origin = head.first_seen(head.begin) / kBlock * kBlock;
  const int seen = head.end_seen(head.end - 1) - origin, room = padded(seen);
  const size_t scores_stride = room + 16;
  float *keys = scratch, *values = keys + size_t(room) * width, *sums = values + size_t(room) * width;
  float* scores = sums + kBidirectionalQueries * width;

  // A head's rows lie too far apart for the CPU to foresee them.
  auto fetch = [&](const float* first, size_t floats) BATON_LAMBDA {
    _Pragma("GCC unroll 1") for (int d = 0; d < dim; d += 16)
        __builtin_prefetch(address(uintptr_t(first) + (floats + d) * 4));
  };
  for (int at = 0; at < round_up(seen, 16); ++at) {
    const size_t row = (origin + lesser(at, seen - 1)) * head.stride;
    fetch(head.keys, row + kRowsAhead * head.stride), fetch(head.values, row + kRowsAhead * head.stride);
    fetch(head.queries, row), fetch(head.results, (origin + at) * head.results_stride);
    float* key = keys + size_t(at / kStrip) * dim * kStrip + at % kStrip;
    _Pragma("GCC unroll 8") for (int d = 0; d < dim; ++d) key[d * kStrip] = head.keys[row + d];
    for (int d = 0; d < dim; d += kLanes)
      store(values + (size_t(d / kStrip) * room + at) * kStrip + d % kStrip, load(head.values + row + d));
  }

  for (int begin = head.begin; begin < head.end; begin += kPassQueries) {
    const int rows = lesser(kPassQueries, head.end - begin);
    const int first = (head.first_seen(begin) - origin) / kBlock * kBlock;
    const int end = head.end_seen(begin + rows - 1) - origin, stop = round_up(end, 16);
    each_strips(first, end, [&](auto n, int at) BATON_LAMBDA {
      add_strips<decltype(n)::value>(head.queries + begin * head.stride, head.stride, rows,
                                     keys + size_t(at) * dim, dim * kStrip, dim, false, scores + at,
                                     scores_stride);
    });
    // Each loop is over all rows, so that one row's work overlaps the next's.
    float tops[kPassQueries], totals[kPassQueries];
    for (int r = 0; r < rows; ++r) {
      float* own = scores + r * scores_stride;
      const Floats low = splat(float(head.first_seen(begin + r) - origin) - 0.5f),
                   high = splat(float(head.end_seen(begin + r) - origin));
      alignas(64) static constexpr float kSteps[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
      for (int at = head.radius ? first : stop - 16; at < stop; at += kLanes) {
        const Floats position = add(splat(float(at)), load(kSteps)), none = splat(-kInfinity);
        store(own + at, if_less(low, position, if_less(position, high, load(own + at), none), none));
      }
      tops[r] = maximum(own + first, stop - first);
    }
    for (int r = 0; r < rows; ++r) {
      float* own = scores + r * scores_stride + first;
      totals[r] = exponentials(own, tops[r], head.scale, stop - first, own);
    }
    each_strips(0, dim, [&](auto n, int d) BATON_LAMBDA {
      for (int at = first; at < end; at += kValueRun) {
        add_strips<decltype(n)::value>(scores + at, scores_stride, rows,
                                       values + size_t(d) * room + at * kStrip, size_t(room) * kStrip,
                                       lesser(kValueRun, end - at), at > first, sums + d, width);
      }
    });
    for (int r = 0; r < rows; ++r)
      copy_scaled(sums + r * width, 1 / totals[r], dim, head.results + (begin + r) * head.results_stride);
  }
}

}  // namespace
}  // namespace baton
