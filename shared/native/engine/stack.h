// A stage's blocks, run in order over a step. Everything in a step is checked here before a kernel sees it.
#pragma once

#include "blocks/block.h"

namespace baton {

class Stack {
 public:
  // With `carries_tokens`, a row between stages is the residual, the residual as it entered the first layer,
  // and the token's id. Otherwise it is the residual alone, as it always is after the last layer.
  Stack(Engine& engine, int hidden, bool carries_tokens = false);

  const Block& add(std::unique_ptr<Block> block);
  size_t blocks() const { return blocks_.size(); }
  void reserve(CacheSizes sizes);
  // For each pair of a rope, the axis of a row's place that it turns by.
  void set_rope_axes(std::vector<int32_t> axes);

  // `spans` is, for each span: position, count, wanted, the number of pages, and the pages. `windows` has
  // the sliding layers' pages for each: the first one's index in the sequence, their number, and the pages.
  // If it is empty they use those in `spans`. `states` is for recurrent layers, and has for each span: its
  // slot, a source or -1, kept, tentative, the number of snapshots, and each one's position and slot. `out`
  // takes the rows that the blocks keep. `entries` is for an input embedding. Where attention is
  // bidirectional, a span is a whole sequence, and needs no pages. `places` is empty, or has the four
  // numbers of a RowPlace for each row. The first `skipped` blocks and the last `left` do not run.
  void forward(std::span<const int32_t> spans, std::span<const float> rows, std::span<float> out,
               std::span<const int32_t> windows = {}, std::span<const int32_t> states = {},
               std::span<const int32_t> entries = {}, std::span<const int32_t> places = {},
               size_t skipped = 0, size_t left = 0);

 private:
  void read_spans(std::span<const int32_t> spans);
  void read_places(std::span<const int32_t> places);
  void read_windows(std::span<const int32_t> windows);
  void read_states(std::span<const int32_t> states);
  void read_rows(std::span<const float> rows);
  void write_rows(std::span<float> out) const;

  Engine& engine_;
  const int hidden_, carried_;
  std::vector<std::unique_ptr<Block>> blocks_;
  int window_ = 0;  // the widest
  bool recurrent_ = false, paged_ = false;
  CacheSizes sizes_;
  Batch batch_;
  std::vector<std::vector<int32_t>> window_tables_;
  std::vector<RowPlace> places_;
  std::vector<int> written_slots_;
  Memory residual_, embedded_;
};

}  // namespace baton
