#include "engine/rounding.h"

#include <cstring>

#include "engine/rounding_search.h"

namespace baton {
namespace rounding {
namespace {

// These numbers decide the bytes, so they are part of the arithmetic.
constexpr Scheme kQ4K{32, 256, 4, true, 63, 60, 2, 4, 3};
constexpr Scheme kQ5K{32, 256, 5, true, 63, 59, 1, 5, 2};
constexpr Scheme kQ6K{16, 256, 6, false, 127, 108, 1, 26, 0};
constexpr Scheme kQ50{32, 32, 5, false, 255, 64, 3, 16, 0};
constexpr Scheme kQ51{32, 32, 5, true, 255, 64, 1, 5, 2};
constexpr Scheme kQ80{32, 32, 8, false, 255, 128, 0, 15, 0};

constexpr int block_size(const Scheme& s) {
  const int multiples = s.block == s.group ? 0 : s.has_offsets ? 12 : 16;
  return s.block * s.bits / 8 + multiples + (s.has_offsets ? 4 : 2);
}

uint8_t* put_half(uint8_t* to, float value) {
  const uint16_t half = to_half(value);
  std::memcpy(to, &half, 2);
  return to + 2;
}

// Puts `Bits` bits of each code, from bit `From` up, into `Run` bytes at a time: byte i of a run has codes i,
// i + Run and so on, the first lowest.
template <int Count, int Run, int From, int Bits>
uint8_t* put_bits(uint8_t* __restrict to, const uint8_t* __restrict codes) {
  constexpr int kEach = 8 / Bits;
  for (int first = 0; first < Count; first += Run * kEach, to += Run) {
    for (int i = 0; i < Run; ++i) {
      uint8_t byte = 0;
      for (int j = 0; j < kEach; ++j)
        byte |= (codes[first + j * Run + i] >> From & ((1 << Bits) - 1)) << j * Bits;
      to[i] = byte;
    }
  }
  return to;
}

// Q4_K and Q5_K. The 6-bit multiples of the last four groups lie in what the first four leave of 12 bytes.
template <const Scheme& S>
void put_offset_block(const Search<S>& found, const uint8_t* codes, uint8_t* to) {
  to = put_half(put_half(to, found.scale_unit[0]), found.offset_unit[0]);
  for (int i = 0; i < 4; ++i) {
    const int scale = int(found.scales[i + 4]), offset = int(found.offsets[i + 4]);
    to[i] = uint8_t(int(found.scales[i]) | scale >> 4 << 6);
    to[i + 4] = uint8_t(int(found.offsets[i]) | offset >> 4 << 6);
    to[i + 8] = uint8_t((scale & 15) | (offset & 15) << 4);
  }
  to += 12;
  if (S.bits == 5) to = put_bits<256, 32, 4, 1>(to, codes);
  put_bits<256, 32, 0, 4>(to, codes);
}

// Q6_K.
template <const Scheme& S>
void put_signed_block(const Search<S>& found, const uint8_t* codes, uint8_t* to) {
  to = put_bits<256, 32, 4, 2>(put_bits<256, 64, 0, 4>(to, codes), codes);
  for (int group = 0; group < 16; ++group) *to++ = uint8_t(int(found.scales[group]));
  put_half(to, found.scale_unit[0]);
}

// Q5_0, Q5_1 and Q8_0.
template <const Scheme& S>
void put_small_block(const Search<S>& found, int group, const uint8_t* codes, uint8_t* to) {
  to = put_half(to, found.scale_unit[group]);
  if (S.has_offsets) to = put_half(to, 0 - found.offset_unit[group] * found.offsets[group]);
  if (S.bits == 8) {
    for (int k = 0; k < 32; ++k) to[k] = codes[k] ^ 0x80;
  } else {
    put_bits<32, 16, 0, 4>(put_bits<32, 1, 4, 1>(to, codes), codes);
  }
}

// Up to a tile of weights, in whole blocks.
template <const Scheme& S>
void round_tile(const float* values, const float* importance, int count, uint8_t* to) {
  float filled[kTile] = {};
  std::copy_n(values, count, filled);
  const Search<S> found(filled, importance);
  uint8_t codes[kTile];
  found.codes(codes);
  if constexpr (S.block == S.group) {
    for (int i = 0; i < count / S.block; ++i)
      put_small_block(found, i, codes + i * S.block, to + i * block_size(S));
  } else if constexpr (S.has_offsets) {
    put_offset_block(found, codes, to);
  } else {
    put_signed_block(found, codes, to);
  }
}

template <const Scheme& S>
void round_as(Engine& engine, std::span<const float> values, std::span<const float> each_input,
              std::span<uint8_t> to) {
  require(!each_input.empty() && each_input.size() % S.block == 0 && values.size() % each_input.size() == 0,
          "the rows to round are not whole blocks");
  require(values.size() < size_t(kTile) << 30 && to.size() == values.size() / S.block * block_size(S),
          "the rounded bytes do not fit the rows");
  require(std::all_of(each_input.begin(), each_input.end(),
                      [](float x) { return x > 0 && x <= kMostImportance; }),
          "an input's importance is out of range");
  std::vector<float> importance(each_input.size() + kTile);  // a tile may run on into the next rows
  for (size_t k = 0; k < importance.size(); ++k) importance[k] = each_input[k % each_input.size()];
  const Pool::Step step(engine.pool);
  engine.pool.each(int((values.size() + kTile - 1) / kTile), 16, [&](int begin, int end, int) {
    for (size_t at = size_t(begin) * kTile; at < size_t(end) * kTile; at += kTile) {
      round_tile<S>(&values[at], &importance[at % each_input.size()],
                    int(std::min<size_t>(kTile, values.size() - at)), &to[at / S.block * block_size(S)]);
    }
  });
}

}  // namespace
}  // namespace rounding

void round_blocks(Engine& engine, std::string_view type, std::span<const float> values,
                  std::span<const float> importance, std::span<uint8_t> to) {
  using namespace rounding;
  if (type == "Q4_K") return round_as<kQ4K>(engine, values, importance, to);
  if (type == "Q5_K") return round_as<kQ5K>(engine, values, importance, to);
  if (type == "Q6_K") return round_as<kQ6K>(engine, values, importance, to);
  if (type == "Q5_0") return round_as<kQ50>(engine, values, importance, to);
  if (type == "Q5_1") return round_as<kQ51>(engine, values, importance, to);
  require(type == "Q8_0", "weights cannot be rounded to that type");
  round_as<kQ80>(engine, values, importance, to);
}

}  // namespace baton
