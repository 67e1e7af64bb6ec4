// Sixteen lanes: AVX-512 F and BW, and VNNI where BATON_DOT4 is set. scalar.h defines the operations.
#pragma once

#include <immintrin.h>

#include "half.h"

namespace baton {
namespace {

using Floats = __m512;
using Ints = __m512i;

constexpr int kLanes = 16;

constexpr int kFloatRows = 6, kIntRows = 6;
constexpr int float_panels(int rows) { return rows <= 3 ? 4 : 2; }
constexpr int int_panels(int) { return 2; }

BATON_INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
BATON_INLINE Floats load(const float* at) { return _mm512_loadu_ps(at); }
BATON_INLINE void store(float* at, Floats x) { _mm512_storeu_ps(at, x); }
BATON_INLINE Floats load_halves(const void* at) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(at)));
}
BATON_INLINE Floats load_e4m3(const uint8_t* panel, int) {
  const __m256i words = _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(panel)));
  return _mm512_cvtph_ps(_mm256_and_si256(_mm256_slli_epi16(words, 7), _mm256_set1_epi16(~0x4000)));
}
BATON_INLINE void store_halves(uint16_t* at, Floats x) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
BATON_INLINE Floats add(Floats a, Floats b) { return _mm512_add_ps(a, b); }
BATON_INLINE Floats sub(Floats a, Floats b) { return _mm512_sub_ps(a, b); }
BATON_INLINE Floats mul(Floats a, Floats b) { return _mm512_mul_ps(a, b); }
BATON_INLINE Floats divide(Floats a, Floats b) { return _mm512_div_ps(a, b); }
BATON_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
BATON_INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
BATON_INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
BATON_INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}
BATON_INLINE float largest_lane(Floats x) { return _mm512_reduce_max_ps(x); }

BATON_INLINE Ints splat_int(uint32_t x) { return _mm512_set1_epi32(int(x)); }
BATON_INLINE Ints load_ints(const void* at) { return _mm512_loadu_si512(at); }
BATON_INLINE void store_ints(void* at, Ints x) { _mm512_storeu_si512(at, x); }
BATON_INLINE Ints load_bytes(const uint8_t* at) {
  return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
}
BATON_INLINE void store_bytes(uint8_t* at, Ints x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at), _mm512_cvtsepi32_epi8(x));
}
BATON_INLINE Ints bits_of(Floats x) { return _mm512_castps_si512(x); }
BATON_INLINE Floats from_bits(Ints x) { return _mm512_castsi512_ps(x); }
BATON_INLINE Floats to_floats(Ints x) { return _mm512_cvtepi32_ps(x); }
BATON_INLINE Ints add_ints(Ints a, Ints b) { return _mm512_add_epi32(a, b); }
BATON_INLINE Ints mul_ints(Ints a, Ints b) { return _mm512_mullo_epi32(a, b); }
BATON_INLINE Ints and_ints(Ints a, Ints b) { return _mm512_and_si512(a, b); }
template <int kBits>
BATON_INLINE Ints shift_left(Ints x) {
  return _mm512_slli_epi32(x, kBits);
}
template <int kBits>
BATON_INLINE Ints shift_right(Ints x) {
  return _mm512_srli_epi32(x, kBits);
}
BATON_INLINE Ints shift_right_by(Ints x, int bits) { return _mm512_srli_epi32(x, bits); }
BATON_INLINE Ints pick_bytes(Ints x, uint32_t which) {
  constexpr int64_t kLow = 0x0404040400000000, kHigh = 0x0c0c0c0c08080808;  // where each lane begins
  return _mm512_shuffle_epi8(x, add_ints(_mm512_set4_epi64(kHigh, kLow, kHigh, kLow), splat_int(which)));
}
BATON_INLINE Ints look_up(const uint8_t* table, Ints x) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
  return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(entries), x);
}

#define BATON_INTERLEAVES  // as in avx2.h
BATON_INLINE Ints interleave_low(Ints a, Ints b) { return _mm512_unpacklo_epi8(a, b); }
BATON_INLINE Ints interleave_high(Ints a, Ints b) { return _mm512_unpackhi_epi8(a, b); }

BATON_INLINE Ints dot2_words(Ints a, Ints b) { return _mm512_madd_epi16(a, b); }
#ifdef BATON_DOT4
BATON_INLINE Ints dot4(Ints sum, Ints weights, Ints x) { return _mm512_dpbusd_epi32(sum, weights, x); }
BATON_INLINE Ints add_dot2_words(Ints sum, Ints a, Ints b) { return _mm512_dpwssd_epi32(sum, a, b); }
#else
BATON_INLINE Ints add_dot2_words(Ints sum, Ints a, Ints b) { return add_ints(sum, dot2_words(a, b)); }
BATON_INLINE Ints add_words(Ints a, Ints b) { return _mm512_add_epi16(a, b); }
BATON_INLINE void store_crossed_words(uint8_t* at, Ints x) {
  x = _mm512_shuffle_epi8(x, _mm512_set4_epi32(0x0f0e0d0c, 0x07060504, 0x0b0a0908, 0x03020100));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), _mm512_cvtsepi32_epi16(x));
}
BATON_INLINE Ints high_bytes(Ints x) { return _mm512_srli_epi16(x, 8); }
BATON_INLINE Ints dot2_bytes(Ints weights, Ints x) { return _mm512_maddubs_epi16(weights, x); }
#endif

BATON_INLINE void pin([[maybe_unused]] Ints& x) {
#ifdef __AVX512F__  // absent where the tests emulate this set
  asm("" : "+v"(x));
#endif
}

}  // namespace
}  // namespace baton
