// The packed form of a weight matrix, shared by the packer and the kernels.
//
// A matrix is a run of panels, each holding 16 outputs. A panel is a run of blocks, each holding 32 or 256
// inputs for those 16 outputs, outputs innermost. Vector lanes therefore run across outputs, and no tile
// shape or vector width can reorder an output's sum. Both dimensions are padded with zeros to a multiple
// of 32. In bf16 the panels differ in size: see bf16.h.
#pragma once

#include "layout.h"

namespace baton {

BATON_INLINE constexpr int scale_bytes(Format f) {
  return f == Format::mxfp4 || f == Format::fp4 ? kPanel : 2 * kPanel;
}

BATON_INLINE constexpr int block_inputs(Format f) { return layout(f).inputs; }

BATON_INLINE constexpr int block_bytes(Format f) {
  if (is_ggml(f)) return layout(f).bytes();
  if (f == Format::fp8) return kPanel * kBlock + 4;
  if (is_plain(f)) return kPanel * kBlock * (f == Format::f32 ? 4 : 2);
  return scale_bytes(f) + kPanel * kBlock / (f == Format::int8 ? 1 : 2);
}

BATON_INLINE constexpr int round_up(int n, int step) { return (n + step - 1) / step * step; }
BATON_INLINE constexpr int padded(int n) { return round_up(n, kBlock); }

// Twice the value of each E2M1 code, plus 12 so that all are unsigned.
constexpr int kFp4Offset = 12;
alignas(16) constexpr uint8_t kFp4Levels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

// The bounds to which a product clamps its inputs, and then its outputs. Such a product cannot accumulate.
struct Clip {
  bool applies = false;
  float least_input = 0, most_input = 0, least_output = 0, most_output = 0;
};

// A view; whoever packed the matrix keeps it alive.
struct Matrix {
  const uint8_t* data;
  const float* bias;  // padded(outputs) values, or null
  Format format;
  int outputs;
  int inputs;
  const float* gains = nullptr;  // for fp8: like `bias`, but they multiply the outputs, before it is added
  // Where a matrix has several formats or clips, this describes it and its first part, and `rest` is the
  // matrix of its last outputs. Kernels see one part at a time.
  const Matrix* rest = nullptr;
  Clip clip = {};  // of the first part; the engine applies it, and the kernels do not

  BATON_INLINE Matrix first_part() const {
    return {data,   bias,  format,  rest ? outputs - padded(rest->outputs) : outputs,
            inputs, gains, nullptr, clip};
  }

  // Whether activations that were prepared for one serve the other.
  bool takes_input_of(const Matrix& other) const {
    if (clip.applies || other.clip.applies) return false;
    const bool alike = format == other.format || !(is_integer(format) || is_integer(other.format));
    return inputs == other.inputs && alike && (!rest || (other.rest && rest->takes_input_of(*other.rest)));
  }

  // The most inputs in a block of any part.
  int widest_block() const {
    const int others = rest ? rest->widest_block() : 0;
    return others > block_inputs(format) ? others : block_inputs(format);
  }

  BATON_INLINE int panels() const { return padded(outputs) / kPanel; }
  BATON_INLINE int blocks() const { return padded(inputs) / block_inputs(format); }
  // Of plain blocks, in bf16.
  BATON_INLINE size_t panel_bytes() const { return size_t(blocks()) * block_bytes(format); }
};

}  // namespace baton
