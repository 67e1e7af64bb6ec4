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

template <int N>
BATON_INLINE float largest_activation(const float* x) {
  Floats top = splat(0);
  for (int k = 0; k < N; k += kLanes) top = larger(magnitude(load(x + k)), top);
  return largest_lane(top);
}

template <int N>
BATON_INLINE void round_activations(const float* x, float gain, int32_t* to) {
  for (int k = 0; k < N; k += kLanes) {
    const Floats rounded = add(clamp(mul(load(x + k), splat(gain)), -127, 127), splat(kRounder));
    store_ints(to + k, add_ints(bits_of(rounded), splat_int(-cast_bits<uint32_t>(kRounder))));
  }
}

// Each block is its scale, and then what `Blocks::store` makes of its rounded activations. The scales of
// several are found first, or each block would wait for its own.
template <class Blocks>
BATON_INLINE void prepare_integers(const float* x, int blocks, uint8_t* to) {
  constexpr int N = Blocks::kInputs, kAtOnce = 16;
  for (; blocks > 0; blocks -= kAtOnce) {
    const int count = lesser(kAtOnce, blocks);
    float scales[kAtOnce] = {}, gains[kAtOnce];
    _Pragma("GCC unroll 1") for (int b = 0; b < count; ++b) scales[b] = largest_activation<N>(x + b * N);
    for (int b = 0; b < kAtOnce; b += kLanes) {
      const Floats largest = load(scales + b);
      store(gains + b, if_less(splat(0x1p-100f), largest, divide(splat(127), largest), splat(0)));
      store(scales + b, divide(largest, splat(127)));
    }
    _Pragma("GCC unroll 1") for (int b = 0; b < count; ++b, x += N, to += Blocks::kPreparedBytes) {
      int32_t q[N];
      round_activations<N>(x, gains[b], q);
      write_as(to, scales[b]);
      Blocks::store(q, to);
    }
  }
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
    Ints sum = load_ints(q);
    BATON_UNROLL for (int k = kLanes; k < N; k += kLanes) sum = add_ints(sum, load_ints(q + k));
    uint32_t lanes[kLanes], sums[2] = {};  // of the first and of the last two in each four
    store_ints(lanes, sum);
    BATON_UNROLL for (int i = 0; i < kLanes; ++i) sums[i % 4 / 2] += lanes[i];
    const uint32_t low = -offset * sums[0], high = -offset * sums[1];
    return kWordSums ? (low & 0xffff) | high << 16 : low + high;
  }

  // Words are crossed, to meet the weights' low bytes and then their high ones.
  template <int N>
  static BATON_INLINE void store(const int32_t* q, uint8_t* to) {
    BATON_UNROLL for (int k = 0; k < N; k += kLanes) {
#ifndef BATON_DOT4
      if constexpr (kWords) {
        store_crossed_words(to + 2 * k, load_ints(q + k));
        continue;
      }
#endif
      store_bytes(to + k, load_ints(q + k));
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
