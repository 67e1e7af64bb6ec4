// The order of tiles for the formats of layout.h, whose bits take long to put together. With several rows
// that is done once for 256 inputs, which then stay in the first-level cache while a chunk of rows passes
// over them.
#pragma once

#include "kernels/ggml_tile.h"
#include "kernels/schedule.h"

namespace baton {
namespace {

constexpr int kChunkRows = 96;
constexpr size_t kUnpackedDistance = 8192;

template <class Unpacked, int R, int kPreparedBytes>
__attribute__((noinline)) void add_unpacked(const Unpacked* blocks, int count, const uint8_t* first,
                                            size_t stride, Floats (*sums)[Unpacked::C], Ahead ahead,
                                            size_t gap) {
  const uint8_t* x[R];
  BATON_UNROLL for (int r = 0; r < R; ++r) x[r] = first + r * stride;
  for (const Unpacked* block = blocks; block < blocks + count; ++block) {
    block->template add_to<R>(sums, x, [&](ptrdiff_t) BATON_LAMBDA {
      for (size_t at = 0; at < ahead.step; at += 64) {
        BATON_UNROLL for (int p = 0; p < Unpacked::C / kPanelRegisters; ++p)
            __builtin_prefetch(address(ahead.at + p * gap + at));
      }
      ahead.at += ahead.step;
    });
    BATON_UNROLL for (int r = 0; r < R; ++r) x[r] += kPreparedBytes;
  }
}

template <class Blocks>
__attribute__((noinline)) void multiply_chunk(const Matrix& m, int begin, int end, const Prepared& in,
                                              const Destination& to) {
  constexpr int P = Blocks::panels(Blocks::kRows), kRun = kSuperBlock / Blocks::kInputs;
  constexpr int kBytes = block_bytes(Blocks::kFormat), kParts = kSuperBlock / kBlock;
  using Unpacked = typename Blocks::template Unpacked<P>;
  const int length = (end - begin) / P, blocks = m.blocks();
  const int tiles = (in.rows + Blocks::kRows - 1) / Blocks::kRows, low = in.rows / tiles,
            tall = in.rows % tiles;
  const size_t gap = length * m.panel_bytes(), step = (kRun * kBytes / kParts + tiles - 1) / tiles;
  const uint8_t* block = m.data + begin * m.panel_bytes();
  Unpacked unpacked[kRun];
  Floats sums[kChunkRows][Unpacked::C];
  for (int panel = begin; panel < begin + length; ++panel) {
    __builtin_memset(sums, 0, in.rows * sizeof sums[0]);
    for (int b = 0; b < blocks; b += kRun) {
      const int count = lesser(kRun, blocks - b);
      Ahead ahead{uintptr_t(block) + kUnpackedDistance, step};
      for (int i = 0; i < count; ++i, block += kBytes) unpacked[i].read(block, gap);
      for (int t = 0, row = 0, rows; t < tiles; ++t, row += rows, ahead.at += step * count * kParts / kRun) {
        rows = low + (t < tall);
        for (int r = row; r < row + rows && b + count == blocks; ++r) {  // where the sums will go
          for (int p = 0; p < P; ++p)
            __builtin_prefetch(to.data + r * to.stride + (panel + p * length) * kPanel, 1);
        }
        const uint8_t* x = in.data + row * in.stride + b * Blocks::kPreparedBytes;
        with_constant<Blocks::kRows, (Blocks::kRows + 1) / 2>(rows, [&](auto r) BATON_LAMBDA {
          add_unpacked<Unpacked, decltype(r)::value, Blocks::kPreparedBytes>(unpacked, count, x, in.stride,
                                                                             sums + row, ahead, gap);
        });
      }
    }
    for (int row = 0; row < in.rows; ++row) {
      Tile<1, P> tile;
      tile.each([&](int, int c) BATON_LAMBDA { tile.sum[0][c] = sums[row][c]; });
      finish<Blocks::kFormat>(tile, m, panel, length, row, to);
    }
  }
}

template <Format F>
void multiply_as(GgmlBlocks<F>, const Matrix& m, int begin, int end, const Prepared& in,
                 const Destination& to) {
  using Blocks = GgmlBlocks<F>;
  if (in.rows == 1) return multiply_few<Blocks, 1>(m, begin, end, in, to);
  if (in.rows == 2) return multiply_few<Blocks, 2>(m, begin, end, in, to);
  const int tiles = (in.rows + Blocks::kRows - 1) / Blocks::kRows, each = kChunkRows / Blocks::kRows;
  for (int row = 0, done = 0, left = (tiles + each - 1) / each; left > 0; --left) {
    done += (tiles - done + left - 1) / left;
    const int stop = int(int64_t(in.rows) * done / tiles);
    multiply_chunk<Blocks>(m, begin, end, {in.data + row * in.stride, in.stride, stop - row},
                           {to.data + row * to.stride, to.stride, to.accumulate, to.gain});
    row = stop;
  }
}

}  // namespace
}  // namespace baton
