// One block of a product with int8, int4 or mxfp4 weights. Activations are rounded to ±127 a block.
#pragma once

#include "kernels/integer_dot.h"

namespace baton {
namespace {

template <Format F>
struct IntegerBlocks {
  static constexpr Format kFormat = F;
  static constexpr int kRows = kIntRows, kStreamedRows = kRows, kInputs = kBlock;
  static constexpr bool kUnpacks = false;  // that would cost more than the tiles save
  static constexpr int panels(int rows) { return int_panels(rows); }

  using Dot = IntegerDot<F == Format::int8>;
  static constexpr int kOffset = F == Format::int8 ? kByteOffset : F == Format::int4 ? 8 : kFp4Offset;

  // A prepared block: float scale, the sums' starting value, then the 32 activations.
  static constexpr int kPreparedBytes = 8 + kBlock * Dot::kWidth;

  static BATON_INLINE void store(const int32_t* q, uint8_t* to) {
    write_as(to + 4, Dot::template start<kBlock>(q, kOffset));
    Dot::template store<kBlock>(q, to + 8);
  }

  // The weights that meet the activations' `word`th group of four bytes.
  static BATON_INLINE Ints weights(const uint8_t* block, int word, int lane) {
    const int group = F == Format::int8 && Dot::kWidth == 1 ? word : word / 2;
    const Ints stored = load_ints(block + scale_bytes(F) + (group * kPanel + lane) * 4);
    if constexpr (F == Format::int8) return Dot::from_bytes(stored, word);
    const Ints codes = and_ints(word % 2 == 0 ? stored : shift_right<4>(stored), splat_int(0x0f0f0f0f));
    return F == Format::mxfp4 ? look_up(kFp4Levels, codes) : codes;
  }

  static BATON_INLINE Floats scales(const uint8_t* block, int lane) {
    return F == Format::mxfp4 ? fp4_scales(block, lane) : load_halves(block + lane * 2);
  }

  template <int R, int P, class Fetch>
  static BATON_INLINE void add_block(Tile<R, P>& tile, const uint8_t* const* w, const uint8_t* const* x,
                                     Fetch fetch) {
    constexpr int kColumns = Tile<R, P>::kColumns;
    fetch(0, Constant<1>());
    Ints sum[R][kColumns];
    tile.each([&](int r, int c) BATON_LAMBDA { sum[r][c] = splat_int(read_as<uint32_t>(x[r] + 4)); });
    BATON_UNROLL for (int word = 0; word < (kPreparedBytes - 8) / 4; ++word) {
      Ints column[kColumns];
      BATON_UNROLL for (int c = 0; c < kColumns; ++c) {
        column[c] = weights(w[c / kPanelRegisters], word, c % kPanelRegisters * kLanes);
      }
      tile.each([&](int r, int c) BATON_LAMBDA {
        sum[r][c] = Dot::accumulate(sum[r][c], column[c], splat_int(read_as<uint32_t>(x[r] + 8 + word * 4)));
        pin(sum[r][c]);
      });
    }
    tile.each([&](int r, int c) BATON_LAMBDA {
      const Floats scale = scales(w[c / kPanelRegisters], c % kPanelRegisters * kLanes);
      tile.sum[r][c] =
          mul_add(to_floats(Dot::total(sum[r][c])), mul(scale, splat(read_as<float>(x[r]))), tile.sum[r][c]);
    });
  }
};

}  // namespace
}  // namespace baton
