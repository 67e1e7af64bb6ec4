// Seeded weights and blocks, for the self-check.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>

#include "blocks/block.h"
#include "half.h"

namespace baton {

// None is a multiple of 16, so that every padded edge is used.
constexpr int kHidden = 72, kFfn = 88, kVocab = 150, kHeadDim = 72, kHeads = 2;

class MadeUp {
 public:
  MadeUp(Engine& engine, Format format) : engine_(engine), format_(format) {}

  // From -1 to 1.
  float number() {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return float(int32_t(state_ >> 40) - (1 << 23)) * 0x1p-23f;
  }

  Norm norm(int size) {
    std::vector<float> weight(size);
    for (float& value : weight) value = 1 + number() / 2;
    return Norm(weight, 1e-5f);
  }

  std::vector<float> numbers(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = number();
    return values;
  }

  // It draws no number, so a call may have it beside one argument that does. Their order is the compiler's.
  static ResidualPath path(float gain = 1) { return {Norm(std::vector(kHidden, 1.25f), 1e-5f), {}, gain}; }

  Matrix matrix(int outputs, int inputs) {
    const size_t count = size_t(outputs) * inputs;
    std::vector<float> floats(count);
    std::vector<uint16_t> halves(count);
    for (size_t i = 0; i < count; ++i) {
      floats[i] = number() / 4;
      halves[i] =
          format_ == Format::f16 ? to_half(floats[i]) : uint16_t(cast_bits<uint32_t>(floats[i]) >> 16);
    }
    const bool narrow = format_ == Format::f16 || format_ == Format::bf16;
    const void* source = narrow ? static_cast<const void*>(halves.data()) : floats.data();
    std::vector<float>& bias = biases_.emplace_back(padded(outputs));
    std::generate_n(bias.begin(), outputs, [&] { return number() / 8; });
    Matrix m{nullptr, bias.data(), format_, outputs, inputs};
    uint8_t* packed = packed_.emplace_back(most_bytes(m)).data();
    m.data = packed;
    if (format_ == Format::fp8) return with_codes(m, packed);
    pack(engine_, {static_cast<const uint8_t*>(source), narrow ? format_ : Format::f32, outputs, inputs}, 0,
         {packed, nullptr, format_ == Format::fp4 ? Format::mxfp4 : format_, outputs, inputs}, packed);
    return m;
  }

  // Of a format that is_ggml. The first outputs have the extreme levels and group scales.
  Matrix blocks(int outputs, int inputs) {
    Matrix m{nullptr, biases_.emplace_back(numbers(padded(outputs))).data(), format_, outputs, inputs};
    std::vector<uint8_t>& bytes = packed_.emplace_back(most_bytes(m));
    const int scales = layout(format_).scales_at();
    for (size_t at = 0; at < bytes.size(); at += 2) {
      const int within = int(at % block_bytes(format_)), o = (within - scales) / 4 % kPanel;
      const uint16_t codes = o == 0 ? 0 : o == 1 ? 0xffff : uint16_t(int(number() * 32768));
      write_as(&bytes[at], within < scales ? to_half(number() / 64) : codes);
    }
    m.data = bytes.data();
    return m;
  }

  Gated gated(Activation activation = {}) {
    return {matrix(2 * padded(kFfn), kHidden), matrix(kHidden, kFfn), activation};
  }

  AttentionWeights attention(int dim = kHeadDim) {
    return {matrix(padded(kHeads * dim) + 2 * padded(dim), kHidden),
            matrix(kHidden, kHeads * dim),
            norm(dim),
            norm(dim),
            norm(dim),
            numbers(kHeads)};
  }

