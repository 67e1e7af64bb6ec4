// The feed-forward blocks: one MLP, or a mixture of experts.

#include <algorithm>
#include <utility>

#include "blocks/gated.h"
#include "blocks/router.h"

namespace baton {
namespace {

// The input of `down`, for the normed residual.
Prepared activate_all(Engine& engine, Batch& batch, const Norm& norm, const Gated& weights) {
  const Prepared in = batch.prepare(engine, norm, weights.gate_up);
  const RowGroup all{&weights, 0, batch.rows};
  if (!engine.kernels.is_wide(weights.gate_up.format, batch.rows))
    return activate(engine, batch, weights, {&all, 1}, in);
  std::vector<RowGroup> chunks;
  for (int row = 0, rows = wide_rows(batch.rows); row < batch.rows; row += rows)
    chunks.push_back({&weights, row, std::min(rows, batch.rows - row)});
  return activate(engine, batch, weights, chunks, in);
}

// The dense block: down(activation(gate(x)) * up(x)).
class Mlp : public Block {
 public:
  Mlp(ResidualPath path, const Gated& weights)
      : Block(std::move(path), weights.gate_up.inputs), weights_(weights) {
    check_shapes(weights, hidden());
  }

  void run(Engine& engine, Batch& batch) override {
    batch.add(engine, path_, weights_.down, activate_all(engine, batch, path_.before, weights_));
  }

 private:
  const Gated weights_;
};

// The mixture-of-experts block. Rows are grouped by expert, so only the chosen experts are read, each once.
class Experts : public Block {
 public:
  Experts(ResidualPath path, ExpertWeights weights, Routing routing)
      : Block(std::move(path), weights.router.inputs),
        router_(weights.router),
        experts_(std::move(weights.routed)),
        shared_(weights.shared),
        norms_(std::move(weights.norms)),
        latent_(weights.latent),
        routing_(std::move(routing)),
        count_(int(experts_.size())),
        width_(latent_ ? latent_->first.outputs : hidden()),
        gates_shared_(shared_ && router_.outputs == padded(count_) + padded(1)) {
    require(count_ > 0 && (gates_shared_ || router_.outputs == count_),
            "the router does not fit the experts");
    check_routing(routing_, count_);
    require(!latent_ || (latent_->first.inputs == hidden() && latent_->second.inputs == width_ &&
                         latent_->second.outputs == hidden()),
            "the latent projections do not fit the experts");
    for (const Gated& expert : experts_) {
      check_shapes(expert, width_);
      const Gated& first = experts_[0];
      require(expert.down.takes_input_of(first.down) && expert.gate_up.takes_input_of(first.gate_up),
              "a layer's experts differ in shape or format");
    }
    if (shared_) check_shapes(*shared_, hidden());
    if (!norms_) return;
    for (const Norm* norm : {&norms_->router, &norms_->routed, &norms_->shared_after, &norms_->routed_after})
      require(shared_ && norm->size == hidden(), "the branches' norms do not fit the experts");
  }

  void run(Engine& engine, Batch& batch) override {
    route(engine, batch);
    group();
    Rows routed = run_routed(engine, batch);
    if (latent_) routed = widen(engine, batch, routed);
    const Rows shared = shared_ ? run_shared(engine, batch) : Rows();
    const Rows lines = engine.scratch(hidden());
    engine.each(Phase::rows, batch.rows, 2, [&](int begin, int end, int thread) {
      for (int r = begin; r < end; ++r) combine(engine, batch, r, routed, shared, lines[thread]);
    });
  }

 private:
  void route(Engine& engine, Batch& batch) {
    const Rows logits = batch.project(engine, norms_ ? norms_->router : path_.before, router_);
    visits_.resize(size_t(batch.rows) * routing_.chosen);
    shared_gains_.assign(batch.rows, 1);
    const Rows scratch = engine.scratch(2 * padded(count_));
    engine.each(Phase::rows, batch.rows, 8, [&](int begin, int end, int thread) {
      for (int r = begin; r < end; ++r) {
        if (!route_row(engine.kernels, routing_, count_, logits[r], scratch[thread],
                       &visits_[r * routing_.chosen]))
          batch.spoil(r);
        if (!gates_shared_) continue;
        engine.kernels.sigmoids(logits[r] + padded(count_), 16, scratch[thread]);
        shared_gains_[r] = scratch[thread][0];
      }
    });
  }

