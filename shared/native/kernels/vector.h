// The instruction set that this file is being compiled for, and the arithmetic built directly on it.
#pragma once

#include BATON_ISA_HEADER
#include "kernel_set.h"

#ifndef BATON_UNROLL
#define BATON_UNROLL _Pragma("GCC unroll 64")
#endif
#define BATON_LAMBDA BATON_ALWAYS

namespace baton {
namespace {

constexpr int kPanelRegisters = kPanel / kLanes;

BATON_INLINE constexpr int lesser(int a, int b) { return a < b ? a : b; }
BATON_INLINE constexpr int greater(int a, int b) { return a > b ? a : b; }

// For a prefetch, which may reach past the end of its array.
BATON_INLINE const void* address(uintptr_t at) { return reinterpret_cast<const void*>(at); }

// Sixteen running sums on any instruction set: element i goes to sum i % 16, and one fixed tree ends it.
struct Sum16 {
  Floats part[kPanelRegisters];

  BATON_INLINE Sum16() {
    for (Floats& sum : part) sum = splat(0);
  }
  BATON_INLINE float total() const {
    float lane[16];
    for (int i = 0; i < kPanelRegisters; ++i) store(lane + i * kLanes, part[i]);
    BATON_UNROLL for (int half = 8; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) lane[i] += lane[i + half];
    }
    return lane[0];
  }
};

BATON_INLINE Floats magnitude(Floats x) { return from_bits(and_ints(bits_of(x), splat_int(0x7fffffff))); }
BATON_INLINE Floats clamp(Floats x, float low, float high) {
  return smaller(larger(x, splat(low)), splat(high));
}

// Floats next to this one are 1 apart, so adding it rounds to an integer (ties to even) in the low bits.
constexpr float kRounder = 0x1.8p23f;
BATON_INLINE Floats nearest(Floats x) { return sub(add(x, splat(kRounder)), splat(kRounder)); }

// e^x for x up to 80, within 3 ulp. Below -80 it is 0, which keeps subnormals out of later products.
BATON_INLINE Floats exponential(Floats x) {
  const Floats shifted = mul_add(x, splat(0x1.715476p0f), splat(kRounder));
  const Floats n = sub(shifted, splat(kRounder));
  const Floats r = mul_add(n, splat(-0x1.7f7d1cp-20f), mul_add(n, splat(-0x1.62e4p-1f), x));  // x - n ln 2
  Floats y = mul_add(r, splat(1.0f / 720), splat(1.0f / 120));
  y = mul_add(y, r, splat(1.0f / 24));
  y = mul_add(y, r, splat(1.0f / 6));
  y = mul_add(y, r, splat(0.5f));
  y = mul_add(y, r, splat(1));
  y = mul_add(y, r, splat(1));
  const Floats scaled = from_bits(add_ints(bits_of(y), shift_left<23>(bits_of(shifted))));
  return if_less(splat(-80), x, scaled, splat(0));
}

// Half of 2^(exponent - 127) for a block of E2M1 codes, since their levels are doubled. No exponent is 0.
BATON_INLINE Floats fp4_scales(const uint8_t* block, int lane) {
  return from_bits(shift_left<23>(add_ints(load_bytes(block + lane), splat_int(-1u))));
}

// R rows by P panels of running sums. Each lane is one output's chain.
template <int R, int P>
struct Tile {
  static constexpr int kColumns = P * kPanelRegisters;
  Floats sum[R][kColumns];

  BATON_INLINE Tile() {
    each([&](int r, int c) BATON_LAMBDA { sum[r][c] = splat(0); });
  }

  BATON_INLINE Tile(const Tile& other) {
    each([&](int r, int c) BATON_LAMBDA { sum[r][c] = other.sum[r][c]; });
  }

  template <class Body>
  static BATON_INLINE void each(Body body) {
    BATON_UNROLL for (int r = 0; r < R; ++r) { BATON_UNROLL for (int c = 0; c < kColumns; ++c) body(r, c); }
  }

  // One link of every chain: sum += x(row) * weights(panel, first lane).
  template <class X, class Weights>
  BATON_INLINE void link(X x, Weights weights) {
    Floats w[kColumns];
    BATON_UNROLL for (int c = 0; c < kColumns; ++c) {
      w[c] = weights(c / kPanelRegisters, c % kPanelRegisters * kLanes);
    }
    each([&](int r, int c) BATON_LAMBDA { sum[r][c] = mul_add(splat(x(r)), w[c], sum[r][c]); });
  }
};

}  // namespace
}  // namespace baton
