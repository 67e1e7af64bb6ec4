// How a step's attention is cut into tasks. Layers of one kind use one plan, made once a step.
//
// No cut changes a bit: a segment's result depends on one query alone, and a row's partials merge in order.
#pragma once

#include <span>
#include <vector>

#include "kernel_set.h"

namespace baton {

constexpr int kTaskQueries = 96;  // enough to pay for reading a segment from memory

// A row of a sequence that has images.
struct RowPlace {
  int32_t axes[3];  // its position for rope: in time, in a tile's rows and in its columns
  int32_t end;      // of the positions that it sees in sliding layers; within its span, and never falling
};

// One sequence's rows in a step.
struct Span {
  int position, count, wanted;
  std::span<const int32_t> pages;
  std::span<const RowPlace> places = {};  // for each row, or none if all go by their positions

  // Where the positions that a row sees end, in a layer that slides or in one that does not.
  int end_for(int at, bool slides) const {
    return slides && !places.empty() ? places[at - position].end : at + 1;
  }
};

struct AttentionShape {
  int heads, kv_heads, head_dim;
  int window;  // positions that a row sees up to itself, included; 0 is all
  float scale;
  int budget = 0;            // positions that a row reads in sparse attention; 0 is dense
  bool int8_cache = false;   // rather than fp16
  bool by_position = false;  // it chooses single positions, rather than pages

  int group() const { return heads / kv_heads; }
  bool operator==(const AttentionShape&) const = default;
};

class AttentionPlan {
 public:
  struct Row {
    int span, position;
    int source;             // its index before any rows were dropped
    int choice;             // its index in `sparse_rows`, or -1 if it is dense
    int first, end;         // the positions that it sees; for a sparse row, counted within those it chose
    size_t partial = 0;     // its first partial
    int partial_count = 1;  // for each head: one, or one for each segment

    int first_segment() const { return first / kSegmentTokens; }
    int last_segment() const { return (end - 1) / kSegmentTokens; }
    bool sparse() const { return choice >= 0; }
  };
  // Some rows against some segments, for each KV head. Either all are sparse, or all have the same pages
  // there.
  struct Task {
    int member, rows;  // a range of `members`
    int segment, segments;
  };

  std::vector<Row> rows;
  std::vector<int> sparse_rows;
  std::vector<int> members;  // rows; those of one task are in order of position
  std::vector<Task> tasks;
  size_t partials = 0;

  void make(std::span<const Span> spans, const AttentionShape& shape, bool only_wanted);
  // The first part of `make`: it appends to `rows` and `sparse_rows`.
  void list_rows(std::span<const Span> spans, const AttentionShape& shape, bool only_wanted);

 private:
  // A few rows of one span. Each of their segments is a task of its own, which others may join.
  struct Piece {
    int row, rows;
    std::span<const int32_t> pages;
    int common = 0;  // leading pages that it shares with the piece before
  };

  void add_task(int row, int count, int segment, int segments);
  void share_segments(int most);

  std::vector<Piece> pieces_;
};

}  // namespace baton
