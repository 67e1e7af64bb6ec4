// Attention of some of a tile's patches to all of them, in float32 and in constant memory.
//
// Lanes run across queries, so a softmax never leaves its lane, a head's size needs no padding, and keys and
// values are read where they lie. A *strip* is the queries of one tile's width.
#pragma once

#include "kernels/vector.h"

namespace baton {
namespace {

constexpr int kQueryPanels = kLanes == 16 ? 4 : 1, kStripQueries = kQueryPanels * kPanel;
constexpr int kLowRows = greater(1, kFloatRows - 2);  // of a last tile, where that is enough

// Each part has a row of kStripQueries floats for each channel, or just one row.
struct QueryStrip {
  float *queries, *sums, *tops, *totals;

  BATON_INLINE QueryStrip(float* scratch, int first, int dim)
      : queries(scratch + first * patch_query_floats(dim)),
        sums(queries + dim * kStripQueries),
        tops(sums + dim * kStripQueries),
        totals(tops + kStripQueries) {}
};

// For each of `rows` rows of `x`, the chains of its `links` values times the rows of a strip. They go to
// done(row, query, sum). Meanwhile it asks for one of `shares` parts of the segment that follows `x`.
template <int P, class Done>
BATON_INLINE void chain_strip(const float* x, ptrdiff_t row_step, int rows, ptrdiff_t link_step, int links,
                              const float* strip, int share, int shares, Done done) {
  const size_t bytes = sizeof(float) * rows * links,
               step = (2 * sizeof(float) * kFloatRows + shares - 1) / shares;
  uintptr_t ahead = uintptr_t(x) + bytes + bytes * share / shares;
  auto run = [&]<int R>(Constant<R>, int first) BATON_LAMBDA {
    const float* own[R];
    BATON_UNROLL for (int r = 0; r < R; ++r) own[r] = x + lesser(first + r, rows - 1) * row_step;
    Tile<R, P> tile;
    auto link = [&](ptrdiff_t k) BATON_LAMBDA {
      tile.link([&](int r) BATON_LAMBDA { return own[r][k * link_step]; },
                [&](int p, int lane)
                    BATON_LAMBDA { return load(strip + k * kStripQueries + p * kPanel + lane); });
    };
    _Pragma("GCC unroll 1") for (ptrdiff_t k = 1; k < links; k += 2, ahead += step) {
      __builtin_prefetch(address(ahead), 0, 2);
      link(k - 1), link(k);
    }
    if (links % 2) link(links - 1);
    tile.each([&](int r, int c) BATON_LAMBDA {
      if (first + r < rows) done(first + r, c * kLanes, tile.sum[r][c]);
    });
  };
  int row = 0;
  for (; rows - row > kLowRows; row += kFloatRows) run(Constant<kFloatRows>(), row);
  if (row < rows) run(Constant<kLowRows>(), row);
}

// Merges the segment of `count` patches from `first` on into a strip of P panels, which is one of `shares`.
template <int P>
__attribute__((noinline)) void add_patches(const PatchHead& head, int first, int count, QueryStrip strip,
                                           int share, int shares) {
  constexpr int kQueries = P * kPanel;
  const int dim = head.dim;
  const float *keys = head.keys + size_t(first) * dim, *values = head.values + size_t(first) * dim;
  alignas(64) float weights[kPatchSegment * kStripQueries], decays[kQueries];
  chain_strip<P>(keys, dim, count, 1, dim, strip.queries, share, shares,
                 [&](int patch, int query, Floats score)
                     BATON_LAMBDA { store(weights + patch * kStripQueries + query, score); });

  Tile<1, P> tops, totals;
  tops.each([&](int, int c) BATON_LAMBDA { tops.sum[0][c] = load(strip.tops + c * kLanes); });
  for (int patch = 0; patch < count; ++patch) {
    tops.each([&](int, int c) BATON_LAMBDA {
      tops.sum[0][c] = larger(load(weights + patch * kStripQueries + c * kLanes), tops.sum[0][c]);
    });
  }
  for (int patch = 0; patch < count; ++patch) {
    tops.each([&](int, int c) BATON_LAMBDA {
      float* at = weights + patch * kStripQueries + c * kLanes;
      const Floats weight = exponential(sub(load(at), tops.sum[0][c]));
      store(at, weight);
      totals.sum[0][c] = add(totals.sum[0][c], weight);
    });
  }
  tops.each([&](int, int c) BATON_LAMBDA {
    const int query = c * kLanes;
    const Floats decay = exponential(sub(load(strip.tops + query), tops.sum[0][c]));
    store(decays + query, decay);
    store(strip.tops + query, tops.sum[0][c]);
    store(strip.totals + query, mul_add(load(strip.totals + query), decay, totals.sum[0][c]));
  });

  chain_strip<P>(values, 1, dim, dim, count, weights, share, shares,
                 [&](int channel, int query, Floats sum) BATON_LAMBDA {
                   float* at = strip.sums + channel * kStripQueries + query;
                   store(at, mul_add(load(at), load(decays + query), sum));
                 });
}

void attend_patches(const PatchHead& head, float* scratch) {
  const int dim = head.dim, strips = (head.rows + kStripQueries - 1) / kStripQueries;
  for (int first = 0; first < head.rows; first += kStripQueries) {
    const QueryStrip strip(scratch, first, dim);
    __builtin_memset(strip.queries, 0, kStripQueries * patch_query_floats(dim) * sizeof(float));
    for (int q = 0; q < kStripQueries; ++q) strip.tops[q] = -kInfinity;
    for (int q = 0; q < lesser(kStripQueries, head.rows - first); ++q) {
      const float* query = head.queries + (first + q) * head.stride;
      for (int d = 0; d < dim; ++d) strip.queries[d * kStripQueries + q] = query[d];
    }
  }
  for (int patch = 0; patch < head.patches; patch += kPatchSegment) {
    for (int first = 0; first < head.rows; first += kStripQueries) {
      with_constant<kQueryPanels>((head.rows - first + kPanel - 1) / kPanel, [&](auto panels) BATON_LAMBDA {
        add_patches<decltype(panels)::value>(head, patch, lesser(kPatchSegment, head.patches - patch),
                                             QueryStrip(scratch, first, dim), first / kStripQueries, strips);
      });
    }
  }
  for (int row = 0; row < head.rows; ++row) {
    const int q = row % kStripQueries;
    const QueryStrip strip(scratch, row - q, dim);
    const float gain = 1 / strip.totals[q];
    float* result = head.results + row * head.results_stride;
    for (int d = 0; d < dim; ++d) result[d] = strip.sums[d * kStripQueries + q] * gain;
  }
}

}  // namespace
}  // namespace baton
