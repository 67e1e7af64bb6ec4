#include "engine/experts.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/sampling.h"

namespace baton {

Experts::Experts(Norm norm, const Matrix& router, std::vector<Gated> experts, const Routing& routing,
                 float gain)
    : norm_(std::move(norm)), router_(router), experts_(std::move(experts)), routing_(routing), gain_(gain) {
  require(router.inputs == norm_.size && size_t(router.outputs) == experts_.size(),
          "the router does not fit the experts");
  require(routing.chosen > 0 && routing.chosen <= router.outputs, "a row cannot choose that many experts");
  for (const Gated& expert : experts_) {
    expert.check(norm_.size);
    const Gated& first = experts_[0];
    require(expert.down.inputs == first.down.inputs && expert.down.format == first.down.format &&
                expert.gate_up.format == first.gate_up.format,
            "a layer's experts differ in shape or format");
  }
}

bool Experts::choose(const KernelSet& kernels, float* logits, float* weights, Visit* visits) const {
  constexpr float kTaken = -std::numeric_limits<float>::infinity();
  const int count = router_.outputs, width = padded(count);
  kernels.scale_clamp(logits, 1, kLogitLimit, width);
  const bool finite = kernels.below(logits, kLogitLimit, width);
  std::fill(logits + count, logits + width, kTaken);
  const float of_all = kernels.exponentials(logits, kernels.maximum(logits, width), 1, width, weights);
  for (int i = 0; i < routing_.chosen; ++i) *std::max_element(logits, logits + count) = kTaken;
  float of_chosen = 0;
  for (int expert = 0, i = 0; expert < count; ++expert) {
    if (logits[expert] != kTaken) continue;
    visits[i++] = {expert, weights[expert], 0};
    of_chosen += weights[expert];
  }
  for (int i = 0; i < routing_.chosen; ++i) visits[i].weight /= routing_.renormalise ? of_chosen : of_all;
  return finite;
}

void Experts::route(Engine& engine, Batch& batch) {
  const Rows logits(batch.projected, batch.rows, router_.outputs);
  engine.multiply(router_, engine.prepare_normalised(router_, norm_, batch.residual, batch.rows),
                  logits.overwritten());
  visits_.resize(size_t(batch.rows) * routing_.chosen);
  const Rows weights = engine.scratch(router_.outputs);
  engine.each(Phase::rows, batch.rows, 8, [&](int begin, int end, int thread) {
    for (int r = begin; r < end; ++r) {
      if (!choose(engine.kernels, logits[r], weights[thread], &visits_[r * routing_.chosen])) batch.spoil(r);
    }
  });
}

void Experts::group() {
  next_slot_.assign(experts_.size(), 0);
  for (const Visit& visit : visits_) ++next_slot_[visit.expert];
  groups_.clear();
  for (int expert = 0, first = 0; expert < router_.outputs; ++expert) {
    const int rows = std::exchange(next_slot_[expert], first);
    if (rows) groups_.push_back({expert, first, rows});
    first += rows;
  }
  for (Visit& visit : visits_) visit.slot = next_slot_[visit.expert]++;
}

void Experts::multiply(Engine& engine, Matrix Gated::* which, const Prepared& in, const Rows& to) const {
  const int panels = (experts_[0].*which).panels();
  const int groups = int(groups_.size()),
            grain = engine.grain(groups * panels, in.rows / std::max(1, groups));
  engine.each(Phase::products, groups * panels, grain, [&](int begin, int end, int) {
    for (int g = begin / panels; g * panels < end; ++g) {
      const Group& group = groups_[g];
      engine.kernels.multiply(
          experts_[group.expert].*which, std::max(0, begin - g * panels), std::min(panels, end - g * panels),
          {in.data + group.first * in.stride, in.stride, group.rows}, {to[group.first], to.stride, false, 1});
    }
  });
}

void Experts::run(Engine& engine, Batch& batch) {
  route(engine, batch);
  group();
  const Gated& shape = experts_[0];
  const int slots = int(visits_.size()), chosen = routing_.chosen;

  const Prepared in = engine.room_for(shape.gate_up, slots);
  const Rows lines = engine.scratch(norm_.size);
  engine.each(Phase::rows, batch.rows, 2, [&](int begin, int end, int thread) {
    for (int r = begin; r < end; ++r) {
      auto slot = [&](int i) { return in.data + visits_[r * chosen + i].slot * in.stride; };
      engine.normalise(norm_, batch.residual[r], lines[thread]);
      engine.prepare_row(shape.gate_up, lines[thread], slot(0));
      for (int i = 1; i < chosen; ++i) std::copy_n(slot(0), in.stride, slot(i));
    }
  });

  const Rows projected(batch.projected, slots, shape.gate_up.outputs),
      results(batch.results, slots, norm_.size);
  multiply(engine, &Gated::gate_up, in, projected);
  multiply(engine, &Gated::down, shape.activate(engine, projected, slots), results);
  engine.each(Phase::rows, batch.rows, 2, [&](int begin, int end, int) {
    for (int i = begin * chosen; i < end * chosen; ++i) {
      engine.kernels.add_scaled(results[visits_[i].slot], visits_[i].weight * gain_, padded(norm_.size),
                                batch.residual[i / chosen]);
    }
  });
}

}  // namespace baton
