// IEEE half precision in portable code: the reference for the hardware conversions.
#pragma once

#include "matrix.h"

namespace baton {

constexpr float kHalfMax = 65504.0f;

template <class To, class From>
BATON_INLINE To cast_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
BATON_INLINE T read_as(const void* at) {
  T value;
  __builtin_memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
BATON_INLINE void write_as(void* at, T value) {
  __builtin_memcpy(at, &value, sizeof value);
}

BATON_INLINE float from_half(uint16_t half) {
  const uint32_t sign = uint32_t(half & 0x8000) << 16, rest = half & 0x7fff;
  if (rest < 0x0400) return cast_bits<float>(sign | cast_bits<uint32_t>(float(rest) * 0x1p-24f));
  const uint32_t rebias = rest >= 0x7c00 ? 224 : 112;  // infinities and NaNs keep a full exponent
  return cast_bits<float>(sign | ((rest << 13) + (rebias << 23)));
}

BATON_INLINE float from_bf16(uint16_t bits) { return cast_bits<float>(uint32_t(bits) << 16); }

// An E4M3 code's value over 256, which is the half with the same sign, exponent and fraction.
BATON_INLINE float from_e4m3(uint8_t code) { return from_half((code & 0x80) << 8 | (code & 0x7f) << 7); }

// Rounds to nearest, ties to even. |value| must be at most kHalfMax.
BATON_INLINE uint16_t to_half(float value) {
  const uint32_t bits = cast_bits<uint32_t>(value), sign = (bits >> 16) & 0x8000, rest = bits & 0x7fffffff;
  if (rest < (113u << 23)) {
    // Subnormal: floats next to 0.5 are 2^-24 apart, so the addition does the rounding.
    return uint16_t(sign | (cast_bits<uint32_t>(cast_bits<float>(rest) + 0.5f) - cast_bits<uint32_t>(0.5f)));
  }
  return uint16_t(sign | ((rest - (112u << 23) + 0xfff + ((rest >> 13) & 1)) >> 13));
}

}  // namespace baton
