// Walks a matrix's blocks in the order in which they lie, and gives each in the form that its tile takes.
#pragma once

#include "bf16.h"
#include "kernels/vector.h"

namespace baton {
namespace {

template <Format F>
struct BlockReader {
  static constexpr int kUsualBytes = block_bytes(F), kLead = 0;
  struct Room {};
  const uint8_t* at;

  BATON_INLINE void start_panel(int /* blocks */) {}
  BATON_INLINE const uint8_t* next() { return (at += block_bytes(F)) - block_bytes(F); }
  BATON_INLINE const uint8_t* next(Room&) { return next(); }
};

struct HighBytes {
  alignas(16) uint8_t of[kBases][16] = {};

  constexpr HighBytes() {
    for (int i = 0; i < kBases * 16; ++i) of[i / 16][i % 16] = high_byte(i / 16, i % 16);
  }
};
constexpr HighBytes kHighBytes;

template <>
struct BlockReader<Format::bf16> {
  // A block is read all at once, before its tile begins, so it is asked for `kLead` bytes earlier.
  static constexpr int kUsualBytes = kCodedBytes, kLead = kCodedBytes / 2;
  struct Room {
    alignas(kLine) uint8_t bytes[kPlainBytes];
  };
  const uint8_t* at;
  const uint8_t* bases = nullptr;

  BATON_INLINE void start_panel(int blocks) { bases = at, at += bases_bytes(blocks); }

  // Calls put(offset, pairs) with each vector of the next block, as a plain one has it.
  template <class Put>
  BATON_INLINE void expand(Put put) {
    constexpr int kVector = 4 * kLanes;
    const int base = *bases++;
    const uint8_t* __restrict block = at;
    at += bf16_block_bytes(base);
    if (base == kNoBase) {
      for (int i = 0; i < kPlainBytes; i += kVector) put(i, load_ints(block + i));
      return;
    }
#ifdef BATON_INTERLEAVES
    BATON_UNROLL for (int run = 0; run < kCodedBytes / (3 * kLine); ++run, block += 3 * kLine) {
      BATON_UNROLL for (int i = 0; i < kLine; i += kVector) {
        const Ints nibbles = load_ints(block + i);
        BATON_UNROLL for (int half = 0; half < 2; ++half) {
          const Ints codes = and_ints(half ? shift_right<4>(nibbles) : nibbles, splat_int(0x0f0f0f0f));
          const Ints high = look_up(kHighBytes.of[base], codes),
                     low = load_ints(block + (1 + half) * kLine + i);
          put((4 * run + 2 * half) * kLine + i, interleave_low(low, high));
          put((4 * run + 2 * half + 1) * kLine + i, interleave_high(low, high));
        }
      }
    }
#else
    for (int i = 0; i < kBf16Weights; i += 2)
      put(2 * i, coded_weight(block, base, i) | Ints(coded_weight(block, base, i + 1)) << 16);
#endif
  }

  BATON_INLINE const uint8_t* next(Room& room) {
    if (*bases == kNoBase) return ++bases, (at += kPlainBytes) - kPlainBytes;
    expand([&](int offset, Ints pairs) BATON_LAMBDA { store_ints(room.bytes + offset, pairs); });
    return room.bytes;
  }
};

}  // namespace
}  // namespace baton
