// One block of a product with weights in a format of layout.h. Activations are rounded to ±127 a block.
//
// A block gives two exact integers, which each instruction set may reach its own way: the dot product of
// activations and scaled levels, and that of the groups' sums of activations and their minima.
#pragma once

#include "kernels/integer_dot.h"
#include "kernels/reader.h"

namespace baton {
namespace {

template <Format F>
struct GgmlBlocks {
  static constexpr Format kFormat = F;
  static constexpr int kRows = kIntRows;
  static constexpr int panels(int rows) { return int_panels(rows); }

  static constexpr Layout L = layout(F);
  static constexpr int kInputs = L.inputs, kGroups = L.groups(), kParts = kInputs / kBlock;
  static constexpr bool kTable = L.offset == Layout::kByTable, kScaled = L.scale_bits > 0;
  static constexpr Field kCodes{L.bits, kBlock / 4}, kScales{L.scale_bits, L.scale_words()};

  using Dot = IntegerDot<kTable>;
  static constexpr int kOffset = kTable ? kByteOffset : L.offset;
  // The inputs that are summed at once: a group, or half of one whose sum could overflow a word.
  static constexpr int kSpan = Dot::kWordSums && L.bits == 5 && !kOffset ? 16 : L.group;
  static constexpr int kSteps = kBlock / 4 * Dot::kWidth;  // vectors of weights for 32 inputs

  // A prepared block: float scale, the groups' sums, each group's starting value, then the activations.
  // The sums are words, or a float where there is one.
  static constexpr int kStartsAt = 4 + (kScaled ? 2 * kGroups : 4) * L.minima;
  static constexpr int kValuesAt = kStartsAt + 4 * kGroups * (kOffset != 0);
  static constexpr int kPreparedBytes = kValuesAt + kInputs * Dot::kWidth;

  static BATON_INLINE void store(const int32_t* q, uint8_t* to) {
    for (int group = 0; group < kGroups; ++group) {
      const int32_t* own = q + group * L.group;
      if constexpr (L.minima) {
        int32_t sum = 0;
        for (int k = 0; k < L.group; ++k) sum += own[k];
        if constexpr (kScaled) {
          write_as<int16_t>(to + 4 + 2 * group, sum);
        } else {
          write_as<float>(to + 4, sum);
        }
      }
      if constexpr (kOffset != 0)
        write_as(to + kStartsAt + 4 * group, Dot::template start<L.group>(own, kOffset));
    }
    Dot::template store<kInputs>(q, to + kValuesAt);
  }

  static BATON_INLINE Ints word_of(const Field& field, const uint8_t* planes, int word, int lane) {
    Ints value = splat_int(0);
    BATON_UNROLL for (int i = 0; i < Field::kMostPieces; ++i) {
      const Piece& piece = field.pieces[word][i];
      if (!piece.mask) continue;
      const Ints plane = load_ints(planes + (piece.plane * kPanel + lane) * 4);
      value = add_ints(value, and_ints(shift_right_by(plane, piece.shift), splat_int(piece.mask)));
    }
    return value;
  }

  // The weights that meet the `step`th four bytes of the block's `part`th 32 activations.
  static BATON_INLINE Ints weights(const uint8_t* block, int part, int step, int lane) {
    const Ints codes =
        word_of(kCodes, block + L.codes_at() + part * L.code_bytes(), step / Dot::kWidth, lane);
    return kTable ? Dot::from_bytes(look_up(kIq4Levels, codes), step) : codes;
  }

  // What multiplies a block's levels and sums, for C columns.
  template <int C>
  struct Factors {
    Floats scale[C], minimum[C];
    Ints group_scale[kScaled ? kGroups : 1][C];
    Ints minimum_pairs[kScaled && L.minima ? kGroups / 2 : 1][C];  // as words

    BATON_INLINE void read(const uint8_t* block, int c) {
      const int lane = c % kPanelRegisters * kLanes;
      scale[c] = load_halves(block + lane * 2);
      if constexpr (L.minima) minimum[c] = load_halves(block + (kPanel + lane) * 2);
      if constexpr (kScaled) {
        BATON_UNROLL for (int group = 0; group < kGroups; ++group) {
          const Ints scales = word_of(kScales, block + L.scales_at(), group / 4, lane);
          group_scale[group][c] = Dot::factor(scales, group % 4, L.scale_offset);
          if (L.minima && group % 2 == 0) {
            const Ints minima = word_of(kScales, block + L.scales_at(), (kGroups + group) / 4, lane);
            minimum_pairs[group / 2][c] = pick_bytes(minima, 0x80018000 + group % 4 * 0x10001);
          }
        }
      }
    }

    BATON_INLINE Floats by_minima(const uint8_t* sums, int c) const {
      if constexpr (!kScaled) return splat(read_as<float>(sums));
      Ints dot = splat_int(0);
      BATON_UNROLL for (int pair = 0; pair < kGroups / 2; ++pair) {
        dot =
            add_ints(dot, dot2_words(minimum_pairs[pair][c], splat_int(read_as<uint32_t>(sums + 4 * pair))));
      }
      return to_floats(dot);
    }
  };

