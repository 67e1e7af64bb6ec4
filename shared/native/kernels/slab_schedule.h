// The order of tiles for weights that take work to unpack. With several rows, that is done once for a *slab*
// of a few blocks, which stays in the first-level cache while a chunk of rows passes over it.
#pragma once

#include "kernels/schedule.h"

namespace baton {
namespace {

constexpr int kChunkRows = 96;
// Where a chunk's activations outgrow this, and so the second-level cache, several runs of panels take turns
// on each slab's worth of them.
constexpr size_t kChunkBytes = 256 << 10;
constexpr int kMostSlabRuns = 8;
constexpr size_t kSlabDistance = 8192;

// While it runs, it asks for `step` bytes of each panel's weights for every 32 inputs, from `skip` bytes on.
template <class Slab, int R>
__attribute__((noinline)) void add_slab(const Slab& slab, int blocks, const uint8_t* first, size_t stride,
                                        Floats (*sums)[Slab::C], const uintptr_t* ahead, size_t skip,
                                        size_t step) {
  const uint8_t* x[R];
  BATON_UNROLL for (int r = 0; r < R; ++r) x[r] = first + r * stride;
  slab.template add_to<R>(sums, blocks, x, [&]() BATON_LAMBDA {
    for (size_t at = 0; at < step; at += 64) {
      BATON_UNROLL for (int p = 0; p < Slab::P; ++p) __builtin_prefetch(address(ahead[p] + skip + at));
    }
    skip += step;
  });
}

// `runs` runs of `length` panels each.
template <class Blocks>
__attribute__((noinline)) void multiply_chunk(const Matrix& m, int begin, int runs, int length,
                                              const Prepared& in, const Destination& to) {
  using Slab = typename Blocks::Slab;
  using Reader = BlockReader<Blocks::kFormat>;
  constexpr int P = Slab::P, kParts = Blocks::kInputs / kBlock;
  constexpr size_t kSlabBytes = Slab::kBlocks * Reader::kUsualBytes;
  const int blocks = m.blocks(), tiles = (in.rows + Blocks::kRows - 1) / Blocks::kRows;
  const int low = in.rows / tiles, tall = in.rows % tiles;
  const size_t step = (Reader::kUsualBytes / kParts + tiles - 1) / tiles;
  const size_t distance = runs > P || kSlabBytes > kSlabDistance ? kSlabBytes : kSlabDistance;
  Reader readers[kMostSlabRuns];
  for (int run = 0; run < runs; ++run) readers[run].at = panel_start(m, begin + run * length);
  Slab slab;
  Floats all_sums[kMostSlabRuns / P * kChunkRows][Slab::C];
  for (int panel = begin; panel < begin + length; ++panel) {
    __builtin_memset(all_sums, 0, runs / P * in.rows * sizeof all_sums[0]);
    for (int run = 0; run < runs; ++run) readers[run].start_panel(blocks);
    for (int b = 0; b < blocks; b += Slab::kBlocks) {
      const int count = lesser(Slab::kBlocks, blocks - b);
      const bool last = b + count == blocks;
      for (int run = 0; run < runs; run += P) {
        Floats(*sums)[Slab::C] = all_sums + run / P * in.rows;
        const int own = panel + run * length;
        uintptr_t ahead[P];
        _Pragma("GCC unroll 1") for (int p = 0; p < P; ++p) {
          Reader reader = readers[run + p];
          ahead[p] = uintptr_t(reader.at) + distance;
          _Pragma("GCC unroll 1") for (int i = 0; i < count; ++i) Blocks::unpack(reader, slab, i, p);
          readers[run + p] = reader;
        }
        for (int t = 0, row = 0, rows; t < tiles; ++t, row += rows) {
          rows = low + (t < tall);
          for (int r = row; last && r < row + rows; ++r) {  // where the sums will go
            for (int p = 0; p < P; ++p)
              __builtin_prefetch(to.data + r * to.stride + ((own + p * length) * kPanel - to.first_output),
                                 1);
          }
          const uint8_t* x = in.data + row * in.stride + b * Blocks::kPreparedBytes;
          with_constant<Blocks::kRows, (Blocks::kRows + 1) / 2>(rows, [&](auto r) BATON_LAMBDA {
            add_slab<Slab, decltype(r)::value>(slab, count, x, in.stride, sums + row, ahead,
                                               t * step * count * kParts, step);
          });
        }
        for (int row = 0; last && row < in.rows; ++row) {
          Tile<1, P> tile;
          tile.each([&](int, int c) BATON_LAMBDA { tile.sum[0][c] = sums[row][c]; });
          finish<Blocks::kFormat>(tile, m, own, length, row, to);
        }
      }
    }
  }
}

template <class Blocks>
void multiply_unpacked(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  const int tiles = (in.rows + Blocks::kRows - 1) / Blocks::kRows, each = kChunkRows / Blocks::kRows;
  for (int row = 0, done = 0, left = (tiles + each - 1) / each; left > 0; --left) {
    done += (tiles - done + left - 1) / left;
    const int stop = int(int64_t(in.rows) * done / tiles);
    const int most = (stop - row) * in.stride > kChunkBytes ? kMostSlabRuns : Blocks::Slab::P;
    for (int first = begin, runs, length; first < end; first += runs * length) {
      runs = lesser(most, end - first), length = (end - first) / runs;
      multiply_chunk<Blocks>(m, first, runs, length, in.some(row, stop - row), to.from_row(row));
    }
    row = stop;
  }
}

}  // namespace
}  // namespace baton
