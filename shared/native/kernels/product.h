// Matrix products: each format's tile and schedule.
#pragma once

#include "kernels/float_tile.h"
#include "kernels/ggml_tile.h"
#include "kernels/integer_tile.h"
#include "kernels/slab_schedule.h"
#include "kernels/wide_schedule.h"

namespace baton {
namespace {

template <class Body>
BATON_INLINE auto with_blocks(Format format, Body body) {
  return with_format(format, [&]<Format F>() {
    if constexpr (is_ggml(F)) {
      return body(GgmlBlocks<F>());
    } else if constexpr (is_integer(F)) {
      return body(IntegerBlocks<F>());
    } else {
      return body(FloatBlocks<F>());
    }
  });
}

int prepared_bytes(Format format) {
  return with_blocks(format, [](auto blocks) { return decltype(blocks)::kPreparedBytes; });
}

template <class Blocks>
void prepare_as(Blocks, const float* row, int count, uint8_t* to) {
  if constexpr (is_integer(Blocks::kFormat)) {
    prepare_integers<Blocks>(row, count, to);
  } else {
    __builtin_memcpy(to, row, count * Blocks::kPreparedBytes);
  }
}

void prepare(Format format, const float* row, int count, uint8_t* to) {
  with_blocks(format, [&](auto blocks) { prepare_as(blocks, row, count, to); });
}

template <class Blocks>
void multiply_as(Blocks, const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  if constexpr (constexpr Format F = Blocks::kFormat; kLanes == 16 && is_plain(F)) {
    const int wide = is_wide(F, in.rows) ? (end - begin) / kWidePanels * kWidePanels : 0;
    if (wide) multiply_wide<F>(m, begin, begin + wide, in, to);
    if ((begin += wide) == end) return;
  }
  if (in.rows <= Blocks::kStreamedRows) {
    with_constant<Blocks::kStreamedRows>(in.rows, [&](auto r) BATON_LAMBDA {
      multiply_few<Blocks, decltype(r)::value>(m, begin, end, in, to);
    });
  } else if constexpr (Blocks::kUnpacks) {
    multiply_unpacked<Blocks>(m, begin, end, in, to);
  } else {
    multiply_packed<Blocks>(m, begin, end, in, to);
  }
}

// `begin` and `end` are even.
void multiply(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  with_blocks(m.format, [&](auto blocks) { multiply_as(blocks, m, begin, end, in, to); });
}

}  // namespace
}  // namespace baton
