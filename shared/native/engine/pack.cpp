#include "engine/pack.h"

#include <algorithm>
#include <cstring>

#include "engine/bf16_panels.h"
#include "engine/ggml_blocks.h"

namespace baton {
namespace {

// One of an array of values in a float format.
BATON_INLINE float widened(Format format, const uint8_t* values, size_t index) {
  if (format == Format::f32) return read_as<float>(values + 4 * index);
  const uint16_t bits = read_as<uint16_t>(values + 2 * index);
  return format == Format::f16 ? from_half(bits) : from_bf16(bits);
}

// Calls put(k, o, index) with the index of each of the block's stored values; what lies in the padding is
// left out.
template <class Put>
void read_block(const Source& s, int panel, int block, Put put) {
  const int outputs = std::min(kPanel, s.outputs - panel * kPanel);
  const int inputs = std::min(kBlock, s.inputs - block * kBlock);
  for (int o = 0; o < outputs; ++o) {
    const size_t first = size_t(panel * kPanel + o) * s.inputs + block * kBlock;
    for (int k = 0; k < inputs; ++k) put(k, o, first + k);
  }
}

void pack_block(const KernelSet& kernels, Source s, Format format, int panel, int block, uint8_t* to) {
  if (format == Format::f16) {
    uint16_t halves[kBlock * kPanel] = {};
    read_block(s, panel, block, [&](int k, int o, size_t index) {
      halves[k * kPanel + o] = read_as<uint16_t>(s.data + 2 * index);
    });
    std::memcpy(to, halves, sizeof halves);
    return;
  }
  float floats[kBlock * kPanel] = {};
  read_block(s, panel, block,
             [&](int k, int o, size_t index) { floats[k * kPanel + o] = widened(s.format, s.data, index); });
  if (format == Format::f32) {
    std::memcpy(to, floats, sizeof floats);
  } else {
    kernels.quantise(format, floats, to);
  }
}

float weight(Format format, const uint8_t* block, int k, int o) {
  if (is_plain(format)) return widened(format, block, k * kPanel + o);
  if (format == Format::fp8)
    return from_e4m3(block[k * kPanel + o]) * read_as<float>(block + kBlock * kPanel);
  const int group = format == Format::int8 ? k / 4 : k / 8;
  const int byte = block[scale_bytes(format) + (group * kPanel + o) * 4 + k % 4];
  const int nibble = k & 4 ? byte >> 4 : byte & 15;
  if (format == Format::mxfp4 || format == Format::fp4) {
    return float(kFp4Levels[nibble] - kFp4Offset) * cast_bits<float>((block[o] - 1u) << 23);
  }
  return float(format == Format::int8 ? byte - 128 : nibble - 8) *
         from_half(read_as<uint16_t>(block + o * 2));
}

}  // namespace

size_t pack(Engine& engine, const Source& source, int first, const Matrix& m, uint8_t* to) {
  const Format format = m.format;
  const int stop = first + source.outputs;
  require(is_plain(source.format), "weights are packed from a float format");
  require(format == source.format || format == Format::f32 || (is_integer(format) && !is_ggml(format)),
          "weights cannot be packed from one 16-bit format, or from f32, to another");
  require(first >= 0 && first % kBlock == 0 && stop <= padded(m.outputs),
          "the rows to pack do not fit the matrix");
  const Pool::Step step(engine.pool);
  if (format == Format::bf16) return pack_bf16(engine, source, first / kPanel, m, to);
  engine.pool.each(padded(source.outputs) / kPanel, 1, [&](int begin, int end, int) {
    uint8_t* at = to + (first / kPanel + begin) * m.panel_bytes();
    for (int panel = begin; panel < end; ++panel) {
      for (int block = 0; block < m.blocks(); ++block, at += block_bytes(format)) {
        pack_block(engine.kernels, source, format, panel, block, at);
      }
    }
  });
  return padded(stop) / kPanel * m.panel_bytes();
}

void widen(const Source& source, int row, int first, int count, float gain, float* to) {
  if (!is_plain(source.format)) {
    unpack_row({source.data, nullptr, source.format, source.outputs, source.inputs}, row, first, count, to);
    for (int k = 0; k < count; ++k) to[k] *= gain;
    return;
  }
  const size_t start = size_t(row) * source.inputs + first;
  for (int k = 0; k < count; ++k) to[k] = widened(source.format, source.data, start + k) * gain;
}

void gather(Source source, std::span<const int32_t> indices, float gain, std::span<float> to) {
  require(to.size() == indices.size() * source.inputs, "the result does not fit the tokens");
  const FloatMode mode;
  float* out = to.data();
  for (int32_t index : indices) {
    require(index >= 0 && index < source.outputs, "a token is outside the vocabulary");
    widen(source, index, 0, source.inputs, gain, out);
    out += source.inputs;
  }
}

void unpack_row(const Matrix& m, int output, int first, int count, float* to) {
  const int own = m.first_part().outputs, width = block_inputs(m.format), o = output % kPanel;
  if (output >= own) return unpack_row(*m.rest, output - own, first, count, to);
  if (m.format == Format::bf16) return unpack_bf16_row(m, output, first, count, to);
  const uint8_t* panel = panel_start(m, output / kPanel);
  for (int start = first / width * width; start < first + count; start += width) {
    const uint8_t* block = panel + size_t(start / width) * block_bytes(m.format);
    float values[kSuperBlock];
    if (is_ggml(m.format)) {
      unpack_ggml_block(m.format, block, o, values);
    } else {
      for (int k = 0; k < kBlock; ++k)
        values[k] = weight(m.format, block, k, o) * (m.gains ? m.gains[output] : 1);
    }
    const int low = std::max(first, start), high = std::min(first + count, start + width);
    std::copy(values + (low - start), values + (high - start), to + (low - first));
  }
}

}  // namespace baton
