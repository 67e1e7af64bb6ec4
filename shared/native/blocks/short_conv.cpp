// The short convolution block: output(output_gate(x) * conv(input_gate(x) * input(x))).

#include "blocks/state_slots.h"

namespace baton {
namespace {

class ShortConv : public Block {
 public:
  ShortConv(ResidualPath path, ShortConvWeights weights, bool last)
      : Block(std::move(path), weights.input.inputs),
        input_(weights.input),
        output_(weights.output),
        width_(padded(output_.inputs)),
        last_(last),
        slots_(std::move(weights.convolution), width_, 0) {
    require(input_.outputs == 3 * width_ && output_.outputs == hidden(),
            "a convolution block's matrices do not fit each other");
    slots_.check_channels(width_);
  }

  bool recurrent() const override { return true; }
  void reserve(CacheSizes sizes, size_t stagger) override { slots_.reserve(sizes.slots, stagger); }

  void run(Engine& engine, Batch& batch) override {
    constexpr Activation kProduct{Activation::Kind::linear};
    const KernelSet& kernels = engine.kernels;
    const Rows projected = batch.project(engine, path_.before, input_);
    engine.each(Phase::rows, batch.rows, 4, [&](int begin, int end, int) {
      for (int r = begin; r < end; ++r)
        kernels.activate(kProduct, projected[r] + width_, projected[r], width_, projected[r]);
    });
    list_onward_rows(batch, last_, rows_);
    const Prepared gated = engine.prepare(output_, int(rows_.size()), [&](int r, float* to) {
      const StateRow& row = rows_[r];
      slots_.convolve(kernels, *row.span, projected, row.position, false, to);
      kernels.activate(kProduct, projected[row.in_step()] + 2 * width_, to, width_, to);
    });
    engine.each(Phase::rows, int(batch.states.size()), 4, [&](int begin, int end, int) {
      for (int i = begin; i < end; ++i) slots_.keep_inputs(batch.states[i], projected);
    });
    if (last_) batch.drop_unwanted();
    batch.add(engine, path_, output_, gated);
  }

 private:
  const Matrix input_, output_;
  const int width_;
  const bool last_;
  StateSlots slots_;
  std::vector<StateRow> rows_;
};

}  // namespace

std::unique_ptr<Block> short_conv_block(ResidualPath path, ShortConvWeights weights, bool last) {
  return std::make_unique<ShortConv>(std::move(path), std::move(weights), last);
}

}  // namespace baton
