// Stands in for <immintrin.h>: AVX2 is the CPU's own, and AVX-512 and VNNI come from SIMDe.
#ifndef BATON_EMULATING
#define BATON_EMULATING

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// What some releases of SIMDe lack, from two halves.
static inline simde__m512i joined(__m256i low, __m256i high) {
  return simde_mm512_inserti64x4(simde_mm512_castsi256_si512(low), high, 1);
}
static inline simde__m512 joined(__m256 low, __m256 high) {
  return simde_mm512_castsi512_ps(joined(_mm256_castps_si256(low), _mm256_castps_si256(high)));
}
template <int kHalf>
static inline __m256i half_of(simde__m512i x) {
  return simde_mm512_extracti64x4_epi64(x, kHalf);
}
template <int kHalf>
static inline __m256 half_of(simde__m512 x) {
  return _mm256_castsi256_ps(half_of<kHalf>(simde_mm512_castps_si512(x)));
}
static inline float largest_of(simde__m512 x) {
  float lanes[16];
  simde_mm512_storeu_ps(lanes, x);
  for (float lane : lanes) lanes[0] = lane > lanes[0] ? lane : lanes[0];
  return lanes[0];
}

#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepu8_epi32
#undef _mm512_reduce_max_ps
#undef _mm256_dpbusd_avx_epi32
#undef _mm256_dpwssd_avx_epi32
#undef _mm512_dpwssd_epi32
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16  // the alias in 0.7.4 has the wrong arguments
#define _mm512_cvtph_ps(x) \
  joined(_mm256_cvtph_ps(_mm256_castsi256_si128(x)), _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1)))
#define _mm512_cvtps_ph(x, mode) \
  _mm256_set_m128i(_mm256_cvtps_ph(half_of<1>(x), mode), _mm256_cvtps_ph(half_of<0>(x), mode))
#define _mm512_cvtepi32_ps(x) joined(_mm256_cvtepi32_ps(half_of<0>(x)), _mm256_cvtepi32_ps(half_of<1>(x)))
#define _mm512_cvtepu8_epi32(x) joined(_mm256_cvtepu8_epi32(x), _mm256_cvtepu8_epi32(_mm_srli_si128(x, 8)))
#define _mm512_reduce_max_ps largest_of
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32(sum, a, b) _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
#define _mm512_dpwssd_epi32(sum, a, b) simde_mm512_add_epi32(sum, simde_mm512_madd_epi16(a, b))

#else
#include_next <immintrin.h>
#endif