  // Its indexer has more heads than a tile has rows.
  std::unique_ptr<Block> latent_attention() {
    constexpr int kRank = 40, kQueryRank = 24, kRopeDim = 8, kDim = 20, kIndexHeads = 7, kChosen = 20;
    const Rope rope{{1, 0.3, 0.1, 0}, 1.1, true};
    const IndexerWeights indexer{matrix(kIndexHeads * kDim, kQueryRank),
                                 matrix(kDim, kHidden),
                                 matrix(kIndexHeads, kHidden),
                                 norm(kDim),
                                 numbers(kDim),
                                 rope};
    return latent_attention_block(path(), {kHeads, kRank, kQueryRank, kRopeDim, kDim, kDim, 0.2f, kChosen},
                                  rope,
                                  {matrix(padded(kQueryRank) + padded(kRank + kRopeDim), kHidden),
                                   matrix(kHeads * (kDim + kRopeDim), kQueryRank),
                                   {matrix(kRank, kDim), matrix(kRank, kDim)},
                                   {matrix(kDim, kRank), matrix(kDim, kRank)},
                                   matrix(kHidden, kHeads * kDim),
                                   norm(kQueryRank),
                                   norm(kRank)},
                                  indexer, nullptr, false);
  }

  // A value head is wider than the scan's tile.
  std::unique_ptr<Block> linear_attention(bool delta_rule, bool last = false) {
    constexpr int kKeyDim = 20, kChannels = 2 * padded(kKeyDim) + padded(kHeads * kHeadDim);
    return linear_attention_block(path(), {1, kHeads, kKeyDim, kHeadDim, delta_rule, 0.1f, 2},
                                  {matrix(padded(kHeads * kHeadDim) + kChannels, kHidden),
                                   matrix((1 + delta_rule) * padded(kHeads), kHidden),
                                   {4, numbers(5 * kChannels)},
                                   numbers(kHeads),
                                   std::vector{-4.0f, 0.5f},
                                   numbers(delta_rule ? 0 : kHeads),
                                   {norm(kHeadDim), norm(kHeadDim)},
                                   matrix(kHidden, kHeads * kHeadDim)},
                                  last);
  }

  std::unique_ptr<Block> short_conv(bool last = false) {
    return short_conv_block(
        path(),
        {matrix(3 * padded(kHidden), kHidden), {3, numbers(4 * padded(kHidden))}, matrix(kHidden, kHidden)},
        last);
  }

  // They are squared ReLUs, and the shared one has a gate.
  std::unique_ptr<Block> latent_experts() {
    constexpr int kLatent = 40;
    constexpr Activation kSquared{Activation::Kind::relu2};
    const Gated routed{matrix(kFfn, kLatent), matrix(kLatent, kFfn), kSquared};
    return experts_block(path(0.1f),
                         {.router = matrix(padded(3) + padded(1), kHidden),
                          .routed = {routed, routed, routed},
                          .shared = Gated{matrix(kFfn, kHidden), matrix(kHidden, kFfn), kSquared},
                          .latent = std::pair{matrix(kLatent, kHidden), matrix(kHidden, kLatent)}},
                         {2, true});
  }

  std::unique_ptr<Block> gated_attention(int gates) {
    AttentionWeights weights = attention();
    weights.qkv = matrix(weights.qkv.outputs + padded(gates), kHidden);
    return attention_block(path(), {kHeads, 1, kHeadDim, 0, 0.2f}, {}, weights, {.gates = gates});
  }

 private:
  // Any codes but NaN's, with gains of 0 for the padding.
  Matrix with_codes(Matrix m, uint8_t* packed) {
    for (uint8_t* block = packed; block < packed + most_bytes(m); block += block_bytes(Format::fp8)) {
      std::generate_n(block, kBlock * kPanel, [&] { return uint8_t(int(number() * 128) & ~2); });
      const float scale = 0.3f + number() / 8;
      std::memcpy(block + kBlock * kPanel, &scale, sizeof scale);
    }
    std::vector<float>& gains = biases_.emplace_back(padded(m.outputs));
    std::generate_n(gains.begin(), m.outputs, [&] { return 1 + number() / 2; });
    m.gains = gains.data();
    return m;
  }

  Engine& engine_;
  const Format format_;
  uint64_t state_ = 1;
  std::deque<std::vector<uint8_t>> packed_;
  std::deque<std::vector<float>> biases_;
};

}  // namespace baton
