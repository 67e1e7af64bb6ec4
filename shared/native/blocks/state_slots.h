// One recurrent layer's slots, and the causal convolution over the inputs that they keep.
//
// A slot is the heads' matrices and then a ring of rows, by position. The ring has the inputs that the
// convolution needs before the lasting state's position, and those of the tentative rows after it.
#pragma once

#include <algorithm>

#include "blocks/block.h"

namespace baton {

class StateSlots {
 public:
  // A row has `row_floats` inputs, and the convolution reads the first of them.
  StateSlots(Convolution convolution, int row_floats, size_t matrix_floats)
      : convolution_(std::move(convolution)),
        history_(convolution_.taps - 1),
        row_floats_(row_floats),
        matrix_floats_(matrix_floats),
        slot_floats_(matrix_floats + size_t(history_ + kMaxTentativeRows) * row_floats),
        zeros_(row_floats) {
    require(convolution_.taps > 0 && convolution_.taps <= kMaxTaps,
            "the native back end takes convolutions of 1 to 32 taps");
  }

  void check_channels(int channels) const {
    require(convolution_.weights.size() == size_t(convolution_.taps + 1) * channels,
            "a convolution does not fit its channels");
  }

  void reserve(int slots, size_t stagger) {
    constexpr size_t kSmallPages = 4 << 20;  // a few small slots may never fill a huge page
    memory_.reset(slots * slot_floats_ * sizeof(float), stagger, matrix_floats_ ? 0 : kSmallPages);
  }

  float* matrices(int slot) const { return reinterpret_cast<float*>(memory_.data()) + slot * slot_floats_; }

  // `fresh` has the inputs of the step's own rows.
  const float* input(const StateSpan& span, const Rows& fresh, int position) const {
    if (position >= span.position) return fresh[span.first_row + position - span.position];
    return position < 0 ? zeros_.data() : kept(span.source, position);
  }

  void convolve(const KernelSet& kernels, const StateSpan& span, const Rows& fresh, int position, bool silu,
                float* to) const {
    const float* rows[kMaxTaps];
    const int taps = convolution_.taps;
    for (int tap = 0; tap < taps; ++tap) rows[tap] = input(span, fresh, position - history_ + tap);
    const int channels = int(convolution_.weights.size()) / (taps + 1);
    kernels.convolve(rows, convolution_.weights.data(), taps, channels, silu, to);
  }

  // Once nothing in the step will read the span's ring again.
  void keep_inputs(const StateSpan& span, const Rows& fresh) const {
    auto keep = [&](int slot, int first, int end) {
      for (int position = std::max(0, first); position < end; ++position) {
        const float* row = input(span, fresh, position);
        if (float* to = kept(slot, position); to != row) std::copy_n(row, row_floats_, to);
      }
    };
    for (const auto& [position, slot] : span.snapshots) keep(slot, position - history_, position);
    keep(span.slot, span.settled - history_, span.end);
  }

 private:
  static constexpr int kMaxTaps = 32;

  float* kept(int slot, int position) const {
    return matrices(slot) + matrix_floats_ + size_t(position % (history_ + kMaxTentativeRows)) * row_floats_;
  }

  const Convolution convolution_;
  const int history_, row_floats_;
  const size_t matrix_floats_, slot_floats_;
  const std::vector<float> zeros_;
  Memory memory_;
};

// A row of a step, or a kept one from before it.
struct StateRow {
  const StateSpan* span;
  int position;

  int in_step() const { return span->first_row + position - span->position; }
};

// The step's own rows that go on to the next block.
inline void list_onward_rows(const Batch& batch, bool only_wanted, std::vector<StateRow>& rows) {
  rows.clear();
  for (size_t i = 0; i < batch.states.size(); ++i) {
    const StateSpan& span = batch.states[i];
    for (int at = only_wanted ? span.end - batch.spans[i].wanted : span.position; at < span.end; ++at)
      rows.push_back({&span, at});
  }
}

}  // namespace baton
