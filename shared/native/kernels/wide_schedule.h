// Many rows of a product with plain weights, on a set with 32 registers of 16 lanes.
//
// A tile is four panels wide and keeps its sums in registers over hundreds of inputs. Its rows stay in the
// first-level cache, and its weights stream from the second. With enough rows, 16-bit weights are first
// widened into a *sheet*, so that the arithmetic units do nothing but multiply.
#pragma once

#include "kernels/float_tile.h"
#include "kernels/schedule.h"

namespace baton {
namespace {

constexpr int kWideRun = 4;  // a run is the inputs between two requests for later weights

constexpr int kLeastWideRows = 24, kLeastSheetRows = 48;

bool is_wide(Format format, int rows) {
  if (format == Format::bf16) return kLanes == 16 && rows >= kLeastSheetRows;
  return is_plain(format) && rows >= kLeastWideRows;
}

using WideTile = Tile<kWideRows, kWidePanels>;

// Some inputs of four panels, as blocks of one format.
struct WideWeights {
  const uint8_t* at;
  size_t gap;  // from one panel to the next
  int first, count;
};

// Rows past the last repeat it, and are not stored. `kept` has the sums between one call and the next.
template <Format F>
__attribute__((noinline)) void run_wide_tile(const Matrix& m, int panel, const WideWeights& weights,
                                             const Prepared& in, int row, const Destination& to, Ahead ahead,
                                             Floats (*kept)[WideTile::kColumns] = nullptr) {
  constexpr int kInputBytes = block_bytes(F) / kBlock;
  const int rows = lesser(kWideRows, in.rows - row);
  const bool ends = weights.first + weights.count == padded(m.inputs);
  const uint8_t *w[kWidePanels], *x[kWideRows];
  BATON_UNROLL for (int p = 0; p < kWidePanels; ++p) w[p] = weights.at + p * weights.gap;
  BATON_UNROLL for (int r = 0; r < kWideRows; ++r) {
    const int own = row + lesser(r, rows - 1);
    x[r] = in.data + own * in.stride + weights.first * sizeof(float);
    BATON_UNROLL for (int p = 0; p < kWidePanels; ++p) {
      if (ends) __builtin_prefetch(to.data + own * to.stride + ((panel + p) * kPanel - to.first_output), 1);
    }
  }
  WideTile tile;
  if (weights.first) tile.each([&](int r, int c) BATON_LAMBDA { tile.sum[r][c] = kept[r][c]; });
  _Pragma("GCC unroll 1") for (ptrdiff_t k = 0, inputs = weights.count; k < inputs; k += kWideRun) {
    __builtin_prefetch(address(ahead.at), 0, 2);
    ahead.at += ahead.step;
    BATON_UNROLL for (int i = 0; i < kWideRun; ++i) {
      tile.link([&](int r) BATON_LAMBDA { return read_as<float>(x[r] + (k + i) * 4); },
                [&](int p, int lane) BATON_LAMBDA { return FloatBlocks<F>::weights(w[p], i, lane); });
    }
    BATON_UNROLL for (const uint8_t*& own : w) own += kWideRun * kInputBytes;
  }
  if (!ends) return tile.each([&](int r, int c) BATON_LAMBDA { kept[r][c] = tile.sum[r][c]; });
  BATON_UNROLL for (int r = 0; r < kWideRows; ++r) {
    Tile<1, kWidePanels> line;
    line.each([&](int, int c) BATON_LAMBDA { line.sum[0][c] = tile.sum[r][c]; });
    if (r < rows) finish<F>(line, m, panel, 1, row + r, to);
  }
}

// While all rows pass over some panels, the next are fetched.
template <Format F>
void multiply_stored(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  const int tiles = (in.rows + kWideRows - 1) / kWideRows, runs = padded(m.inputs) / kWideRun;
  const size_t step = lesser(64, (kWidePanels * kWideRun * block_bytes(F) / kBlock + tiles - 1) / tiles);
  for (int panel = begin; panel < end; panel += kWidePanels) {
    Ahead ahead{uintptr_t(m.data) + (panel + kWidePanels) * m.panel_bytes(), step};
    const WideWeights weights{panel_start(m, panel), m.panel_bytes(), 0, padded(m.inputs)};
    for (int row = 0; row < in.rows; row += kWideRows, ahead.at += step * runs)
      run_wide_tile<F>(m, panel, weights, in, row, to, ahead);
  }
}

constexpr int kSheetBlocks = 24;

// The same by way of sheets, for up to kMostWideRows rows. Each quarter of the tiles fetches one
// panel of the next sheet.
template <Format F>
__attribute__((noinline)) void multiply_sheets(const Matrix& m, int begin, int end, const Prepared& in,
                                               const Destination& to) {
  using Reader = BlockReader<F>;
  const int blocks = m.blocks(), sheets = (blocks + kSheetBlocks - 1) / kSheetBlocks;
  const int most = (blocks + sheets - 1) / sheets, tiles = (in.rows + kWideRows - 1) / kWideRows;
  const int turn = greater(1, tiles / kWidePanels),
            step = (Reader::kUsualBytes / (kBlock / kWideRun) + turn - 1) / turn;
  Floats sheet[kWidePanels][kSheetBlocks * kBlock][kPanelRegisters], kept[kMostWideRows][WideTile::kColumns];
  Reader readers[kWidePanels];
  auto start = [&](int panel) {
    for (Reader& reader : readers) reader.at = panel_start(m, panel++), reader.start_panel(blocks);
  };
  start(begin);
  for (int panel = begin; panel < end; panel += kWidePanels) {
    for (int b = 0; b < blocks; b += most) {
      const int count = lesser(most, blocks - b);
      for (int p = 0; p < kWidePanels; ++p) {
        Reader reader = readers[p];
        for (int i = 0; i < count; ++i) FloatBlocks<F>::widen(reader, sheet[p] + i * kBlock, 0);
        readers[p] = reader;
      }
      if (b + count == blocks && panel + 2 * kWidePanels <= m.panels()) start(panel + kWidePanels);
      const WideWeights weights{reinterpret_cast<const uint8_t*>(sheet), sizeof sheet[0], b * kBlock,
                                count * kBlock};
      for (int t = 0; t < tiles; ++t) {
        const size_t skip = t % turn * step * (most * kBlock / kWideRun);
        const Ahead ahead{uintptr_t(readers[t / turn % kWidePanels].at) + skip, size_t(step)};
        run_wide_tile<Format::f32>(m, panel, weights, in, t * kWideRows, to, ahead, kept + t * kWideRows);
      }
    }
  }
}

// `end - begin` is a multiple of kWidePanels.
template <Format F>
void multiply_wide(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  if constexpr (F != Format::bf16) {
    if (F == Format::f32 || in.rows < kLeastSheetRows) return multiply_stored<F>(m, begin, end, in, to);
  }
  if constexpr (F != Format::f32) {
    for (int row = 0, rows = wide_rows(in.rows); row < in.rows; row += rows)
      multiply_sheets<F>(m, begin, end, in.some(row, rows), to.from_row(row));
  }
}

}  // namespace
}  // namespace baton
