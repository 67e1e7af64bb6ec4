// The formats of weights, and the units in which they are packed.
#pragma once

#include <cstddef>
#include <cstdint>

// Kernel files are compiled once for each instruction set. Anything that they share with other files must
// be inlined, or the linker could hand an AVX-512 copy to a CPU without it.
#ifndef BATON_ALWAYS  // the tests leave it empty in builds that need only be quick to compile
#define BATON_ALWAYS __attribute__((always_inline))
#endif
#define BATON_INLINE inline BATON_ALWAYS

namespace baton {

constexpr int kPanel = 16;
constexpr int kBlock = 32;

// One block, as arrays (k is the input, o the output):
//   f32, f16   [k 32][o 16]
//   bf16       [k/2 16][o 16][k%2], or fewer bytes, as bf16.h says
//   int8       f16 scale[o 16], then u8 [k/4 8][o 16][k%4], holding the value + 128
//   int4       f16 scale[o 16], then u8 [k/8 4][o 16][k%4], value + 8; the high nibble is for k + 4
//   mxfp4      u8 exponent[o 16], then E2M1 codes laid out as in int4
//   fp4        as mxfp4, but its products take float32 activations
//   fp8        E4M3 codes [k 32][o 16], then one f32: 256 times their scale
// The others hold the values of the GGUF types that they are named for, as layout.h says.
enum class Format {
  f32,
  f16,
  bf16,
  int8,
  int4,
  mxfp4,
  fp4,
  fp8,
  q4_1,
  q5_0,
  q5_1,
  iq4_nl,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_xs
};
constexpr int kFormats = int(Format::iq4_xs) + 1;

// Whether a checkpoint's row-major values may be of this format.
BATON_INLINE constexpr bool is_plain(Format f) { return f <= Format::bf16; }
// Whether only GGUF's blocks pack to it.
BATON_INLINE constexpr bool is_ggml(Format f) { return f >= Format::q4_1; }
BATON_INLINE constexpr bool is_integer(Format f) {
  return (f >= Format::int8 && f <= Format::mxfp4) || is_ggml(f);
}

template <int N>
struct Constant {
  static constexpr int value = N;
};

// Calls body(Constant<n>) for a run-time n from kLeast to kMost.
template <int kMost, int kLeast = 1, class Body>
BATON_INLINE auto with_constant(int n, Body body) {
  if constexpr (kMost > kLeast) {
    if (n < kMost) return with_constant<kMost - 1, kLeast>(n, body);
  }
  return body(Constant<kMost>());
}

// Calls body<F>() for a run-time format.
template <class Body>
BATON_INLINE auto with_format(Format format, Body body) {
  return with_constant<kFormats - 1, 0>(
      int(format), [&](auto number) { return body.template operator()<Format(decltype(number)::value)>(); });
}

}  // namespace baton
