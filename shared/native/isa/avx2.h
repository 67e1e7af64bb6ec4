// Eight lanes: AVX2, FMA and F16C, and AVX-VNNI where BATON_DOT4 is set. scalar.h defines the operations.
#pragma once

#include <immintrin.h>

#include "half.h"

namespace baton {
namespace {

using Floats = __m256;
using Ints = __m256i;

constexpr int kLanes = 8;

constexpr int kFloatRows = 6;
#ifdef BATON_DOT4
constexpr int kIntRows = 4;
#else
constexpr int kIntRows = 6;  // more rows share the unpacking of the weights
#endif
constexpr int float_panels(int rows) { return rows == 1 ? 4 : rows == 2 ? 2 : 1; }
constexpr int int_panels(int rows) { return rows == 1 ? 2 : 1; }

BATON_INLINE Floats splat(float x) { return _mm256_set1_ps(x); }
BATON_INLINE Floats load(const float* at) { return _mm256_loadu_ps(at); }
BATON_INLINE void store(float* at, Floats x) { _mm256_storeu_ps(at, x); }
BATON_INLINE Floats load_halves(const void* at) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(at)));
}
BATON_INLINE Floats load_e4m3(const uint8_t* panel, int lane) {
  const __m256i words = _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(panel)));
  const __m256i halves = _mm256_and_si256(_mm256_slli_epi16(words, 7), _mm256_set1_epi16(~0x4000));
  return _mm256_cvtph_ps(lane ? _mm256_extracti128_si256(halves, 1) : _mm256_castsi256_si128(halves));
}
BATON_INLINE void store_halves(uint16_t* at, Floats x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
BATON_INLINE Floats add(Floats a, Floats b) { return _mm256_add_ps(a, b); }
BATON_INLINE Floats sub(Floats a, Floats b) { return _mm256_sub_ps(a, b); }
BATON_INLINE Floats mul(Floats a, Floats b) { return _mm256_mul_ps(a, b); }
BATON_INLINE Floats divide(Floats a, Floats b) { return _mm256_div_ps(a, b); }
BATON_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
BATON_INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
BATON_INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
BATON_INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}
BATON_INLINE float largest_lane(Floats x) {
  __m128 y = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  y = _mm_max_ps(y, _mm_movehl_ps(y, y));
  return _mm_cvtss_f32(_mm_max_ss(y, _mm_movehdup_ps(y)));
}

BATON_INLINE Ints splat_int(uint32_t x) { return _mm256_set1_epi32(int(x)); }
BATON_INLINE Ints load_ints(const void* at) { return _mm256_loadu_si256(static_cast<const Ints*>(at)); }
BATON_INLINE void store_ints(void* at, Ints x) { _mm256_storeu_si256(static_cast<Ints*>(at), x); }
BATON_INLINE Ints load_bytes(const uint8_t* at) {
  return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(at)));
}
BATON_INLINE void store_bytes(uint8_t* at, Ints x) {
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(at), _mm_packs_epi16(words, words));
}
BATON_INLINE Ints bits_of(Floats x) { return _mm256_castps_si256(x); }
BATON_INLINE Floats from_bits(Ints x) { return _mm256_castsi256_ps(x); }
BATON_INLINE Floats to_floats(Ints x) { return _mm256_cvtepi32_ps(x); }
BATON_INLINE Ints add_ints(Ints a, Ints b) { return _mm256_add_epi32(a, b); }
BATON_INLINE Ints mul_ints(Ints a, Ints b) { return _mm256_mullo_epi32(a, b); }
BATON_INLINE Ints and_ints(Ints a, Ints b) { return _mm256_and_si256(a, b); }
template <int kBits>
BATON_INLINE Ints shift_left(Ints x) {
  return _mm256_slli_epi32(x, kBits);
}
template <int kBits>
BATON_INLINE Ints shift_right(Ints x) {
  return _mm256_srli_epi32(x, kBits);
}
BATON_INLINE Ints shift_right_by(Ints x, int bits) { return _mm256_srli_epi32(x, bits); }
BATON_INLINE Ints pick_bytes(Ints x, uint32_t which) {
  constexpr int64_t kLow = 0x0404040400000000, kHigh = 0x0c0c0c0c08080808;  // where each lane begins
  return _mm256_shuffle_epi8(x, add_ints(_mm256_set_epi64x(kHigh, kLow, kHigh, kLow), splat_int(which)));
}
BATON_INLINE Ints look_up(const uint8_t* table, Ints x) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
  return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), x);
}

// In each 16 bytes, the first or last eight of `a` and of `b`, by turns.
#define BATON_INTERLEAVES
BATON_INLINE Ints interleave_low(Ints a, Ints b) { return _mm256_unpacklo_epi8(a, b); }
BATON_INLINE Ints interleave_high(Ints a, Ints b) { return _mm256_unpackhi_epi8(a, b); }

BATON_INLINE Ints dot2_words(Ints a, Ints b) { return _mm256_madd_epi16(a, b); }
#ifdef BATON_DOT4
BATON_INLINE Ints dot4(Ints sum, Ints weights, Ints x) { return _mm256_dpbusd_avx_epi32(sum, weights, x); }
BATON_INLINE Ints add_dot2_words(Ints sum, Ints a, Ints b) { return _mm256_dpwssd_avx_epi32(sum, a, b); }
#else
BATON_INLINE Ints add_dot2_words(Ints sum, Ints a, Ints b) { return add_ints(sum, dot2_words(a, b)); }
// With no four-way dot product, each lane is worked as two 16-bit words.
BATON_INLINE Ints add_words(Ints a, Ints b) { return _mm256_add_epi16(a, b); }
// Each four lanes as 0 2 1 3.
BATON_INLINE void store_crossed_words(uint8_t* at, Ints x) {
  x = _mm256_shuffle_epi32(x, 0b11'01'10'00);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at),
                   _mm_packs_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)));
}
BATON_INLINE Ints high_bytes(Ints x) { return _mm256_srli_epi16(x, 8); }
BATON_INLINE Ints dot2_bytes(Ints weights, Ints x) { return _mm256_maddubs_epi16(weights, x); }
#endif

BATON_INLINE void pin(Ints& x) { asm("" : "+x"(x)); }

}  // namespace
}  // namespace baton
