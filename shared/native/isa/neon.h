// Four lanes: AArch64 NEON, with its dot product where it is compiled in. scalar.h defines the operations.
#pragma once

#include <arm_neon.h>

#include "half.h"

namespace baton {
namespace {

using Floats = float32x4_t;
using Ints = uint32x4_t;

constexpr int kLanes = 4;

constexpr int kFloatRows = 5, kIntRows = 3;
constexpr int float_panels(int rows) { return rows == 1 ? 4 : rows == 2 ? 2 : 1; }
constexpr int int_panels(int rows) { return rows == 1 ? 2 : 1; }

BATON_INLINE Floats splat(float x) { return vdupq_n_f32(x); }
BATON_INLINE Floats load(const float* at) { return vld1q_f32(at); }
BATON_INLINE void store(float* at, Floats x) { vst1q_f32(at, x); }
BATON_INLINE Floats load_halves(const void* at) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(static_cast<const uint16_t*>(at))));
}
BATON_INLINE Floats load_e4m3(const uint8_t* panel, int lane) {
  const int16x4_t words = vget_low_s16(vshll_n_s8(vcreate_s8(read_as<uint32_t>(panel + lane)), 7));
  return vcvt_f32_f16(vreinterpret_f16_s16(vand_s16(words, vdup_n_s16(~0x4000))));
}
BATON_INLINE void store_halves(uint16_t* at, Floats x) {
  vst1_u16(at, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}
BATON_INLINE Floats add(Floats a, Floats b) { return vaddq_f32(a, b); }
BATON_INLINE Floats sub(Floats a, Floats b) { return vsubq_f32(a, b); }
BATON_INLINE Floats mul(Floats a, Floats b) { return vmulq_f32(a, b); }
BATON_INLINE Floats divide(Floats a, Floats b) { return vdivq_f32(a, b); }
BATON_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
BATON_INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return vbslq_f32(vcltq_f32(a, b), yes, no);
}
// NEON's own maximum and minimum treat NaN and the two zeros differently from the definition.
BATON_INLINE Floats larger(Floats a, Floats b) { return if_less(b, a, a, b); }
BATON_INLINE Floats smaller(Floats a, Floats b) { return if_less(a, b, a, b); }
BATON_INLINE float largest_lane(Floats x) { return vmaxvq_f32(x); }

BATON_INLINE Ints splat_int(uint32_t x) { return vdupq_n_u32(x); }
BATON_INLINE Ints load_ints(const void* at) {
  return vreinterpretq_u32_u8(vld1q_u8(static_cast<const uint8_t*>(at)));
}
BATON_INLINE void store_ints(void* at, Ints x) {
  vst1q_u8(static_cast<uint8_t*>(at), vreinterpretq_u8_u32(x));
}
BATON_INLINE Ints load_bytes(const uint8_t* at) {
  return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(read_as<uint32_t>(at)))));
}
BATON_INLINE void store_bytes(uint8_t* at, Ints x) {
  const uint16x4_t words = vmovn_u32(x);
  write_as(at, vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(words, words))), 0));
}
BATON_INLINE Ints bits_of(Floats x) { return vreinterpretq_u32_f32(x); }
BATON_INLINE Floats from_bits(Ints x) { return vreinterpretq_f32_u32(x); }
BATON_INLINE Floats to_floats(Ints x) { return vcvtq_f32_s32(vreinterpretq_s32_u32(x)); }
BATON_INLINE Ints add_ints(Ints a, Ints b) { return vaddq_u32(a, b); }
BATON_INLINE Ints mul_ints(Ints a, Ints b) { return vmulq_u32(a, b); }
BATON_INLINE Ints and_ints(Ints a, Ints b) { return vandq_u32(a, b); }
template <int kBits>
BATON_INLINE Ints shift_left(Ints x) {
  return vshlq_n_u32(x, kBits);
}
template <int kBits>
BATON_INLINE Ints shift_right(Ints x) {
  return vshrq_n_u32(x, kBits);
}
BATON_INLINE Ints shift_right_by(Ints x, int bits) { return x >> bits; }
BATON_INLINE Ints pick_bytes(Ints x, uint32_t which) {
  const Ints firsts = {0, 0x04040404, 0x08080808, 0x0c0c0c0c};  // where each lane begins
  return vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(x), vreinterpretq_u8_u32(firsts + which)));
}
BATON_INLINE Ints look_up(const uint8_t* table, Ints x) {
  return vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_u32(x)));
}

#define BATON_INTERLEAVES  // as in avx2.h
BATON_INLINE Ints interleave_low(Ints a, Ints b) {
  return vreinterpretq_u32_u8(vzip1q_u8(vreinterpretq_u8_u32(a), vreinterpretq_u8_u32(b)));
}
BATON_INLINE Ints interleave_high(Ints a, Ints b) {
  return vreinterpretq_u32_u8(vzip2q_u8(vreinterpretq_u8_u32(a), vreinterpretq_u8_u32(b)));
}

BATON_INLINE Ints dot2_words(Ints a, Ints b) {
  const int16x8_t x = vreinterpretq_s16_u32(a), y = vreinterpretq_s16_u32(b);
  return vreinterpretq_u32_s32(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}
BATON_INLINE Ints add_dot2_words(Ints sum, Ints a, Ints b) { return add_ints(sum, dot2_words(a, b)); }

#define BATON_DOT4
#define BATON_SIGNED_DOT4  // the weights are signed bytes too
BATON_INLINE Ints flip_signs(Ints x) { return veorq_u32(x, splat_int(0x80808080)); }
BATON_INLINE Ints dot4(Ints sum, Ints weights, Ints x) {
  const int8x16_t a = vreinterpretq_s8_u32(weights), b = vreinterpretq_s8_u32(x);
#ifdef __ARM_FEATURE_DOTPROD
  return vreinterpretq_u32_s32(vdotq_s32(vreinterpretq_s32_u32(sum), a, b));
#else
  // Activations stop at ±127, so a pair of products fits 16 bits.
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
  return vreinterpretq_u32_s32(vpadalq_s16(vreinterpretq_s32_u32(sum), pairs));
#endif
}

BATON_INLINE void pin(Ints& x) { asm("" : "+w"(x)); }

}  // namespace
}  // namespace baton
