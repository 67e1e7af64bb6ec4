// One block of a product with f32, f16, bf16, fp8 or fp4 weights. Activations stay float32.
#pragma once

#include "kernels/reader.h"

namespace baton {
namespace {

// Twice the value of each E2M1 code, in two's complement.
alignas(16) constexpr uint8_t kSignedFp4Levels[16] = {0, 1,   2,   3,   4,   6,   8,   12,
                                                      0, 255, 254, 253, 252, 250, 248, 244};

// Weights of any plain format, widened.
struct FloatSlab {
  static constexpr int P = float_panels(kFloatRows), C = P * kPanelRegisters, kBlocks = 8 / P;
  Floats weights[kBlocks * kBlock][C];

  template <int R, class Fetch>
  BATON_INLINE void add_to(Floats (*sums)[C], int blocks, const uint8_t** x, Fetch fetch) const {
    constexpr int kRun = 8;
    Tile<R, P> tile;
    tile.each([&](int r, int c) BATON_LAMBDA { tile.sum[r][c] = sums[r][c]; });
    _Pragma("GCC unroll 1") for (ptrdiff_t k = 0; k < blocks * kBlock; k += kRun) {
      if (k % kBlock == 0) fetch();
      BATON_UNROLL for (int i = 0; i < kRun; ++i) {
        tile.link([&](int r) BATON_LAMBDA { return read_as<float>(x[r] + (k + i) * 4); },
                  [&](int p, int lane) BATON_LAMBDA { return weights[k + i][(p * kPanel + lane) / kLanes]; });
      }
    }
    tile.each([&](int r, int c) BATON_LAMBDA { sums[r][c] = tile.sum[r][c]; });
  }
};

template <Format F>
struct FloatBlocks {
  static constexpr Format kFormat = F;
  static constexpr int kRows = kFloatRows, kInputs = kBlock;
  static constexpr int kPreparedBytes = kBlock * sizeof(float);
  static constexpr int panels(int rows) { return float_panels(rows); }

  static constexpr int kStreamedRows = kRows;
  static constexpr bool kUnpacks = is_plain(F);
  using Slab = FloatSlab;

  static BATON_INLINE void unpack(BlockReader<F>& reader, Slab& slab, int b, int p) {
    widen(reader, slab.weights + b * kBlock, p);
  }

  // The next block, as panel `p` of 32 rows.
  template <int C>
  static BATON_INLINE void widen(BlockReader<F>& reader, Floats (*to)[C], int p) {
    if constexpr (F == Format::bf16) {
      reader.expand([&](int offset, Ints pairs) BATON_LAMBDA {
        const int k = offset / kLine * 2, c = p * kPanelRegisters + offset % kLine / sizeof pairs;
        to[k][c] = of_pair(pairs, 0), to[k + 1][c] = of_pair(pairs, 1);
      });
    } else {
      const uint8_t* block = reader.next();
      _Pragma("GCC unroll 4") for (int k = 0; k < kBlock; ++k) {
        BATON_UNROLL for (int c = 0; c < kPanelRegisters; ++c) to[k][p * kPanelRegisters + c] =
            weights(block, k, c * kLanes);
      }
    }
  }

  // `w[p]` is panel p's block and `x[r]` row r's. `fetch(part, parts)` is called as the block is worked.
  template <int R, int P, class Fetch>
  static BATON_INLINE void add_block(Tile<R, P>& tile, const uint8_t* const* w, const uint8_t* const* x,
                                     Fetch fetch) {
    if constexpr (is_plain(F)) {
      add_links(tile, w, x, fetch);
    } else {  // a block's codes have a chain of their own, which is then scaled
      Tile<R, P> block;
      add_links(block, w, x, fetch);
      tile.each([&](int r, int c) BATON_LAMBDA {
        const uint8_t* own = w[c / kPanelRegisters];
        const Floats sum = block.sum[r][c];
        tile.sum[r][c] = F == Format::fp8
                             ? mul_add(sum, splat(read_as<float>(own + kBlock * kPanel)), tile.sum[r][c])
                             : mul_add(mul(sum, splat(0x1p-24f)),
                                       fp4_scales(own, c % kPanelRegisters * kLanes), tile.sum[r][c]);
      });
    }
  }

  template <int R, int P, class Fetch>
  static BATON_INLINE void add_links(Tile<R, P>& tile, const uint8_t* const* w, const uint8_t* const* x,
                                     Fetch fetch) {
    constexpr int kRun = 8, kStart = F == Format::fp4 ? scale_bytes(F) : 0;
    constexpr int kRunBytes = (block_bytes(F) - kStart) / kBlock * kRun;
    _Pragma("GCC unroll 1") for (ptrdiff_t run = 0; run < kBlock / kRun; ++run) {
      fetch(run, Constant<kBlock / kRun>());
      BATON_UNROLL for (int i = 0; i < kRun; ++i) {
        tile.link([&](int r) BATON_LAMBDA { return read_as<float>(x[r] + (run * kRun + i) * 4); },
                  [&](int p, int lane)
                      BATON_LAMBDA { return weights(w[p] + kStart + run * kRunBytes, i, lane); });
        if constexpr (F == Format::bf16) asm volatile("" ::: "memory");  // reloading a pair beats spilling it
      }
    }
  }

  // Those of input k of a run. An fp8 weight is its code's value over 256, an fp4 one its value times 2^25.
  static BATON_INLINE Floats weights(const uint8_t* run, int k, int lane) {
    if constexpr (F == Format::f32) return from_bits(load_ints(run + (k * kPanel + lane) * 4));
    if constexpr (F == Format::f16) return load_halves(run + (k * kPanel + lane) * 2);
    if constexpr (F == Format::fp8) return load_e4m3(run + k * kPanel, lane);
    if constexpr (F == Format::fp4) {
      const Ints word = load_ints(run + lane * 4);
      const Ints four =
          look_up(kSignedFp4Levels, and_ints(k < 4 ? word : shift_right<4>(word), splat_int(0x0f0f0f0f)));
      if (k % 4 == 0) return to_floats(shift_left<24>(four));
      const Ints top = k % 4 == 1 ? shift_left<16>(four) : k % 4 == 2 ? shift_left<8>(four) : four;
      return to_floats(and_ints(top, splat_int(0xff000000)));
    }
    return of_pair(load_ints(run + (k / 2 * kPanel + lane) * 4), k % 2);
  }

  static BATON_INLINE Floats of_pair(Ints pair, int which) {
    return from_bits(which == 0 ? shift_left<16>(pair) : and_ints(pair, splat_int(0xffff0000)));
  }
};

}  // namespace
}  // namespace baton
