// Matrix products: each format's tile and schedule.
#pragma once

#include "kernels/float_tile.h"
#include "kernels/ggml_schedule.h"
#include "kernels/integer_tile.h"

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

void prepare(Format format, const float* row, int count, uint8_t* to) {
  with_blocks(format, [&](auto blocks) {
    for (int b = 0; b < count; ++b) blocks.prepare(row + b * blocks.kInputs, to + b * blocks.kPreparedBytes);
  });
}

// `begin` and `end` are even.
void multiply(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) {
  with_blocks(m.format, [&](auto blocks) { multiply_as(blocks, m, begin, end, in, to); });
}

}  // namespace
}  // namespace baton
