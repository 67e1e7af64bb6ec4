#include "blocks/gated.h"

#include <algorithm>

namespace baton {
namespace {

// With more rows in all, the products outgrow the caches before the activation could read them.
constexpr int kMostUnfusedRows = 32;
// The channels that are activated at once, where that follows the product directly.
constexpr int kSlice = kSuperBlock;

// Where up's outputs begin.
int up_column(const Gated& weights) {
  return weights.activation.reads_up() ? padded(weights.down.inputs) : 0;
}

// Calls body(group, begin, end, thread) over `count` items of each group.
template <class Body>
void each_group(Engine& engine, std::span<const RowGroup> groups, int count, int grain, const Body& body) {
  engine.each(Phase::products, int(groups.size()) * count, grain, [&](int begin, int end, int thread) {
    for (int g = begin / count; g * count < end; ++g)
      body(groups[g], std::max(0, begin - g * count), std::min(count, end - g * count), thread);
  });
}

// A thread takes some channels of both gate and up, and activates and prepares them while they are in its
// cache. `unit` channels are prepared together.
void activate_fused(Engine& engine, Batch& batch, const Gated& shape, std::span<const RowGroup> groups,
                    int unit, const Prepared& in, const Prepared& out) {
  const int width = padded(shape.down.inputs), up = up_column(shape), apart = up ? kSlice : 0;
  const bool direct = Engine::takes_floats(shape.down);
  const int most_rows = std::ranges::max(groups, {}, &RowGroup::rows).rows;
  const Rows slices(batch.projected, size_t(engine.pool.threads()) * most_rows, 2 * kSlice);
  each_group(engine, groups, width / unit, 1, [&](const RowGroup& group, int begin, int end, int thread) {
    const Rows gate = slices.from(size_t(thread) * most_rows * slices.stride);
    for (int first = begin * unit; first < end * unit; first += kSlice) {
      const int count = std::min(kSlice, end * unit - first);
      auto multiply = [&](int column, const Rows& to) {
        Destination shifted = to.overwritten();
        shifted.first_output = column;
        engine.multiply_panels(group.weights->gate_up, column / kPanel, (column + count) / kPanel,
                               group.of(in), shifted);
      };
      multiply(first, gate);
      if (up) multiply(up + first, gate.from(apart));
      for (int r = 0; r < group.rows; ++r) {
        uint8_t* row = out.data + (group.first + r) * out.stride;
        float* to = direct ? reinterpret_cast<float*>(row) + first : gate[r];
        engine.kernels.activate(shape.activation, gate[r], gate[r] + apart, count, to);
        if (!direct) engine.prepare_inputs(shape.down, first, count, to, row);
      }
    }
  });
}

}  // namespace

void check_shapes(const Gated& weights, int hidden) {
  const Matrix &gate_up = weights.gate_up, &down = weights.down;
  require(gate_up.inputs == hidden && down.outputs == hidden &&
              padded(gate_up.outputs) == up_column(weights) + padded(down.inputs),
          "a feed-forward block's matrices do not fit each other");
}

void multiply_groups(Engine& engine, std::span<const RowGroup> groups, Matrix Gated::* which,
                     const Prepared& in, const Rows& to) {
  if (in.rows == 0) return;
  const int panels = (groups[0].weights->*which).panels(), count = int(groups.size());
  each_group(engine, groups, panels, engine.grain(count * panels, in.rows / count),
             [&](const RowGroup& group, int begin, int end, int) {
               engine.multiply_panels(group.weights->*which, begin, end, group.of(in),
                                      to.from(group.first * to.stride).overwritten());
             });
}

Prepared activate(Engine& engine, Batch& batch, const Gated& shape, std::span<const RowGroup> groups,
                  const Prepared& in) {
  if (in.rows == 0) return in;
  const int width = padded(shape.down.inputs), up = up_column(shape);
  int unit = shape.down.widest_block();
  if (constexpr int kWide = kWidePanels * kPanel;
      engine.kernels.is_wide(shape.gate_up.format, in.rows) && width % kWide == 0)
    unit = std::max(unit, kWide);
  const bool splits_evenly = int(groups.size()) * width / unit >= 8 * engine.pool.threads();
  if (in.rows > kMostUnfusedRows && (splits_evenly || engine.pool.threads() == 1)) {
    const Prepared out = engine.room_for(shape.down, in.rows, batch.activated);
    activate_fused(engine, batch, shape, groups, unit, in, out);
    return out;
  }
  const Rows projected(batch.projected, in.rows, shape.gate_up.outputs);
  multiply_groups(engine, groups, &Gated::gate_up, in, projected);
  return engine.prepare(shape.down, in.rows, [&](int row, float* to) {
    engine.kernels.activate(shape.activation, projected[row], projected[row] + up, width, to);
  });
}

}  // namespace baton
