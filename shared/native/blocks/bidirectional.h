// What an encoder's attention and a tower's share. A row of `qkv` has the queries, keys and values, each
// padded.
#pragma once

#include "blocks/block.h"

namespace baton {

inline int keys_at(const BidirectionalShape& shape) { return padded(shape.heads * shape.head_dim); }
inline int values_at(const BidirectionalShape& shape) {
  return keys_at(shape) + padded(shape.kv_heads * shape.head_dim);
}

inline void check_bidirectional(const BidirectionalShape& shape, const AttentionWeights& weights,
                                int hidden) {
  require(shape.head_dim > 0 && shape.head_dim <= kMaxHeadWidth && shape.kv_heads > 0 && shape.heads > 0 &&
              shape.heads % shape.kv_heads == 0 && shape.radius >= 0 && shape.scale > 0,
          "an attention block's shape is out of range");
  require(weights.qkv.inputs == hidden &&
              padded(weights.qkv.outputs) == 2 * values_at(shape) - keys_at(shape) &&
              weights.output.inputs == shape.heads * shape.head_dim && weights.output.outputs == hidden,
          "an attention block's matrices do not fit its heads");
  for (const Norm* norm : {&weights.query_norm, &weights.key_norm, &weights.value_norm})
    require(norm->size == 0 || norm->size == shape.head_dim, "a head's norm does not fit the head");
}

// In place, though other heads follow it with no padding. The norm may be empty.
inline void normalise_head(const Engine& engine, const Norm& norm, float* head) {
  if (!norm.size) return;
  float own[kMaxHeadWidth];
  std::fill(std::copy_n(head, norm.size, own), own + padded(norm.size), 0.0f);
  engine.normalise(norm, own, own);
  std::copy_n(own, norm.size, head);
}

// A softmax would hide a bad score, but no sum hides a bad value.
inline void expose_overflow(const Engine& engine, const BidirectionalShape& shape, float* row) {
  constexpr float kElementLimit = 1e17f;  // below it no score can overflow
  if (!engine.kernels.below(row, kElementLimit, values_at(shape))) row[values_at(shape)] = kNan;
}

}  // namespace baton
