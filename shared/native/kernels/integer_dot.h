// Dot products of small integer weights and activations that are rounded to ±127.
//
// Each is an exact integer, so each instruction set may reach it its own way. Weights are stored unsigned;
// the sums start from -offset * sum(x), which takes the offset back out.
#pragma once

#include "kernels/vector.h"

namespace baton {
namespace {

// The offset of weights that fill a byte, as they are multiplied.
#ifdef BATON_SIGNED_DOT4
constexpr int kByteOffset = 0;
#else
constexpr int kByteOffset = 128;
#endif

// Returns their scale.
template <int N>
BATON_INLINE float round_activations(const float* x, int32_t* to) {
  Floats top = splat(0);
  for (int k = 0; k < N; k += kLanes) top = larger(magnitude(load(x + k)), top);
  const float largest = largest_lane(top);
  const Floats gain = splat(largest > 0x1p-100f ? 127 / largest : 0);
  for (int k = 0; k < N; k += kLanes) {
    const Floats rounded = add(clamp(mul(load(x + k), gain), -127, 127), splat(kRounder));
    store_ints(to + k, add_ints(bits_of(rounded), splat_int(-cast_bits<uint32_t>(kRounder))));
  }
  return largest / 127;
}

BATON_INLINE Ints byte_of(Ints x, int i) { return pick_bytes(x, 0x80808000 + i); }

// With no four-way dot product, the products of weights that fill a byte overflow 16 bits, so both sides are
// widened to words. Those of narrower weights are summed in words.
template <bool kFullBytes>
struct IntegerDot {
#ifdef BATON_DOT4
  static constexpr bool kWords = false, kWordSums = false;
#else
  static constexpr bool kWords = kFullBytes, kWordSums = !kWords;
#endif
  static constexpr int kWidth = kWords ? 2 : 1;  // the bytes of an activation

  template <int N>
  static BATON_INLINE uint32_t start(const int32_t* q, int offset) {
    int32_t sums[4] = {};
    for (int k = 0; k < N; k += 4) {
      for (int i = 0; i < 4; ++i) sums[i] += q[k + i];
    }
    const uint32_t low = -offset * (sums[0] + sums[1]), high = -offset * (sums[2] + sums[3]);
    return kWordSums ? (low & 0xffff) | high << 16 : low + high;
  }

  template <int N>
  static BATON_INLINE void store(const int32_t* q, uint8_t* to) {
    if constexpr (kWords) {
      int16_t words[N];  // each four as 0 2 1 3, to meet the weights' low bytes and then their high ones
      for (int k = 0; k < N; k += 4) {
        words[k] = q[k], words[k + 1] = q[k + 2], words[k + 2] = q[k + 1], words[k + 3] = q[k + 3];
      }
      __builtin_memcpy(to, words, sizeof words);
    } else {
      for (int k = 0; k < N; ++k) to[k] = uint8_t(q[k]);
    }
  }

  // From weights that are their values + 128, those that meet the `step`th four bytes of activations.
  static BATON_INLINE Ints from_bytes(Ints stored, [[maybe_unused]] int step) {
#if defined(BATON_SIGNED_DOT4)
    return flip_signs(stored);
#elif defined(BATON_DOT4)
    return stored;
#else
    return step % 2 == 0 ? and_ints(stored, splat_int(0x00ff00ff)) : high_bytes(stored);
#endif
  }

  static BATON_INLINE Ints accumulate(Ints sum, Ints w, Ints x) {
#ifdef BATON_DOT4
    return dot4(sum, w, x);
#else
    // Words may wrap on the way. The caller ends a sum while its true value still fits.
    return kWords ? add_ints(sum, dot2_words(w, x)) : add_words(sum, dot2_bytes(w, x));
#endif
  }

  // Byte i of each lane less the offset, for `times`.
  static BATON_INLINE Ints factor(Ints bytes, int i, int offset) {
#ifndef BATON_DOT4
    if constexpr (kWordSums)
      return add_words(pick_bytes(bytes, 0x80008000 + i * 0x10001), splat_int(uint16_t(-offset) * 0x10001u));
#endif
    return add_ints(byte_of(bytes, i), splat_int(-offset));
  }

  static BATON_INLINE Ints times(Ints sum, Ints factor) {
#ifndef BATON_DOT4
    if constexpr (kWordSums) return dot2_words(sum, factor);
#endif
    return mul_ints(sum, factor);
  }

  static BATON_INLINE Ints total(Ints sum) { return kWordSums ? times(sum, splat_int(0x00010001)) : sum; }
};

}  // namespace
}  // namespace baton
