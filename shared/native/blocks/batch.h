// The step in progress, and the ways in which blocks read its residual stream and add to it.
#pragma once

#include <deque>

#include "blocks/attention_plan.h"
#include "blocks/rope.h"
#include "engine/engine.h"

namespace baton {

// What layers of one kind share, made once a step. Values outlive the step so that their storage is reused.
template <class Key, class Value>
class StepCache {
 public:
  void start_step() { made_ = 0; }

  // Calls make(value) if the key is new in this step. Valid until the next step.
  template <class Make>
  const Value& get(const Key& key, const Make& make) {
    for (size_t i = 0; i < made_; ++i) {
      if (entries_[i].first == key) return entries_[i].second;
    }
    if (made_ == entries_.size()) entries_.emplace_back();
    auto& entry = entries_[made_++];
    entry.first = key;
    make(entry.second);
    return entry.second;
  }

 private:
  std::deque<std::pair<Key, Value>> entries_;
  size_t made_ = 0;
};

// How a block meets the residual stream: x = sum((x + gain * after(body(before(x)))) * scale).
struct ResidualPath {
  Norm before, after;  // empty where there is none
  float gain = 1, scale = 1;
  Norm sum = {};

  void check(int hidden) const {
    for (const Norm* norm : {&before, &after, &sum})
      require(norm->size == 0 || norm->size == hidden, "a norm does not fit the hidden size");
  }
};

constexpr int kMaxTentativeRows = 16;

// One sequence's rows, as recurrent layers see them. Its lasting state moves from `start` to `settled`.
struct StateSpan {
  int start, position, settled, end;
  int first_row;     // of the step
  int slot, source;  // `source` has the state at `start`, and the inputs from there to `position`
  std::vector<std::pair<int, int>> snapshots;  // position and slot
};

class Block;

struct Batch {
  std::vector<Span> spans;
  std::vector<Span> window_spans;  // the same rows, with the sliding layers' pages; -1 is one that was let go
  std::vector<StateSpan> states;   // the same rows again, if any block is recurrent; until rows are dropped
  int rows = 0;
  int hidden = 0;
  bool only_wanted = false;    // the other rows have been dropped
  bool bidirectional = false;  // each span is a whole sequence, and wants its first rows
  Rows residual;
  std::span<const int32_t> entries;  // for an input embedding: each row's entry in each of its tables
  // Only where layers have embeddings of their own: each row's token, and its residual before the first
  // layer.
  std::vector<int32_t> tokens;
  Rows embedded;
  std::vector<int32_t> rope_axes;  // for Rotations::make

  StepCache<Rope, Rotations> rotations;
  StepCache<std::pair<AttentionShape, bool>, AttentionPlan> plans;  // by shape, and whether it drops rows
  const Block* indexer = nullptr;                                   // whose choice `chosen_positions` holds
  Memory chosen_pages, chosen_positions;
  Memory projected, activated, results, branch, head_rows,
      position_scores;  // scratch space that any block may use

  const std::vector<Span>& spans_for(const AttentionShape& shape) const {
    return shape.window ? window_spans : spans;
  }

  const AttentionPlan& plan_for(const AttentionShape& shape, bool dropping) {
    return plans.get({shape, dropping},
                     [&](AttentionPlan& plan) { plan.make(spans_for(shape), shape, dropping); });
  }

  // A plan with no tasks, for `angles_for`.
  const AttentionPlan& positions() {
    return plans.get({}, [&](AttentionPlan& plan) {
      plan.rows.clear();
      plan.list_rows(spans, {}, false);
    });
  }

  // `plan` has every row.
  Rows angles_for(Engine& engine, const Rope& rope, const AttentionPlan& plan) {
    auto make = [&](Rotations& each) { each.make(engine, rope, plan, spans, rope_axes); };
    return rotations.get(rope, make).angles;
  }

  // One row of the residual, through a norm that may be empty.
  void read(const Engine& engine, const Norm& norm, int row, float* to) const {
    if (norm.size) return engine.normalise(norm, residual[row], to);
    std::copy_n(residual[row], hidden, to);
  }

  // The normed residual, for `m`.
  Prepared prepare(Engine& engine, const Norm& norm, const Matrix& m) const {
    if (!norm.size) return engine.prepare(m, rows, residual);
    return engine.prepare(m, rows, [&](int row, float* line) { read(engine, norm, row, line); });
  }

  // The normed residual times `m`, held in `projected` or in `memory`.
  Rows project(Engine& engine, const Norm& norm, const Matrix& m) {
    return project(engine, norm, m, projected);
  }
  Rows project(Engine& engine, const Norm& norm, const Matrix& m, Memory& memory) const {
    const Rows to(memory, rows, m.outputs);
    engine.multiply(m, prepare(engine, norm, m), to.overwritten());
    return to;
  }

  // Ends a block with the product of `m` and `in`.
  void add(Engine& engine, const ResidualPath& path, const Matrix& m, const Prepared& in);
  // Ends a block for one row with `result`, which is overwritten.
  void add_row(const Engine& engine, const ResidualPath& path, float* result, int row) const;

  // Keeps the rows that the sampler wants, once no later block needs the others. Plans and angles lapse.
  void drop_unwanted();

  // For a row that met a value that is not finite. Every later block keeps the NaN, and the head reports it.
  void spoil(int row) const { residual[row][0] = kNan; }
};

}  // namespace baton