  // A result for each slot.
  Rows run_routed(Engine& engine, Batch& batch) const {
    const Gated& shape = experts_[0];
    const int slots = int(visits_.size()), chosen = routing_.chosen;
    const Norm& norm = norms_ ? norms_->routed : path_.before;
    const Rows narrow = latent_ ? batch.project(engine, norm, latent_->first) : Rows();
    const Prepared in = engine.room_for(shape.gate_up, slots);
    const Rows lines = engine.scratch(hidden());
    engine.each(Phase::rows, batch.rows, 2, [&](int begin, int end, int thread) {
      for (int r = begin; r < end; ++r) {
        auto slot = [&](int i) { return in.data + visits_[r * chosen + i].slot * in.stride; };
        if (!latent_) batch.read(engine, norm, r, lines[thread]);
        engine.prepare_row(shape.gate_up, latent_ ? narrow[r] : lines[thread], slot(0));
        for (int i = 1; i < chosen; ++i) std::copy_n(slot(0), in.stride, slot(i));
      }
    });
    const Rows results(batch.results, slots, width_);
    multiply_groups(engine, groups_, &Gated::down, activate(engine, batch, shape, groups_, in), results);
    return results;
  }

  void add_routed(const Engine& engine, int r, const Rows& routed, float gain, float* sum) const {
    for (const Visit& visit : std::span(visits_).subspan(r * routing_.chosen, routing_.chosen))
      engine.kernels.add_scaled(routed[visit.slot], visit.weight * gain, padded(width_), sum);
  }

  // From a latent result for each slot, a whole one for each row.
  Rows widen(Engine& engine, Batch& batch, const Rows& routed) const {
    const Prepared sums = engine.prepare(latent_->second, batch.rows, [&](int r, float* to) {
      std::fill_n(to, padded(width_), 0.0f);
      add_routed(engine, r, routed, 1, to);
    });
    const Rows results(batch.results, batch.rows, hidden());
    engine.multiply(latent_->second, sums, results.overwritten());
    return results;
  }

  Rows run_shared(Engine& engine, Batch& batch) const {
    const Rows results(batch.branch, batch.rows, hidden());
    engine.multiply(shared_->down, activate_all(engine, batch, path_.before, *shared_),
                    results.overwritten());
    return results;
  }

  // Where nothing stands between the experts and the residual, each result joins it directly.
  void combine(const Engine& engine, const Batch& batch, int r, const Rows& routed, const Rows& shared,
               float* line) const {
    const bool direct = !norms_ && !path_.after.size && path_.scale == 1;
    const int width = padded(hidden());
    const float gain = direct ? path_.gain : 1;
    float* sum = direct ? batch.residual[r] : line;
    if (!direct) std::fill_n(sum, width, 0.0f);
    latent_ ? engine.kernels.add_scaled(routed[r], gain, width, sum)
            : add_routed(engine, r, routed, gain, sum);
    if (norms_) {
      engine.normalise(norms_->routed_after, sum, sum);
      engine.normalise(norms_->shared_after, shared[r], shared[r]);
    }
    if (shared_) engine.kernels.add_scaled(shared[r], shared_gains_[r] * gain, width, sum);
    if (!direct) batch.add_row(engine, path_, sum, r);
  }

  void group() {
    next_slot_.assign(experts_.size(), 0);
    for (const Visit& visit : visits_) ++next_slot_[visit.expert];
    groups_.clear();
    for (int expert = 0, first = 0; expert < count_; ++expert) {
      const int rows = std::exchange(next_slot_[expert], first);
      if (rows) groups_.push_back({&experts_[expert], first, rows});
      first += rows;
    }
    for (Visit& visit : visits_) visit.slot = next_slot_[visit.expert]++;
  }

  const Matrix router_;
  const std::vector<Gated> experts_;
  const std::optional<Gated> shared_;
  const std::optional<BranchNorms> norms_;
  const std::optional<std::pair<Matrix, Matrix>> latent_;
  const Routing routing_;
  const int count_, width_;  // of the routed experts
  const bool gates_shared_;
  std::vector<float> shared_gains_;  // for each row
  std::vector<Visit> visits_;
  std::vector<RowGroup> groups_;  // of slots
  std::vector<int> next_slot_;
};

}  // namespace

std::unique_ptr<Block> mlp_block(ResidualPath path, const Gated& weights) {
  return std::make_unique<Mlp>(std::move(path), weights);
}

std::unique_ptr<Block> experts_block(ResidualPath path, ExpertWeights weights, Routing routing) {
  return std::make_unique<Experts>(std::move(path), std::move(weights), std::move(routing));
}

}  // namespace baton
