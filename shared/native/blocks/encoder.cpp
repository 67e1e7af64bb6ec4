// The blocks that only encoders have. Each of their spans is a whole sequence, so they keep nothing.

#include <algorithm>

#include "blocks/bidirectional.h"

namespace baton {
namespace {

constexpr int kTaskRows = 512;  // enough to pay for laying out a head's keys and values

class InputEmbedding : public Block {
 public:
  InputEmbedding(ResidualPath path, int width, std::vector<Source> tables)
      : Block(std::move(path), width), tables_(std::move(tables)) {
    for (const Source& table : tables_)
      require(table.inputs == hidden(), "a table does not fit the hidden size");
  }

  void run(Engine& engine, Batch& batch) override {
    const size_t count = tables_.size();
    require(batch.entries.size() == batch.rows * count, "each row needs an entry of each table");
    for (size_t i = 0; i < batch.entries.size(); ++i)
      require(batch.entries[i] >= 0 && batch.entries[i] < tables_[i % count].outputs,
              "an entry is outside its table");
    const int width = padded(hidden());
    const Rows lines = engine.scratch(2 * width);
    engine.each(Phase::rows, batch.rows, 4, [&](int begin, int end, int thread) {
      float *sum = lines[thread], *entry = sum + width;
      std::fill_n(sum, 2 * width, 0.0f);
      for (int r = begin; r < end; ++r) {
        for (size_t t = 0; t < count; ++t) {
          widen(tables_[t], batch.entries[r * count + t], 0, hidden(), 1, t ? entry : sum);
          if (t) engine.kernels.add_scaled(entry, 1, width, sum);
        }
        batch.add_row(engine, path_, sum, r);
      }
    });
  }

 private:
  const std::vector<Source> tables_;
};

class BidirectionalAttention : public Block {
 public:
  BidirectionalAttention(ResidualPath path, const BidirectionalShape& shape, Rope rope,
                         AttentionWeights weights, bool last)
      : Block(std::move(path), weights.qkv.inputs),
        shape_(shape),
        rope_(std::move(rope)),
        weights_(std::move(weights)),
        last_(last),
        keys_(keys_at(shape)),
        values_(values_at(shape)) {
    check_bidirectional(shape, weights_, hidden());
    rope_.check(shape.head_dim);
  }

  bool bidirectional() const override { return true; }

  void run(Engine& engine, Batch& batch) override {
    const Rows qkv = batch.project(engine, path_.before, weights_.qkv);
    turn_and_check(engine, batch, qkv);
    const Rows results(batch.results, batch.rows, weights_.output.inputs);
    attend(engine, batch, qkv, results);
    if (last_) batch.drop_unwanted();
    batch.add(engine, path_, weights_.output, engine.prepare(weights_.output, batch.rows, results));
  }

 private:
  // Some queries of one sequence.
  struct Task {
    int row, result;  // of the sequence's first position, in the step and among the rows that go on
    int length, begin, end;
  };

  void turn_and_check(Engine& engine, Batch& batch, const Rows& qkv) {
    const int dim = shape_.head_dim;
    const Rows angles = rope_.pairs() ? batch.angles_for(engine, rope_, batch.positions()) : Rows();
    auto turn = [&](float* head, const Norm& norm, int r) {
      normalise_head(engine, norm, head);
      if (rope_.pairs()) rope_.turn(engine.kernels, angles[r], 1, dim, head);
    };
    engine.each(Phase::rows, batch.rows, 4, [&](int begin, int end, int) {
      for (int r = begin; r < end; ++r) {
        for (int h = 0; h < shape_.heads; ++h) turn(qkv[r] + h * dim, weights_.query_norm, r);
        for (int h = 0; h < shape_.kv_heads; ++h) turn(qkv[r] + keys_ + h * dim, weights_.key_norm, r);
        expose_overflow(engine, shape_, qkv[r]);
      }
    });
  }

  void attend(Engine& engine, const Batch& batch, const Rows& qkv, const Rows& results) {
    tasks_.clear();
    int row = 0, result = 0, longest = 0;
    for (const Span& span : batch.spans) {
      const int queries = last_ ? span.wanted : span.count;
      for (int begin = 0; begin < queries; begin += kTaskRows)
        tasks_.push_back({row, result, span.count, begin, std::min(queries, begin + kTaskRows)});
      row += span.count, result += queries, longest = std::max(longest, span.count);
    }
    const int dim = shape_.head_dim, heads = shape_.heads;
    const Rows scratch = engine.scratch(bidirectional_floats(longest, dim));
    engine.each(Phase::attention, int(tasks_.size()) * heads, 1, [&](int begin, int end, int thread) {
      for (int item = begin; item < end; ++item) {
        const Task& task = tasks_[item / heads];
        const int own = item % heads * dim, shared = item % heads / (heads / shape_.kv_heads) * dim;
        const float* first = qkv[task.row];
        engine.kernels.attend_bidirectional({first + own, first + keys_ + shared, first + values_ + shared,
                                             qkv.stride, results[task.result] + own, results.stride, dim,
                                             task.length, shape_.radius, shape_.scale, task.begin, task.end},
                                            scratch[thread]);
      }
    });
  }

  const BidirectionalShape shape_;
  const Rope rope_;
  const AttentionWeights weights_;
  const bool last_;
  const int keys_, values_;  // where they begin among qkv's outputs
  std::vector<Task> tasks_;
};

}  // namespace

std::unique_ptr<Block> input_embedding_block(ResidualPath path, std::vector<Source> tables) {
  const int width = tables.empty() ? path.sum.size : tables[0].inputs;
  return std::make_unique<InputEmbedding>(std::move(path), width, std::move(tables));
}

std::unique_ptr<Block> bidirectional_attention_block(ResidualPath path, const BidirectionalShape& shape,
                                                     Rope rope, AttentionWeights weights, bool last) {
  return std::make_unique<BidirectionalAttention>(std::move(path), shape, std::move(rope), std::move(weights),
                                                  last);
}

}  // namespace baton
