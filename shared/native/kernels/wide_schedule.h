// Many rows of a product whose weights need no unpacking, on a set with 32 registers of 16 lanes.
//
// A tile is four panels wide and keeps its sums in registers from the first input to the last. Its rows stay
// in the first-level cache, and its weights stream from the second.
#pragma once

#include "kernels/float_tile.h"
#include "kernels/schedule.h"

namespace baton {
namespace {

constexpr int kWideRows = 6, kWideRun = 4;  // a run is the inputs between two requests for later weights

// Rows past the last repeat it, and are not stored.
template <Format F>
__attribute__((noinline)) void run_wide_tile(const Matrix& m, int panel, const Prepared& in, int row,
                                             const Destination& to, Ahead ahead) {
  constexpr int kInputBytes = block_bytes(F) / kBlock;
  const int rows = lesser(kWideRows, in.rows - row);
  const uint8_t *w[kWidePanels], *x[kWideRows];
  BATON_UNROLL for (int p = 0; p < kWidePanels; ++p) w[p] = m.data + (panel + p) * m.panel_bytes();
  BATON_UNROLL for (int r = 0; r < kWideRows; ++r) {
    const int own = row + lesser(r, rows - 1);
    x[r] = in.data + own * in.stride;
    BATON_UNROLL for (int p = 0; p < kWidePanels; ++p)
        __builtin_prefetch(to.data + own * to.stride + ((panel + p) * kPanel - to.first_output), 1);
  }
  Tile<kWideRows, kWidePanels> tile;
  _Pragma("GCC unroll 1") for (ptrdiff_t k = 0, inputs = padded(m.inputs); k < inputs; k += kWideRun) {
    __builtin_prefetch(address(ahead.at), 0, 2);
    ahead.at += ahead.step;
    BATON_UNROLL for (int i = 0; i < kWideRun; ++i) {
      tile.link([&](int r) BATON_LAMBDA { return read_as<float>(x[r] + (k + i) * 4); },
                [&](int p, int lane) BATON_LAMBDA { return FloatBlocks<F>::weights(w[p], i, lane); });
    }
    BATON_UNROLL for (const uint8_t*& own : w) own += kWideRun * kInputBytes;
  }
  BATON_UNROLL for (int r = 0; r < kWideRows; ++r) {
    Tile<1, kWidePanels> line;
    line.each([&](int, int c) BATON_LAMBDA { line.sum[0][c] = tile.sum[r][c]; });
    if (r < rows) finish<F>(line, m, panel, 1, row + r, to);
  }
}

// `end - begin` is a multiple of kWidePanels. While all rows pass over some panels, the next are fetched.
template <Format F>
void multiply_wide(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  const int tiles = (in.rows + kWideRows - 1) / kWideRows, runs = padded(m.inputs) / kWideRun;
  const size_t step = lesser(64, (kWidePanels * kWideRun * block_bytes(F) / kBlock + tiles - 1) / tiles);
  for (int panel = begin; panel < end; panel += kWidePanels) {
    Ahead ahead{uintptr_t(m.data) + (panel + kWidePanels) * m.panel_bytes(), step};
    for (int row = 0; row < in.rows; row += kWideRows, ahead.at += step * runs)
      run_wide_tile<F>(m, panel, in, row, to, ahead);
  }
}

}  // namespace
}  // namespace baton
