// How each integer format codes its weights, and where the bits lie in a packed block.
//
// A weight is  scale * group scale * level + minimum * group minimum.  The first factor of each term is an
// fp16 for one output of one block. The second is a small integer for a group of its inputs, or 1 in a block
// of 32. A packed block has, for its 16 outputs:
//
//   f16 scale[o 16]
//   f16 minimum[o 16], where the format has one
//   in a block of 256, a field of the group scales and then the group minima
//   for each 32 inputs, a field of their codes
//
// A field is u8 [plane][o 16][4]. It holds some *words* of four small numbers: number 4w + i of an output is
// spread over byte i of the planes. So a vector of planes gives a vector of words by shifts and masks alone.
#pragma once

#include "format.h"

namespace baton {

struct Layout {
  int inputs, bits;
  int offset;  // a level is its code less this; kByTable where a table gives it
  bool minima = false;
  int group = kBlock, scale_bits = 0, scale_offset = 0;

  static constexpr int kByTable = -1;

  BATON_INLINE constexpr int groups() const { return inputs / group; }
  BATON_INLINE constexpr int scale_words() const { return scale_bits ? (1 + minima) * groups() / 4 : 0; }
  BATON_INLINE constexpr int scales_at() const { return (1 + minima) * 2 * kPanel; }
  BATON_INLINE constexpr int codes_at() const {
    return scales_at() + scale_words() * scale_bits * kPanel / 2;
  }
  BATON_INLINE constexpr int code_bytes() const { return bits * 4 * kPanel; }  // of 32 inputs
  BATON_INLINE constexpr int bytes() const { return codes_at() + inputs / kBlock * code_bytes(); }
};

constexpr int kSuperBlock = 256;

// mxfp4 has a byte for its scale, and is otherwise as int4.
BATON_INLINE constexpr Layout layout(Format f) {
  switch (f) {
    case Format::int8:
      return {kBlock, 8, 128};
    case Format::q4_1:
      return {kBlock, 4, 0, true};
    case Format::q5_0:
      return {kBlock, 5, 16};
    case Format::q5_1:
      return {kBlock, 5, 0, true};
    case Format::iq4_nl:
      return {kBlock, 4, Layout::kByTable};
    case Format::q2_k:
      return {kSuperBlock, 2, 0, true, 16, 4};
    case Format::q3_k:
      return {kSuperBlock, 3, 4, false, 16, 6, 32};
    case Format::q4_k:
      return {kSuperBlock, 4, 0, true, 32, 6};
    case Format::q5_k:
      return {kSuperBlock, 5, 0, true, 32, 6};
    case Format::q6_k:
      return {kSuperBlock, 6, 32, false, 16, 8, 128};
    case Format::iq4_xs:
      return {kSuperBlock, 4, Layout::kByTable, false, 32, 8, 32};
    default:
      return {kBlock, 4, 8};
  }
}

// The level of each IQ4 code, plus 128.
constexpr int kIq4Offset = 128;
alignas(16) constexpr uint8_t kIq4Levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                                129, 141, 153, 166, 181, 197, 217, 241};

// Some bits of a word: in each byte, (plane >> shift) & mask.
struct Piece {
  int plane, shift;
  uint32_t mask;
};

// Each plane holds as many whole words as fit, from its low bits up. The words that remain take, in order,
// the bits that are left at the top of the planes.
struct Field {
  static constexpr int kMostPieces = 3;
  int planes;
  Piece pieces[8][kMostPieces] = {};  // by word; one that is not needed has no mask

  constexpr Field(int bits, int words) : planes(words * bits / 8) {
    if (!words) return;
    const int fit = 8 / bits, spare = 8 - fit * bits;
    auto mask = [](int count, int low) { return (((1u << count) - 1) << low) * 0x01010101; };
    for (int word = 0; word < fit * planes; ++word)
      pieces[word][0] = {word / fit, word % fit * bits, mask(bits, 0)};
    for (int word = fit * planes, used = 0; word < words; ++word) {
      for (int i = 0, low = 0; low < bits; ++i) {
        const int left = spare - used % spare, count = left < bits - low ? left : bits - low;
        pieces[word][i] = {used / spare, 8 - left - low, mask(count, low)};
        used += count, low += count;
      }
    }
  }
};

}  // namespace baton
