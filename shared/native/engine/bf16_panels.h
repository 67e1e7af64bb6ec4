// Between row-major bf16 weights and the panels of bf16.h.
#pragma once

#include "engine/pack.h"

namespace baton {

// As `pack`, for a source and a matrix of bf16.
size_t pack_bf16(Engine& engine, const Source& source, int first_panel, const Matrix& m, uint8_t* to);

// As `unpack_row`, for a matrix of one part.
void unpack_bf16_row(const Matrix& m, int output, int first, int count, float* to);

}  // namespace baton
