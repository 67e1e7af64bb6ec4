#include "blocks/router.h"

#include <algorithm>
#include <cmath>

#include "engine/sampling.h"

namespace baton {
namespace {

constexpr float kTaken = -kInfinity, kLeftOut = -3e38f;  // below every score

void take_best(float* scores, int count, int wanted) {
  for (int i = 0; i < wanted; ++i) *std::max_element(scores, scores + count) = kTaken;
}

void keep_best_groups(const Routing& routing, int experts, float* scores, float* group_scores) {
  const int size = experts / routing.groups;
  for (int group = 0; group < routing.groups; ++group) {
    float best = kLeftOut, second = kLeftOut;
    for (float score : std::span(scores + group * size, size)) {
      second = std::max(second, std::min(best, score));
      best = std::max(best, score);
    }
    group_scores[group] = best + second;
  }
  take_best(group_scores, routing.groups, routing.kept_groups);
  for (int group = 0; group < routing.groups; ++group) {
    if (group_scores[group] != kTaken) std::fill_n(scores + group * size, size, kLeftOut);
  }
}

}  // namespace

void check_routing(const Routing& routing, int experts) {
  const int groups = routing.groups, kept = routing.kept_groups;
  require(kept > 0 && kept <= groups && experts % groups == 0 && (kept == groups || experts / groups >= 2),
          "the experts do not form such groups");
  require(routing.chosen > 0 && routing.chosen <= experts / groups * kept,
          "a row cannot choose that many experts");
  for (const auto* each : {&routing.expert_gains, &routing.choice_bias})
    require(each->empty() || int(each->size()) == experts, "the router does not fit the experts");
  for (float bias : routing.choice_bias)
    require(std::abs(bias) < kLogitLimit, "a router's bias is out of range");
}

bool route_row(const KernelSet& kernels, const Routing& routing, int experts, float* logits, float* scratch,
               Visit* visits) {
  const int width = padded(experts);
  kernels.scale_clamp(logits, routing.router_gain, kLogitLimit, width);
  const bool finite = kernels.below(logits, kLogitLimit, width);
  std::fill(logits + experts, logits + width, kTaken);
  float *weights = scratch, *scores = logits, of_all = 1, of_chosen = 0;
  if (routing.choice_bias.empty()) {
    of_all = kernels.exponentials(logits, kernels.maximum(logits, width), 1, width, weights);
  } else {
    kernels.sigmoids(logits, width, weights);
    for (int expert = 0; expert < experts; ++expert)
      scores[expert] = weights[expert] + routing.choice_bias[expert];
    if (routing.kept_groups < routing.groups) keep_best_groups(routing, experts, scores, scratch + width);
    of_chosen = routing.eps;
  }
  take_best(scores, experts, routing.chosen);
  for (int expert = 0, i = 0; expert < experts; ++expert) {
    if (scores[expert] != kTaken) continue;
    visits[i++] = {expert, weights[expert], 0};
    of_chosen += weights[expert];
  }
  for (Visit& visit : std::span(visits, routing.chosen)) {
    visit.weight = visit.weight / (routing.renormalise ? of_chosen : of_all) * routing.routed_gain;
    if (!routing.expert_gains.empty()) visit.weight *= routing.expert_gains[visit.expert];
  }
  return finite;
}

}  // namespace baton
