// Finds the grids on which 256 weights lose the least. A weight becomes `scale * level - offset`.
//
// The weights of a group share a scale and an offset. Those are whole multiples of two fp16 units, which the
// groups of a block share. Lanes run across groups, so every sum is in index order on any CPU.
#pragma once

#include <algorithm>

#include "half.h"
#include "kernel_set.h"

namespace baton::rounding {

constexpr int kTile = 256;  // weights that are searched together: one block, or eight small ones
constexpr int kWidth = 4;
using Lanes = float __attribute__((vector_size(4 * kWidth)));

constexpr float kMostImportance = 0x1p20f, kLargest = 0x1p24f;  // so that no sum overflows
constexpr float kLeastUnit = 0x1p-24f;

struct Scheme {
  int group, block;  // weights
  int bits;          // of a level
  bool has_offsets;  // and levels from 0 up; otherwise they lie around 0
  int most;          // multiple of a unit. A block of one group stores none, but is searched as if it did
  int usual;         // the multiple at which the levels just span the block's widest group
  int below, above;  // how many multiples are tried for a scale, around the one that spans its group
  int shifts;        // and for an offset, on each side of the one that centres the levels

  constexpr int lowest() const { return has_offsets ? 0 : -(1 << (bits - 1)); }
  constexpr int highest() const { return lowest() + (1 << bits) - 1; }
};

BATON_INLINE Lanes all(float x) { return Lanes{} + x; }
#ifdef __SSE__  // The same results. Against a constant, GCC would compare and blend instead.
BATON_INLINE Lanes lesser(Lanes a, Lanes b) { return __builtin_ia32_minps(a, b); }
BATON_INLINE Lanes greater(Lanes a, Lanes b) { return __builtin_ia32_maxps(a, b); }
#else
BATON_INLINE Lanes lesser(Lanes a, Lanes b) { return a < b ? a : b; }
BATON_INLINE Lanes greater(Lanes a, Lanes b) { return a > b ? a : b; }
#endif
BATON_INLINE Lanes within(Lanes x, float low, float high) { return lesser(greater(x, all(low)), all(high)); }
BATON_INLINE Lanes whole(Lanes x) { return x + 0x1.8p23f - 0x1.8p23f; }

// The nearest fp16, but never 0, so that it can divide.
inline float unit_near(float x) {
  const float size = from_half(to_half(std::clamp(x < 0 ? -x : x, kLeastUnit, kHalfMax)));
  return x < 0 ? -size : size;
}

// Weighted sums over a group or a block, of a scaled level `a`, an offset's multiple `b`, and a weight `x`.
template <class T>
struct Moments {
  T aa{}, ab{}, bb{}, ax{}, bx{};
};

template <const Scheme& S>
class Search {
 public:
  static constexpr int kGroups = kTile / S.group, kSets = kGroups / kWidth, kShared = S.block / S.group;

  // A value for each group.
  struct ByGroup {
    Lanes sets[kSets];
    float operator[](int group) const { return sets[group / kWidth][group % kWidth]; }
    void set(int group, float value) { sets[group / kWidth][group % kWidth] = value; }
  };

  ByGroup scale_unit{}, offset_unit{}, scales{}, offsets{};  // the last two are multiples

  Search(const float* values, const float* importance) {
    for (int set = 0; set < kSets; ++set) take(set, values, importance);
    choose_units();
    for (int set = 0; set < kSets; ++set) choose_multiples(set);
    if (kShared == 1) fold_multiples();
    refit_units();
  }

  // Each weight's level, counted from the lowest.
  void codes(uint8_t* to) const {
    for (int set = 0; set < kSets; ++set) {
      const Grid grid = chosen(set);
      for (int k = 0; k < S.group; ++k) {
        const Lanes code = level(grid.place(x_[set][k])) - float(S.lowest());
        for (int i = 0; i < kWidth; ++i) to[(set * kWidth + i) * S.group + k] = uint8_t(code[i]);
      }
    }
  }

 private:
  struct Grid {
    Grid(Lanes scale, Lanes offset) : scale(scale), gain(1.0f / scale), shift(offset * gain) {}
    Lanes place(Lanes x) const { return S.has_offsets ? x * gain + shift : x * gain; }
    Lanes scale, gain, shift;
  };

  static Lanes level(Lanes place) { return whole(within(place, S.lowest(), S.highest())); }

  Grid grid(int set, Lanes scale, Lanes offset) const {
    return {scale * scale_unit.sets[set], offset * offset_unit.sets[set]};
  }
  Grid chosen(int set) const { return grid(set, scales.sets[set], offsets.sets[set]); }

  Lanes error(int set, const Grid& grid) const {
    Lanes sum{};
    for (int k = 0; k < S.group; ++k) {
      const Lanes place = grid.place(x_[set][k]), miss = place - level(place);
      sum += miss * miss * counts_[set][k];
    }
    return sum * grid.scale * grid.scale;
  }

