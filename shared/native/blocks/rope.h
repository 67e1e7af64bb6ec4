// Rotary position embedding. Layers with one rope use one table of angles, made once a step.
#pragma once

#include <algorithm>

#include "blocks/attention_plan.h"
#include "engine/elementary.h"
#include "engine/engine.h"

namespace baton {

// Turns the first 2 × frequencies.size() channels of a head, which are none where a layer has no rope.
struct Rope {
  std::vector<double> frequencies;
  double magnitude = 1;
  bool interleaved = false;  // a pair is two neighbours, rather than one channel from each half

  int pairs() const { return int(frequencies.size()); }

  void check(int head_dim) const {
    require(2 * frequencies.size() <= size_t(head_dim), "a rope is wider than its head");
    for (double frequency : frequencies)
      require(frequency >= 0 && frequency <= 1024, "a rope frequency is out of range");
  }

  // Turns a head of `dim` channels by one row's angles, and multiplies it by `gain`. Interleaved pairs come
  // out in halves, which changes no product of a query and a key.
  void turn(const KernelSet& kernels, const float* angles, float gain, int dim, float* head) const {
    const int n = pairs();
    if (interleaved) {
      float odd[kMaxHeadWidth / 2];
      for (int i = 0; i < n; ++i) odd[i] = head[2 * i + 1], head[i] = head[2 * i];
      std::copy_n(odd, n, head + n);
    }
    kernels.rotate(head, angles, angles + n, n, gain);
    for (int d = 2 * n; d < dim; ++d) head[d] *= gain;
  }

  bool operator==(const Rope&) const = default;
};

struct Rotations {
  Memory memory;
  Rows angles;  // for each row of the plan, the cosines and then the sines

  // `axes` says which of a row's places each pair turns by. Pairs past its end turn by the first.
  void make(Engine& engine, const Rope& rope, const AttentionPlan& plan, std::span<const Span> spans,
            std::span<const int32_t> axes) {
    const int pairs = rope.pairs(), rows = int(plan.rows.size());
    angles = Rows(memory, rows, 2 * pairs);
    engine.each(Phase::rows, rows, 4, [&](int begin, int end, int) {
      for (int r = begin; r < end; ++r) {
        const AttentionPlan::Row& row = plan.rows[r];
        const Span& span = spans[row.span];
        const RowPlace* place = span.places.empty() ? nullptr : &span.places[row.position - span.position];
        for (int i = 0; i < pairs; ++i) {
          const int position = place ? place->axes[size_t(i) < axes.size() ? axes[i] : 0] : row.position;
          double cos = 1, sin = 0;
          if (rope.frequencies[i]) cos_sin(position * rope.frequencies[i], cos, sin);
          angles[r][i] = float(cos * rope.magnitude);
          angles[r][pairs + i] = float(sin * rope.magnitude);
        }
      }
    });
  }
};

}  // namespace baton
