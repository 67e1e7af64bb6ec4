// Which tiles of a product run in which order, and what is fetched meanwhile. None of it changes a bit.
#pragma once

#include "kernels/reader.h"

namespace baton {
namespace {

// A tile's panels are `gap` apart.
template <Format F, int R, int P>
BATON_INLINE void finish(const Tile<R, P>& tile, const Matrix& m, int panel, int gap, int row,
                         const Destination& to) {
  tile.each([&](int r, int c) BATON_LAMBDA {
    const int column = (panel + c / kPanelRegisters * gap) * kPanel + c % kPanelRegisters * kLanes;
    float* out = to.data + (row + r) * to.stride + (column - to.first_output);
    Floats value = tile.sum[r][c];
    if constexpr (F == Format::fp8) value = m.gains ? mul(value, load(m.gains + column)) : value;
    if (m.bias) value = add(value, load(m.bias + column));
    store(out, to.accumulate ? mul_add(value, splat(to.gain), load(out)) : value);
  });
}

// Few rows: memory is the limit, and a core reads several long runs at once faster than it reads one. So the
// panels are cut into `runs` runs, a multiple of P, which all advance a block at a time.
// More rows spend longer on a block, and do better with fewer runs that are fetched further ahead. So do the
// wider cores that have AVX-512.
constexpr int most_runs(int rows) { return kLanes < 16 && rows <= 2 ? 4 : 2; }
constexpr size_t fetch_distance(int rows) { return kLanes == 16 ? 3072 : rows <= 2 ? 384 : 1280; }

template <class Blocks, int R, int P>
__attribute__((noinline)) void stream(const Matrix& m, int begin, int runs, int length, const Prepared& in,
                                      const Destination& to) {
  using Reader = BlockReader<Blocks::kFormat>;
  constexpr size_t kDistance = fetch_distance(R) + Reader::kLead;
  const int blocks = m.blocks();
  Reader readers[most_runs(R)];
  typename Reader::Room rooms[P];
  for (int run = 0; run < runs; ++run) readers[run].at = panel_start(m, begin + run * length);
  for (int panel = begin; panel < begin + length; ++panel) {
    Tile<R, P> tiles[most_runs(R) / P];
    for (int run = 0; run < runs; ++run) readers[run].start_panel(blocks);
    for (int b = 0; b < blocks; ++b) {
      for (int t = 0; t < runs / P; ++t) {
        const uint8_t *stored[P], *w[P], *x[R];
        BATON_UNROLL for (int p = 0; p < P; ++p) {
          stored[p] = readers[t * P + p].at;
          w[p] = readers[t * P + p].next(rooms[p]);
        }
        BATON_UNROLL for (int r = 0; r < R; ++r) x[r] = in.data + r * in.stride + b * Blocks::kPreparedBytes;
        asm volatile("" ::: "memory");  // holding the activations across runs would spill
        Tile<R, P> tile(tiles[t]);
        Blocks::add_block(tile, w, x, [&](ptrdiff_t part, auto parts) BATON_LAMBDA {
          constexpr int kShare = Reader::kUsualBytes / decltype(parts)::value;
          BATON_UNROLL for (int p = 0; p < P; ++p) {
            BATON_UNROLL for (int at = 0; at < kShare; at += 64) {
              __builtin_prefetch(address(uintptr_t(stored[p]) + part * kShare + at + kDistance));
            }
          }
        });
        tile.each([&](int r, int c) BATON_LAMBDA { tiles[t].sum[r][c] = tile.sum[r][c]; });
      }
    }
    for (int t = 0; t < runs / P; ++t)
      finish<Blocks::kFormat>(tiles[t], m, panel + t * P * length, length, 0, to);
  }
}

template <class Blocks, int R>
BATON_INLINE void multiply_few(const Matrix& m, int begin, int end, const Prepared& in,
                               const Destination& to) {
  constexpr int P = lesser(2, Blocks::panels(R));
  while (begin < end) {
    const int runs = lesser(most_runs(R), end - begin), length = (end - begin) / runs;
    stream<Blocks, R, P>(m, begin, runs, length, in, to);
    begin += runs * length;
  }
}

// Some rows: several tiles of them take turns on each block, so that memory is still read at an even pace.
constexpr int kMostTurns = 5;

template <class Blocks, int R>
__attribute__((noinline)) void stream_by_turns(const Matrix& m, int begin, int end, const Prepared& in,
                                               const Destination& to) {
  constexpr int kBytes = block_bytes(Blocks::kFormat), P = lesser(2, Blocks::panels(R));
  const int length = (end - begin) / P, turns = (in.rows + R - 1) / R;
  const int whole = in.rows - turns * (R - 1);  // tiles of R rows; the others have one fewer
  const size_t run_bytes = length * m.panel_bytes(), step = round_up((kBytes + turns - 1) / turns, 4);
  const uint8_t* block = m.data + begin * m.panel_bytes();
  for (int panel = begin; panel < begin + length; ++panel) {
    Tile<R, P> tall[kMostTurns];
    Tile<R - 1, P> low[kMostTurns];
    for (int b = 0; b < m.blocks(); ++b, block += kBytes) {
      const uint8_t* row = in.data + b * Blocks::kPreparedBytes;
      size_t ahead = fetch_distance(R);
      auto turn = [&]<int N>(Tile<N, P>& kept) BATON_LAMBDA {
        const uint8_t *w[P], *x[N];
        BATON_UNROLL for (int p = 0; p < P; ++p) w[p] = block + p * run_bytes;
        BATON_UNROLL for (int r = 0; r < N; ++r, row += in.stride) x[r] = row;
        asm volatile("" ::: "memory");
        Tile<N, P> tile(kept);
        Blocks::add_block(tile, w, x, [&](ptrdiff_t, auto parts) BATON_LAMBDA {
          const size_t share = step / decltype(parts)::value;
          for (size_t at = 0; at < share; at += 64) {
            BATON_UNROLL for (int p = 0; p < P; ++p)
                __builtin_prefetch(address(uintptr_t(w[p]) + ahead + at));
          }
          ahead += share;
        });
        tile.each([&](int r, int c) BATON_LAMBDA { kept.sum[r][c] = tile.sum[r][c]; });
      };
      for (int t = 0; t < whole; ++t) turn(tall[t]);
      for (int t = whole; t < turns; ++t) turn(low[t]);
    }
    for (int t = 0; t < whole; ++t) finish<Blocks::kFormat>(tall[t], m, panel, length, t * R, to);
    for (int t = whole; t < turns; ++t)
      finish<Blocks::kFormat>(low[t], m, panel, length, whole + t * (R - 1), to);
  }
}

// Weights to ask for while a tile runs: from `at`, moving on `step` bytes for each block.
struct Ahead {
  uintptr_t at;
  size_t step;
};

template <class Blocks, int R, int P>
__attribute__((noinline)) void run_tile(const Matrix& m, int panel, const Prepared& in, int row,
                                        const Destination& to, Ahead ahead) {
  const uint8_t *w[P], *x[R];
  for (int p = 0; p < P; ++p) w[p] = m.data + (panel + p) * m.panel_bytes();
  for (int r = 0; r < R; ++r) x[r] = in.data + (row + r) * in.stride;
  Tile<R, P> tile;
  for (int blocks = m.blocks(); blocks > 0; --blocks) {
    Blocks::add_block(tile, w, x, [&](ptrdiff_t, auto parts) BATON_LAMBDA {
      const size_t step = ahead.step / decltype(parts)::value;
      for (size_t at = 0; at < step; at += 64) __builtin_prefetch(address(ahead.at + at), 0, 2);
      ahead.at += step;
    });
    BATON_UNROLL for (int p = 0; p < P; ++p) w[p] += block_bytes(Blocks::kFormat);
    BATON_UNROLL for (int r = 0; r < R; ++r) x[r] += Blocks::kPreparedBytes;
  }
  finish<Blocks::kFormat>(tile, m, panel, 1, row, to);
}

// Many rows: arithmetic is the limit. A group of panels stays in the second-level cache while every row
// passes over it, and the next group is fetched at an even pace meanwhile.
constexpr size_t kGroupBytes = 128 << 10;

template <class Blocks>
void multiply_many(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  constexpr int P = Blocks::panels(Blocks::kRows);
  static_assert(P <= 2, "panels come in pairs");
  const int tiles = (in.rows + Blocks::kRows - 1) / Blocks::kRows;
  const int group = greater(1, int(kGroupBytes / m.panel_bytes()) / P) * P;
  const size_t step = round_up((P * block_bytes(Blocks::kFormat) + tiles - 1) / tiles, 4);
  for (int first = begin; first < end; first += group) {
    const int stop = lesser(end, first + group);
    Ahead ahead{uintptr_t(m.data + stop * m.panel_bytes()), step};
    for (int row = 0, left = tiles, rows; left > 0; --left, row += rows) {
      rows = (in.rows - row + left - 1) / left;  // as even as can be, so over half of the most
      for (int panel = first; panel < stop; panel += P, ahead.at += step * m.blocks()) {
        with_constant<Blocks::kRows, (Blocks::kRows + 1) / 2>(rows, [&](auto r) BATON_LAMBDA {
          run_tile<Blocks, decltype(r)::value, P>(m, panel, in, row, to, ahead);
        });
      }
    }
  }
}

// For more rows than a tile has, straight from the packed blocks.
template <class Blocks>
void multiply_packed(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  if constexpr (kLanes == 16) {  // on narrower sets it gains nothing
    const int turns = (in.rows + Blocks::kRows - 1) / Blocks::kRows;
    if (turns <= kMostTurns) {
      return with_constant<Blocks::kRows, Blocks::kRows / 2 + 1>(
          (in.rows + turns - 1) / turns,
          [&](auto r) BATON_LAMBDA { stream_by_turns<Blocks, decltype(r)::value>(m, begin, end, in, to); });
    }
  }
  multiply_many<Blocks>(m, begin, end, in, to);
}

}  // namespace
}  // namespace baton