  void take(int set, const float* values, const float* importance) {
    Lanes low{}, high = all(-kLargest);
    for (int k = 0; k < S.group; ++k) {
      Lanes x, counts;
      for (int i = 0; i < kWidth; ++i) {
        x[i] = values[(set * kWidth + i) * S.group + k];
        counts[i] = importance[(set * kWidth + i) * S.group + k];
      }
      x_[set][k] = x = within(x, -kLargest, kLargest);
      counts_[set][k] = counts;
      low = lesser(x, low);
      high = greater(x, high);
    }
    const Lanes peak = high > -low ? high : low;
    // Without offsets the peak goes to the negative end, which reaches further.
    spanning_.sets[set] = S.has_offsets ? (high - low) / float(S.highest()) : peak / float(S.lowest());
    low_.sets[set] = low;
    middle_.sets[set] = (low + high) * 0.5f;
  }

  void choose_units() {
    for (int first = 0; first < kGroups; first += kShared) {
      float widest = 0, deepest = 0;
      for (int group = first; group < first + kShared; ++group) {
        widest = std::max({widest, spanning_[group], -spanning_[group]});
        deepest = std::max(deepest, -low_[group]);
      }
      const float scale = widest / S.usual, offset = deepest / S.usual;
      for (int group = first; group < first + kShared; ++group) {
        scale_unit.set(group, kShared == 1 ? std::max(scale, kLeastUnit) : unit_near(scale));
        offset_unit.set(group, kShared == 1 ? std::max(offset, kLeastUnit) : unit_near(offset));
      }
    }
  }

  // The first of the trials with the least error.
  void choose_multiples(int set) {
    const Lanes spanning = spanning_.sets[set] / scale_unit.sets[set];
    const Lanes sign = spanning < 0 ? all(-1) : all(1);
    const Lanes first = whole(within(spanning * sign - float(S.below), 1, S.most - S.below - S.above));
    Lanes least = all(kInfinity);
    for (int i = 0; i <= S.below + S.above; ++i) {
      const Lanes scale = (first + float(i)) * sign;
      const Lanes centring = scale * scale_unit.sets[set] * (S.highest() * 0.5f) - middle_.sets[set];
      const Lanes centre = whole(within(centring / offset_unit.sets[set], S.shifts, S.most - S.shifts));
      for (int j = -S.shifts; j <= S.shifts; ++j) {
        const Lanes offset = S.has_offsets ? centre + float(j) : all(0);
        const Lanes found = error(set, grid(set, scale, offset));
        scales.sets[set] = found < least ? scale : scales.sets[set];
        offsets.sets[set] = found < least ? offset : offsets.sets[set];
        least = lesser(found, least);
      }
    }
  }

  void fold_multiples() {
    for (int group = 0; group < kGroups; ++group) {
      scale_unit.set(group, unit_near(scale_unit[group] * scales[group]));
      offset_unit.set(group, unit_near(offset_unit[group] * offsets[group]));
      scales.set(group, 1);
      offsets.set(group, offsets[group] > 0);
    }
  }

  Moments<Lanes> moments(int set) const {
    const Grid grid = chosen(set);
    const Lanes b = offsets.sets[set];
    Moments<Lanes> sums;
    for (int k = 0; k < S.group; ++k) {
      const Lanes x = x_[set][k], a = level(grid.place(x)) * scales.sets[set];
      const Lanes counted_a = a * counts_[set][k], counted_b = b * counts_[set][k];
      sums.aa += counted_a * a;
      sums.ax += counted_a * x;
      if (!S.has_offsets) continue;
      sums.ab += counted_a * b;
      sums.bb += counted_b * b;
      sums.bx += counted_b * x;
    }
    return sums;
  }

  // Least squares for the units, given the levels. A block keeps its old ones unless these lose less.
  void refit_units() {
    Moments<Lanes> sums[kSets];
    for (int set = 0; set < kSets; ++set) sums[set] = moments(set);
    const ByGroup old_scale = scale_unit, old_offset = offset_unit, before = errors();
    for (int first = 0; first < kGroups; first += kShared) {
      Moments<double> m;
      for (int group = first; group < first + kShared; ++group) {
        const Moments<Lanes>& each = sums[group / kWidth];
        const int i = group % kWidth;
        m = {m.aa + each.aa[i], m.ab + each.ab[i], m.bb + each.bb[i], m.ax + each.ax[i], m.bx + each.bx[i]};
      }
      if (m.bb == 0) m.bb = 1;  // with no offsets, this leaves ax / aa
      const double determinant = m.aa * m.bb - m.ab * m.ab;
      if (!(determinant > 0)) continue;
      const float scale = unit_near(float((m.ax * m.bb - m.ab * m.bx) / determinant));
      const float offset = unit_near(float((m.ax * m.ab - m.aa * m.bx) / determinant));
      for (int group = first; group < first + kShared; ++group) {
        scale_unit.set(group, scale);
        offset_unit.set(group, offset);
      }
    }
    const ByGroup after = errors();
    for (int first = 0; first < kGroups; first += kShared) {
      float saved = 0;
      for (int group = first; group < first + kShared; ++group) saved += before[group] - after[group];
      for (int group = first; group < first + kShared && !(saved > 0); ++group) {
        scale_unit.set(group, old_scale[group]);
        offset_unit.set(group, old_offset[group]);
      }
    }
  }

  ByGroup errors() const {
    ByGroup found;
    for (int set = 0; set < kSets; ++set) found.sets[set] = error(set, chosen(set));
    return found;
  }

  Lanes x_[kSets][S.group], counts_[kSets][S.group];
  ByGroup spanning_, low_, middle_;
};

}  // namespace baton::rounding
