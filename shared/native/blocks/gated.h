// The first half of a feed-forward block: from its input to the input of `down`, for one or many sets of
// weights.
#pragma once

#include "blocks/block.h"

namespace baton {

// Rows that take the same weights.
struct RowGroup {
  const Gated* weights;
  int first, rows;

  Prepared of(const Prepared& all) const { return {all.data + first * all.stride, all.stride, rows}; }
};

void check_shapes(const Gated& weights, int hidden);

// The product of each group's rows and one of its matrices. The groups' weights are alike in shape and
// format.
void multiply_groups(Engine& engine, std::span<const RowGroup> groups, Matrix Gated::* which,
                     const Prepared& in, const Rows& to);

// activation(gate(x)) * up(x), prepared for `down`. Every group has the activation, the shapes and the
// formats of `shape`. It uses the batch's `projected` and `activated`.
Prepared activate(Engine& engine, Batch& batch, const Gated& shape, std::span<const RowGroup> groups,
                  const Prepared& in);

}  // namespace baton
