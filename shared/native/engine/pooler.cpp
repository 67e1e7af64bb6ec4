#include "engine/pooler.h"

namespace baton {

Pooler::Pooler(Engine& engine, int hidden, Norm norm, std::vector<PoolingMode> modes,
               std::vector<Dense> dense)
    : engine_(engine),
      hidden_(hidden),
      norm_(std::move(norm)),
      modes_(std::move(modes)),
      dense_(std::move(dense)) {
  require(hidden > 0 && !modes_.empty() && (norm_.size == 0 || norm_.size == hidden),
          "a pooler needs a mode, and a norm that fits the hidden size");
  outputs_ = hidden * int(modes_.size());
  for (const Dense& layer : dense_) {
    require(layer.matrix.inputs == outputs_, "a dense layer does not fit its input");
    outputs_ = layer.matrix.outputs;
  }
}

void Pooler::reduce(PoolingMode mode, const float* rows, int begin, int end, float* line, float* to) const {
  const int width = padded(hidden_);
  if (mode == PoolingMode::cls) end = begin + 1;
  if (mode == PoolingMode::lasttoken) begin = end - 1;
  std::fill_n(to, width, mode == PoolingMode::max ? -kInfinity : 0.0f);
  int64_t total = 0;
  for (int r = begin; r < end; ++r) {
    std::fill(std::copy_n(rows + size_t(r) * hidden_, hidden_, line), line + width, 0.0f);
    if (norm_.size) engine_.normalise(norm_, line, line);
    const int weight = mode == PoolingMode::weightedmean ? r + 1 : 1;
    total += weight;
    if (mode != PoolingMode::max) {
      engine_.kernels.add_scaled(line, float(weight), width, to);
    } else if (engine_.kernels.below(line, kInfinity, width)) {
      for (int i = 0; i < hidden_; ++i) to[i] = std::max(to[i], line[i]);
    } else {
      to[0] = kNan;
    }
  }
  if (mode == PoolingMode::max) return;
  const float divisor =
      mode == PoolingMode::mean_sqrt_len_tokens ? __builtin_sqrtf(float(total)) : float(total);
  for (int i = 0; i < hidden_; ++i) to[i] /= divisor;
}

void Pooler::pool(std::span<const float> rows, std::span<const int32_t> counts,
                  std::span<const int32_t> skipped, std::span<float> out) {
  const int texts = int(counts.size());
  require(skipped.size() == counts.size() && out.size() == counts.size() * outputs_,
          "the result does not fit the texts");
  std::vector<size_t> starts(texts + 1);
  for (int t = 0; t < texts; ++t) {
    require(skipped[t] >= 0 && skipped[t] < counts[t], "a text has no row to pool");
    starts[t + 1] = starts[t] + size_t(counts[t]) * hidden_;
  }
  require(rows.size() == starts[texts], "the rows do not fit the texts");

  const Pool::Step step(engine_.pool);
  const KernelSet& kernels = engine_.kernels;
  int width = hidden_ * int(modes_.size());
  Rows vectors(vectors_, texts, width);
  const Rows lines = engine_.scratch(2 * padded(hidden_));
  engine_.each(Phase::sampling, texts, 1, [&](int begin, int end, int thread) {
    float *line = lines[thread], *pooled = line + padded(hidden_);
    for (int t = begin; t < end; ++t) {
      float* to = vectors[t];
      for (PoolingMode mode : modes_) {
        reduce(mode, &rows[starts[t]], skipped[t], counts[t], line, pooled);
        to = std::copy_n(pooled, hidden_, to);
      }
      std::fill(to, vectors[t] + padded(width), 0.0f);
    }
  });
  for (const auto& [matrix, activation] : dense_) {
    const Prepared in =
        engine_.prepare(matrix, texts, [&](int t, float* to) { std::copy_n(vectors[t], width, to); });
    vectors = Rows(vectors_, texts, width = matrix.outputs);
    engine_.multiply(matrix, in, vectors.overwritten());
    for (int t = 0; t < texts; ++t) {
      if (!kernels.below(vectors[t], kInfinity, padded(width))) continue;  // an activation would hide it
      if (activation == Dense::Activation::tanh) kernels.soft_cap(vectors[t], 1, padded(width));
      if (activation == Dense::Activation::sigmoid) kernels.sigmoids(vectors[t], padded(width), vectors[t]);
    }
  }
  for (int t = 0; t < texts; ++t) {
    float* to = &out[size_t(t) * width];
    std::copy_n(vectors[t], width, to);
    if (!kernels.below(vectors[t], kInfinity, padded(width))) std::fill_n(to, width, kNan);
  }
}

}  // namespace baton
