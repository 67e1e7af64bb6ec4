// The blocks that keep a matrix for each head: Gated DeltaNet and Mamba-2.
//
// A step runs the kept rows of each sequence again, from their stored inputs, and then its own. Rows up to
// the settled position change the slot's matrices, and the tentative ones after it change only a copy.

#include <cmath>
#include <utility>

#include "blocks/state_slots.h"

namespace baton {
namespace {

// Normalises some channels of a row in place, and leaves those after them as they are.
void normalise_part(const Engine& engine, const Norm& norm, float* part) {
  const int padding = round_up(norm.size, 16) - norm.size;
  float after[16];
  std::copy_n(part + norm.size, padding, after);
  std::fill_n(part + norm.size, padding, 0.0f);
  engine.normalise(norm, part, part);
  std::copy_n(after, padding, part + norm.size);
}

// An RMS norm that divides by sqrt(sum of squares + 1e-6), and multiplies by `gain`.
Norm l2_norm(int size, float gain) {
  return Norm(std::vector(size, gain / std::sqrt(float(size))), 1e-6f / float(size));
}

const LinearShape& checked(const LinearShape& shape) {
  constexpr int kMost = 1024;
  for (int size : {shape.key_heads, shape.value_heads, shape.key_dim, shape.value_dim})
    require(size > 0 && size <= kMost, "a recurrent layer takes up to 1,024 heads of up to 1,024 channels");
  require(shape.value_heads % shape.key_heads == 0, "the value heads do not divide among the key heads");
  return shape;
}

class LinearAttention : public Block {
 public:
  LinearAttention(ResidualPath path, const LinearShape& shape, LinearWeights weights, bool last)
      : Block(std::move(path), weights.input.inputs),
        shape_(checked(shape)),
        weights_(std::move(weights)),
        last_(last),
        keys_(padded(shape.key_heads * shape.key_dim)),
        values_(padded(shape.value_heads * shape.value_dim)),
        heads_(padded(shape.value_heads)),
        width_(round_up(shape.value_dim, 16)),
        matrix_floats_(size_t(shape.key_dim) * width_),
        query_norm_(l2_norm(shape.key_dim, 1 / std::sqrt(float(shape.key_dim)))),
        key_norm_(l2_norm(shape.key_dim, 1)),
        slots_(std::move(weights_.convolution), channels() + rate_floats(),
               shape.value_heads * matrix_floats_) {
    check();
    for (auto* each : {&weights_.step_bias, &weights_.decay_log, &weights_.skip}) each->resize(heads_);
  }

  bool recurrent() const override { return true; }
  void reserve(CacheSizes sizes, size_t stagger) override { slots_.reserve(sizes.slots, stagger); }

  void run(Engine& engine, Batch& batch) override {
    const Rows projected = project(engine, batch), inputs = projected.from(values_);
    rows_.clear();
    firsts_.clear();
    for (const StateSpan& span : batch.states) {
      firsts_.push_back(int(rows_.size()));
      for (int position = span.start; position < span.end; ++position) rows_.push_back({&span, position});
    }
    const Rows mixed(batch.results, rows_.size(), results_column() + shape_.value_heads * width_);
    engine.each(Phase::rows, int(rows_.size()), 1, [&](int begin, int end, int) {
      for (int r = begin; r < end; ++r) mix(engine, rows_[r], inputs, mixed[r]);
    });

    const Rows copies = engine.scratch(int(matrix_floats_));
    const int items = shape_.value_heads + 1;
    engine.each(Phase::attention, int(batch.states.size()) * items, 1, [&](int begin, int end, int thread) {
      for (int item = begin; item < end; ++item) {
        const StateSpan& span = batch.states[item / items];
        if (const int head = item % items; head < shape_.value_heads)
          scan(engine.kernels, span, head, mixed.from(firsts_[item / items] * mixed.stride), copies[thread]);
        else
          slots_.keep_inputs(span, inputs);
      }
    });

    list_onward_rows(batch, last_, rows_);
    const Prepared gated = engine.prepare(weights_.output, int(rows_.size()), [&](int r, float* to) {
      const StateRow& row = rows_[r];
      const float* own = mixed[firsts_[row.span - batch.states.data()] + row.position - row.span->start];
      finish(engine, own + results_column(), projected[row.in_step()], to);
    });
    if (last_) batch.drop_unwanted();
    batch.add(engine, path_, weights_.output, gated);
  }

 private:
  // A projected row is the gate, and then the inputs: the convolution's channels and the rates.
  // A mixed row is the convolved channels, each head's decay, each head's strength, and the heads' results.
  int channels() const { return 2 * keys_ + values_; }
  int rate_floats() const { return (1 + shape_.delta_rule) * heads_; }
  int results_column() const { return channels() + 2 * heads_; }

