// Loops that do nothing but read memory, or nothing but multiply, to measure what a machine can do at best.
#pragma once

#include "kernels/integer_tile.h"

namespace baton {
namespace {

// Makes the compiler produce a value that nothing uses.
BATON_INLINE void keep(Ints x) {
  uint32_t lanes[kLanes];
  store_ints(lanes, x);
  asm volatile("" : : "r"(lanes) : "memory");
}

void read_through(const uint8_t* data, size_t bytes, int log_streams, bool prefetch) {
  with_constant<4>(log_streams + 1, [&](auto log) {
    constexpr int kStreams = 1 << (decltype(log)::value - 1);
    const size_t length = bytes / kStreams;
    Ints sum = splat_int(0);
    for (size_t at = 0; at < length; at += 64) {
      BATON_UNROLL for (int s = 0; s < kStreams; ++s) {
        const uint8_t* line = data + s * length + at;
        if (prefetch) __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(line) + 4096 / kStreams));
        sum = add_ints(sum, load_ints(line));  // one load brings the whole line
      }
    }
    keep(sum);
  });
}

// Twelve independent chains hide the latency of a multiply-add on any CPU. `step` takes and gives a T.
template <class T, class Step>
BATON_INLINE double repeat(int rounds, Step step) {
  constexpr int kChains = 12;
  Ints x = splat_int(0x3c003c00);
  T sum[kChains];
  BATON_UNROLL for (int c = 0; c < kChains; ++c) sum[c] = T{};
  for (int round = 0; round < rounds; ++round) {
    BATON_UNROLL for (int c = 0; c < kChains; ++c) {
      pin(x);
      sum[c] = step(sum[c], x);
    }
  }
  BATON_UNROLL for (int c = 0; c < kChains; ++c) keep(cast_bits<Ints>(sum[c]));
  return double(rounds) * kChains * kLanes;
}

double spin(Format format, int rounds) {
  using Int8 = IntegerDot<true>;
  if (is_integer(format))
    return repeat<Ints>(rounds, [](Ints sum, Ints x) BATON_LAMBDA { return Int8::accumulate(sum, x, x); }) *
           (Int8::kWords ? 2 : 4);
  return repeat<Floats>(
      rounds, [](Floats sum, Ints x) BATON_LAMBDA { return mul_add(from_bits(x), from_bits(x), sum); });
}

}  // namespace
}  // namespace baton
