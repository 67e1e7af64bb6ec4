// From a text's rows to its vector or its score: any final norm, the pooling, and the dense layers.
#pragma once

#include <span>

#include "engine/engine.h"

namespace baton {

enum class PoolingMode { cls, max, mean, mean_sqrt_len_tokens, weightedmean, lasttoken };

struct Dense {
  enum class Activation { identity, tanh, sigmoid };
  Matrix matrix;
  Activation activation;
};

class Pooler {
 public:
  // `norm` may be empty.
  Pooler(Engine& engine, int hidden, Norm norm, std::vector<PoolingMode> modes, std::vector<Dense> dense);

  // Text i has the next counts[i] of `rows`, of which the first skipped[i] are not pooled. `out` is
  // [texts][outputs]. A text that meets a value that is not finite is all NaN.
  void pool(std::span<const float> rows, std::span<const int32_t> counts, std::span<const int32_t> skipped,
            std::span<float> out);

 private:
  // Of the rows from `begin` to `end`. `line` and `to` have room for padding.
  void reduce(PoolingMode mode, const float* rows, int begin, int end, float* line, float* to) const;

  Engine& engine_;
  const int hidden_;
  const Norm norm_;
  const std::vector<PoolingMode> modes_;
  const std::vector<Dense> dense_;
  int outputs_;
  Memory vectors_;
};

}  // namespace baton
