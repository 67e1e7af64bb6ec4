// bf16 weights in about 12 bits each, with no loss.
//
// A weight's high byte is its sign and 7 bits of exponent, and within a block those 7 bits nearly always lie
// in a range of 8. Such a block is *coded*: each weight keeps its low byte, and a nibble with the sign and
// the distance from the block's *base*. Any other block stays plain, as format.h has it. So panels differ
// in size, and a matrix is:
//
//   u64 start[panels + 1], in bytes from the matrix's own start; the last is its size
//   for each panel, u8 base[blocks] and then the blocks
//
// Both arrays are padded with zeros to a cache line.
#pragma once

#include "half.h"

namespace baton {

constexpr int kLine = 64;
constexpr int kBf16Weights = kBlock * kPanel, kPlainBytes = 2 * kBf16Weights;
constexpr int kCodedBytes = kBf16Weights * 3 / 2;
constexpr int kBaseRange = 8, kBases = 128 - kBaseRange + 1;
constexpr uint8_t kNoBase = 0xff;  // of a plain block

// Where a weight is in a plain block.
BATON_INLINE constexpr int bf16_index(int k, int o) { return (k / 2 * kPanel + o) * 2 + k % 2; }

// A coded block has three lines for each 8 inputs: nibbles, and the low bytes that go with their low and
// high halves. Within a line, bytes lie where a vector's interleaving puts them in the plain block's order.
struct CodedPlace {
  int nibble, shift, low;

  BATON_INLINE constexpr explicit CodedPlace(int plain)
      : nibble(plain / 128 * 3 * kLine + plain % 32 / 8 * 16 + plain / 32 % 2 * 8 + plain % 8),
        shift(plain / 64 % 2 * 4),
        low(nibble + (1 + shift / 4) * kLine) {}
};

BATON_INLINE constexpr uint8_t high_byte(int base, int nibble) {
  return base + (nibble & 7) + (nibble & 8) * 16;
}

// The weight that a plain block would have at `index`.
BATON_INLINE uint16_t coded_weight(const uint8_t* block, int base, int index) {
  const CodedPlace at(index);
  return high_byte(base, block[at.nibble] >> at.shift) << 8 | block[at.low];
}

BATON_INLINE constexpr int index_bytes(int panels) { return round_up((panels + 1) * 8, kLine); }
BATON_INLINE constexpr int bases_bytes(int blocks) { return round_up(blocks, kLine); }
BATON_INLINE constexpr int bf16_block_bytes(int base) { return base == kNoBase ? kPlainBytes : kCodedBytes; }

// The most that a matrix can take, which only one of bf16 falls short of.
BATON_INLINE size_t most_bytes(const Matrix& m) {
  const size_t blocks = m.panels() * m.panel_bytes();
  if (m.format != Format::bf16) return blocks;
  return index_bytes(m.panels()) + size_t(m.panels()) * bases_bytes(m.blocks()) + blocks;
}

BATON_INLINE const uint8_t* panel_start(const Matrix& m, int panel) {
  return m.data +
         (m.format == Format::bf16 ? read_as<uint64_t>(m.data + 8 * panel) : panel * m.panel_bytes());
}

}  // namespace baton