  // Adds a block to the R by C `sums`. weights(part, step, c) gives its levels, and fetch(part) comes first.
  template <int R, int C, class Weights, class Fetch>
  static BATON_INLINE void add(Floats (*sums)[C], const Factors<C>& factors, const uint8_t* const* x,
                               Weights weights, Fetch fetch) {
    constexpr auto each = [](auto body) BATON_LAMBDA { Tile<R, C / kPanelRegisters>::each(body); };
    constexpr int kSpanSteps = kSteps * kSpan / kBlock;
    Ints dot[R][C];
    each([&](int r, int c) BATON_LAMBDA { dot[r][c] = splat_int(0); });
    _Pragma("GCC unroll 1") for (ptrdiff_t part = 0; part < kParts; ++part) {
      fetch(part);
      BATON_UNROLL for (int span = 0; span < kBlock / kSpan; ++span) {
        const ptrdiff_t group = part * (kBlock / L.group) + span * kSpan / L.group;
        Ints sum[R][C];
        each([&](int r, int c) BATON_LAMBDA {
          sum[r][c] = splat_int(kOffset ? read_as<uint32_t>(x[r] + kStartsAt + 4 * group) : 0);
        });
        BATON_UNROLL for (int step = span * kSpanSteps; step < (span + 1) * kSpanSteps; ++step) {
          Ints column[C];
          BATON_UNROLL for (int c = 0; c < C; ++c) column[c] = weights(part, step, c);
          each([&](int r, int c) BATON_LAMBDA {
            const uint32_t four = read_as<uint32_t>(x[r] + kValuesAt + (part * kSteps + step) * 4);
            sum[r][c] = Dot::accumulate(sum[r][c], column[c], splat_int(four));
            pin(sum[r][c]);
          });
        }
        each([&](int r, int c) BATON_LAMBDA {
          dot[r][c] =
              add_ints(dot[r][c], kScaled ? Dot::times(sum[r][c], factors.group_scale[kScaled ? group : 0][c])
                                          : Dot::total(sum[r][c]));
        });
      }
    }
    each([&](int r, int c) BATON_LAMBDA {
      Floats value = mul(to_floats(dot[r][c]), factors.scale[c]);
      if constexpr (L.minima) value = mul_add(factors.by_minima(x[r] + 4, c), factors.minimum[c], value);
      sums[r][c] = mul_add(value, splat(read_as<float>(x[r])), sums[r][c]);
    });
  }

  // Straight from the packed block, as the other formats' tiles work.
  template <int R, int P, class Fetch>
  static BATON_INLINE void add_block(Tile<R, P>& tile, const uint8_t* const* w, const uint8_t* const* x,
                                     Fetch fetch) {
    constexpr int C = Tile<R, P>::kColumns;
    Factors<C> factors;
    BATON_UNROLL for (int c = 0; c < C; ++c) factors.read(w[c / kPanelRegisters], c);
    add<R, C>(
        tile.sum, factors, x,
        [&](ptrdiff_t part, int step, int c) BATON_LAMBDA {
          return weights(w[c / kPanelRegisters], part, step, c % kPanelRegisters * kLanes);
        },
        [&](ptrdiff_t part) BATON_LAMBDA { fetch(part, Constant<kParts>()); });
  }

  static constexpr int kStreamedRows = 2;
  static constexpr bool kUnpacks = true;

  // Weights with their bits put together.
  struct Slab {
    static constexpr int P = panels(kRows), C = P * kPanelRegisters, kBlocks = kSuperBlock / kInputs;
    struct Block {
      Factors<C> factors;
      Ints levels[kParts][kSteps][C];
    } blocks[kBlocks];

    template <int R, class Fetch>
    BATON_INLINE void add_to(Floats (*sums)[C], int count, const uint8_t** x, Fetch fetch) const {
      for (const Block* block = blocks; block < blocks + count; ++block) {
        add<R, C>(
            sums, block->factors, x,
            [&](ptrdiff_t part, int step, int c) BATON_LAMBDA { return block->levels[part][step][c]; },
            [&](ptrdiff_t) BATON_LAMBDA { fetch(); });
        BATON_UNROLL for (int r = 0; r < R; ++r) x[r] += kPreparedBytes;
      }
    }
  };

  static BATON_INLINE void unpack(BlockReader<F>& reader, Slab& slab, int b, int p) {
    const uint8_t* __restrict block = reader.next();
    typename Slab::Block& to = slab.blocks[b];
    _Pragma("GCC unroll 1") for (int c = p * kPanelRegisters; c < (p + 1) * kPanelRegisters; ++c) {
      to.factors.read(block, c);
      _Pragma("GCC unroll 1") for (int part = 0; part < kParts; ++part) {
        Ints own[kSteps];
        BATON_UNROLL for (int step = 0; step < kSteps; ++step) {
          own[step] = weights(block, part, step, c % kPanelRegisters * kLanes);
        }
        BATON_UNROLL for (int step = 0; step < kSteps; ++step) to.levels[part][step][c] = own[step];
      }
    }
  }
};

}  // namespace
}  // namespace baton
