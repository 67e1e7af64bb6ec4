// Between a checkpoint's row-major weights and the packed form of matrix.h.
#pragma once

#include <span>

#include "bf16.h"
#include "engine/engine.h"

namespace baton {

// Row-major [outputs][inputs] values in a float format. A table may also be packed, in an integer one.
struct Source {
  const uint8_t* data;
  Format format;
  int outputs, inputs;
};

// Packs `source` as the outputs of `m` from `first` on, a multiple of 32, after those before it. The format
// is the source's own, f32, int8, int4 or mxfp4, and `to` has room for most_bytes(m). Returns the bytes used
// so far.
size_t pack(Engine& engine, const Source& source, int first, const Matrix& m, uint8_t* to);

// `count` values of one row, from column `first` on, widened and multiplied by `gain`.
void widen(const Source& source, int row, int first, int count, float gain, float* to);

// The source's rows at `indices`, widened and multiplied by `gain`: an embedding.
void gather(Source source, std::span<const int32_t> indices, float gain, std::span<float> to);

// `count` weights of one output, from input `first` on, as floats.
void unpack_row(const Matrix& m, int output, int first, int count, float* to);

}  // namespace baton