  void check() const {
    const int values = shape_.value_heads * shape_.value_dim;
    require(weights_.input.outputs == values_ + channels() && weights_.rates.inputs == hidden() &&
                padded(weights_.rates.outputs) == rate_floats() && weights_.output.inputs == values &&
                weights_.output.outputs == hidden(),
            "a recurrent block's matrices do not fit its heads");
    slots_.check_channels(channels());
    const size_t heads = shape_.value_heads;
    require(weights_.step_bias.size() == heads && weights_.decay_log.size() == heads &&
                weights_.skip.size() == (shape_.delta_rule ? 0 : heads),
            "a recurrent block's vectors do not fit its heads");
    int normed = 0;
    for (const Norm& norm : weights_.norms) normed += norm.size;
    require(normed == values, "a recurrent block's norms do not fit its heads");
  }

  Rows project(Engine& engine, Batch& batch) const {
    const Matrix &input = weights_.input, &rates = weights_.rates;
    const Rows to(batch.projected, batch.rows, input.outputs + rate_floats());
    const Prepared normed = batch.prepare(engine, path_.before, input);
    engine.multiply(input, normed, to.overwritten());
    engine.multiply(rates, rates.takes_input_of(input) ? normed : batch.prepare(engine, path_.before, rates),
                    to.from(input.outputs).overwritten());
    return to;
  }

  void mix(const Engine& engine, const StateRow& row, const Rows& inputs, float* to) const {
    const KernelSet& kernels = engine.kernels;
    slots_.convolve(kernels, *row.span, inputs, row.position, true, to);
    const float* rates = slots_.input(*row.span, inputs, row.position) + channels();
    float *decays = to + channels(), *strengths = decays + heads_;
    kernels.decays(
        {weights_.step_bias.data(), weights_.decay_log.data(), shape_.least_step, shape_.most_step}, rates,
        heads_, strengths, decays);
    if (!shape_.delta_rule) return;
    kernels.sigmoids(rates + heads_, heads_, strengths);
    for (int h = 0; h < shape_.key_heads; ++h) {
      normalise_part(engine, query_norm_, to + h * shape_.key_dim);
      normalise_part(engine, key_norm_, to + keys_ + h * shape_.key_dim);
    }
  }

  // `mixed` begins with the row at the span's start.
  void scan(const KernelSet& kernels, const StateSpan& span, int head, const Rows& mixed, float* copy) const {
    auto matrix = [&](int slot) { return slots_.matrices(slot) + head * matrix_floats_; };
    const int sharing = shape_.value_heads / shape_.key_heads;
    const int key = (shape_.tiled ? head % shape_.key_heads : head / sharing) * shape_.key_dim;
    float* const lasting = matrix(span.slot);
    if (span.start == 0) std::fill_n(lasting, matrix_floats_, 0.0f);
    const float* from = span.start ? matrix(span.source) : lasting;
    int position = span.start;
    auto advance = [&](int end, float* to) {
      float* row = mixed[position - span.start];
      if (position < end) {
        kernels.scan({.from = from,
                      .to = to,
                      .key_dim = shape_.key_dim,
                      .width = width_,
                      .delta_rule = shape_.delta_rule,
                      .skip = weights_.skip[head],
                      .rows = end - position,
                      .stride = mixed.stride,
                      .query = row + key,
                      .key = row + keys_ + key,
                      .value = row + 2 * keys_ + head * shape_.value_dim,
                      .decay = row + channels() + head,
                      .strength = row + channels() + heads_ + head,
                      .result = row + results_column() + head * width_});
      } else if (from != to) {
        std::copy_n(from, matrix_floats_, to);
      }
      position = end, from = to;
    };
    for (const auto& [at, slot] : span.snapshots) {
      advance(at, lasting);
      std::copy_n(lasting, matrix_floats_, matrix(slot));
    }
    advance(span.settled, lasting);
    if (position < span.end) advance(span.end, copy);
  }

  void finish(const Engine& engine, const float* results, const float* gate, float* to) const {
    for (int h = 0; h < shape_.value_heads; ++h)
      std::copy_n(results + h * width_, shape_.value_dim, to + h * shape_.value_dim);
    auto open_gate = [&] { engine.kernels.activate({Activation::Kind::silu}, gate, to, values_, to); };
    if (!shape_.delta_rule) open_gate();
    float* part = to;
    for (const Norm& norm : weights_.norms)
      normalise_part(engine, norm, std::exchange(part, part + norm.size));
    if (shape_.delta_rule) open_gate();
  }

  const LinearShape shape_;
  LinearWeights weights_;
  const bool last_;
  const int keys_, values_, heads_;  // the widths of those parts of a row, padded
  const int width_;                  // value_dim, rounded up to 16
  const size_t matrix_floats_;
  const Norm query_norm_, key_norm_;
  StateSlots slots_;
  std::vector<StateRow> rows_;
  std::vector<int> firsts_;  // each span's first mixed row
};

}  // namespace

std::unique_ptr<Block> linear_attention_block(ResidualPath path, const LinearShape& shape,
                                              LinearWeights weights, bool last) {
  return std::make_unique<LinearAttention>(std::move(path), shape, std::move(weights), last);
}

}  // namespace baton
