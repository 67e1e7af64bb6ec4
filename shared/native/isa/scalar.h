// One lane, in portable C++. This file is the definition of each operation that the other sets provide.
#pragma once

#include "half.h"

#define BATON_UNROLL  // a tile of single lanes does not fit the registers anyway

namespace baton {
namespace {

using Floats = float;
using Ints = uint32_t;

constexpr int kLanes = 1;

// Tile shapes: the most rows, and the panels that go with a number of rows. They change speed only.
constexpr int kFloatRows = 2, kIntRows = 2;
constexpr int float_panels(int) { return 1; }
constexpr int int_panels(int) { return 1; }

BATON_INLINE Floats splat(float x) { return x; }
BATON_INLINE Floats load(const float* at) { return read_as<float>(at); }
BATON_INLINE void store(float* at, Floats x) { *at = x; }
BATON_INLINE Floats load_halves(const void* at) { return from_half(read_as<uint16_t>(at)); }
// From `lane` on, of a panel's 16 codes.
BATON_INLINE Floats load_e4m3(const uint8_t* panel, int lane) { return from_e4m3(panel[lane]); }
BATON_INLINE void store_halves(uint16_t* at, Floats x) { *at = to_half(x); }
BATON_INLINE Floats add(Floats a, Floats b) { return a + b; }
BATON_INLINE Floats sub(Floats a, Floats b) { return a - b; }
BATON_INLINE Floats mul(Floats a, Floats b) { return a * b; }
BATON_INLINE Floats divide(Floats a, Floats b) { return a / b; }
BATON_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return __builtin_fmaf(a, b, c); }
// Both give b when a is NaN.
BATON_INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }
BATON_INLINE Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
BATON_INLINE Floats if_less(Floats a, Floats b, Floats yes, Floats no) { return a < b ? yes : no; }
BATON_INLINE float largest_lane(Floats x) { return x; }

BATON_INLINE Ints splat_int(uint32_t x) { return x; }
BATON_INLINE Ints load_ints(const void* at) { return read_as<uint32_t>(at); }
BATON_INLINE void store_ints(void* at, Ints x) { __builtin_memcpy(at, &x, sizeof x); }
BATON_INLINE Ints load_bytes(const uint8_t* at) { return *at; }
// Of a value that fits a signed byte.
BATON_INLINE void store_bytes(uint8_t* at, Ints x) { *at = uint8_t(x); }
BATON_INLINE Ints bits_of(Floats x) { return cast_bits<Ints>(x); }
BATON_INLINE Floats from_bits(Ints x) { return cast_bits<Floats>(x); }
BATON_INLINE Floats to_floats(Ints x) { return float(int32_t(x)); }
BATON_INLINE Ints add_ints(Ints a, Ints b) { return a + b; }
BATON_INLINE Ints mul_ints(Ints a, Ints b) { return a * b; }
BATON_INLINE Ints and_ints(Ints a, Ints b) { return a & b; }
template <int kBits>
BATON_INLINE Ints shift_left(Ints x) {
  return x << kBits;
}
template <int kBits>
BATON_INLINE Ints shift_right(Ints x) {
  return x >> kBits;
}
BATON_INLINE Ints shift_right_by(Ints x, int bits) { return x >> bits; }

// Each byte of `which` names a byte of x, from 0 to 3, or is 0x80 for a zero.
BATON_INLINE Ints pick_bytes(Ints x, uint32_t which) {
  Ints result = 0;
  for (int bit = 0; bit < 32; bit += 8) {
    if (const uint8_t i = uint8_t(which >> bit); i < 4) result |= (x >> 8 * i & 0xff) << bit;
  }
  return result;
}

// Replaces each byte, which is below 16, with its entry in the table.
BATON_INLINE Ints look_up(const uint8_t* table, Ints x) {
  Ints result = 0;
  for (int bit = 0; bit < 32; bit += 8) result |= Ints(table[(x >> bit) & 15]) << bit;
  return result;
}

// The dot product of two pairs of signed 16-bit words.
BATON_INLINE Ints dot2_words(Ints a, Ints b) {
  return Ints(int16_t(a) * int16_t(b)) + Ints(int16_t(a >> 16) * int16_t(b >> 16));
}
BATON_INLINE Ints add_dot2_words(Ints sum, Ints a, Ints b) { return add_ints(sum, dot2_words(a, b)); }

// Adds the dot product of a lane's four unsigned weight bytes and four signed activation bytes.
#define BATON_DOT4
BATON_INLINE Ints dot4(Ints sum, Ints weights, Ints x) {
  for (int bit = 0; bit < 32; bit += 8) sum += Ints(int(uint8_t(weights >> bit)) * int(int8_t(x >> bit)));
  return sum;
}

// Keeps a running sum in its register, where a compiler would reorder the additions and spill.
BATON_INLINE void pin(Ints&) {}

}  // namespace
}  // namespace baton
