#include "engine/bf16_panels.h"

#include <algorithm>
#include <cstring>

#include "bf16.h"

namespace baton {
namespace {

struct PlainBlock {
  alignas(kLine) uint16_t weights[kBf16Weights];

  PlainBlock(const Source& s, int panel, int block) {
    const int outputs = std::min(kPanel, s.outputs - panel * kPanel);
    const int inputs = std::min(kBlock, s.inputs - block * kBlock);
    if (outputs < kPanel || inputs < kBlock) std::ranges::fill(weights, 0);
    for (int o = 0; o < outputs; ++o) {
      const uint8_t* row = s.data + 2 * (size_t(panel * kPanel + o) * s.inputs + block * kBlock);
      for (int k = 0; k + 1 < inputs; k += 2) std::memcpy(&weights[bf16_index(k, o)], row + 2 * k, 4);
      if (inputs % 2) weights[bf16_index(inputs - 1, o)] = read_as<uint16_t>(row + 2 * (inputs - 1));
    }
  }

  void code(int base, uint8_t* to) const {
    constexpr int kUnit = kLine,
                  kGroup = 8;  // weights that share a line of low bytes, and that stay together
    uint8_t low[kBf16Weights], nibbles[kBf16Weights];
    for (int i = 0; i < kBf16Weights; ++i) {
      low[i] = uint8_t(weights[i]);
      nibbles[i] = uint8_t(((weights[i] >> 8) - base) % kBaseRange + (weights[i] >> 15) * kBaseRange);
    }
    for (int run = 0; run < kBf16Weights; run += 2 * kUnit) {
      for (int i = run; i < run + kUnit; i += kGroup) {
        const CodedPlace first(i), second(i + kUnit);
        write_as(to + first.nibble, read_as<uint64_t>(nibbles + i) | read_as<uint64_t>(nibbles + i + kUnit)
                                                                         << 4);
        std::memcpy(to + first.low, low + i, kGroup);
        std::memcpy(to + second.low, low + i + kUnit, kGroup);
      }
    }
  }
};

// A block with any padding stays plain.
uint8_t choose_base(const Source& s, int panel, int block) {
  if ((panel + 1) * kPanel > s.outputs || (block + 1) * kBlock > s.inputs) return kNoBase;
  int16_t least[kBlock], most[kBlock] = {};
  std::ranges::fill(least, 0x7fff);
  for (int o = 0; o < kPanel; ++o) {
    const uint8_t* row = s.data + 2 * (size_t(panel * kPanel + o) * s.inputs + block * kBlock);
    for (int k = 0; k < kBlock; ++k) {
      const int16_t size = read_as<uint16_t>(row + 2 * k) & 0x7fff;
      least[k] = std::min(least[k], size), most[k] = std::max(most[k], size);
    }
  }
  for (int k = 1; k < kBlock; ++k)
    least[0] = std::min(least[0], least[k]), most[0] = std::max(most[0], most[k]);
  const int base = std::min(least[0] >> 8, kBases - 1);
  return (most[0] >> 8) - base < kBaseRange ? base : kNoBase;
}

}  // namespace

size_t pack_bf16(Engine& engine, const Source& source, int first_panel, const Matrix& m, uint8_t* to) {
  const int panels = padded(source.outputs) / kPanel, blocks = m.blocks(), header = bases_bytes(blocks);
  std::vector<uint8_t> bases(size_t(panels) * header);
  engine.pool.each(panels, 1, [&](int begin, int end, int) {
    for (int panel = begin; panel < end; ++panel) {
      for (int b = 0; b < blocks; ++b) bases[size_t(panel) * header + b] = choose_base(source, panel, b);
    }
  });
  if (first_panel == 0) {
    std::memset(to, 0, index_bytes(m.panels()));
    write_as<uint64_t>(to, index_bytes(m.panels()));
  }
  uint8_t* starts = to + 8 * size_t(first_panel);
  uint64_t size = read_as<uint64_t>(starts);
  require(size >= uint64_t(index_bytes(m.panels())) &&
              size <= most_bytes(m) - (m.panels() - first_panel) * (header + m.panel_bytes()),
          "the matrix's earlier rows have not been packed");
  for (int panel = 0; panel < panels; ++panel) {
    size += header;
    for (int b = 0; b < blocks; ++b) size += bf16_block_bytes(bases[size_t(panel) * header + b]);
    write_as(starts + 8 * (panel + 1), size);
  }
  engine.pool.each(panels, 1, [&](int begin, int end, int) {
    for (int panel = begin; panel < end; ++panel) {
      const uint8_t* own = &bases[size_t(panel) * header];
      uint8_t* at = std::copy_n(own, header, to + read_as<uint64_t>(starts + 8 * panel));
      for (int b = 0; b < blocks; at += bf16_block_bytes(own[b++])) {
        const PlainBlock block(source, panel, b);
        own[b] == kNoBase ? void(std::memcpy(at, block.weights, kPlainBytes)) : block.code(own[b], at);
      }
    }
  });
  return size;
}

void unpack_bf16_row(const Matrix& m, int output, int first, int count, float* to) {
  const uint8_t *bases = panel_start(m, output / kPanel), *block = bases + bases_bytes(m.blocks());
  for (int start = 0; start < first + count; start += kBlock, block += bf16_block_bytes(*bases++)) {
    for (int k = std::max(first, start); k < std::min(first + count, start + kBlock); ++k) {
      const int index = bf16_index(k - start, output % kPanel);
      to[k - first] = from_bf16(*bases == kNoBase ? read_as<uint16_t>(block + 2 * index)
                                                  : coded_weight(block, *bases, index));
    }
  }
}

}  // namespace baton
