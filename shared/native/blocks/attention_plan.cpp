#include "blocks/attention_plan.h"

#include <algorithm>

namespace baton {
namespace {

constexpr int kPieceRows = 8;  // more rows than this pay for reading their pages alone
// Past this many floats of partial results, a step's further rows keep one partial a head.
constexpr size_t kSplitFloats = size_t(1) << 26;

}  // namespace

void AttentionPlan::list_rows(std::span<const Span> spans, const AttentionShape& shape, bool only_wanted) {
  for (int s = 0, start = 0; s < int(spans.size()); start += spans[s++].count) {
    for (int i = only_wanted ? spans[s].count - spans[s].wanted : 0; i < spans[s].count; ++i) {
      const int position = spans[s].position + i;
      Row row{s, position, start + i, -1, 0, spans[s].end_for(position, shape.window)};
      if (shape.window) row.first = std::max(0, position + 1 - shape.window);
      if (shape.budget && position >= shape.budget) {
        row.choice = int(sparse_rows.size());
        row.end = shape.budget - (shape.by_position ? 0 : kPageTokens - 1 - position % kPageTokens);
        sparse_rows.push_back(int(rows.size()));
      }
      rows.push_back(row);
    }
  }
}

void AttentionPlan::add_task(int row, int count, int segment, int segments) {
  tasks.push_back({int(members.size()), count, segment, segments});
  for (int r = row; r < row + count; ++r) members.push_back(r);
}

// Sorting by page list makes neighbours of the pieces that begin alike, however their prefixes nest.
void AttentionPlan::share_segments(int most) {
  std::ranges::sort(pieces_, std::ranges::lexicographical_compare, &Piece::pages);
  int segments = 0;
  for (size_t i = 0; i < pieces_.size(); ++i) {
    Piece& piece = pieces_[i];
    if (i)
      piece.common = int(std::ranges::mismatch(piece.pages, pieces_[i - 1].pages).in1 - piece.pages.begin());
    segments = std::max(segments, rows[piece.row + piece.rows - 1].last_segment() + 1);
  }
  for (int segment = 0; segment < segments; ++segment) {
    int start = int(members.size());
    auto close_task = [&] {
      const int count = int(members.size()) - start;
      if (count == 0) return;
      std::ranges::sort(std::span(members).last(count), {}, [&](int r) { return rows[r].position; });
      tasks.push_back({start, count, segment, 1});
      start += count;
    };
    for (const Piece& piece : pieces_) {
      if (piece.common < (segment + 1) * kSegmentPages) close_task();
      for (int r = piece.row; r < piece.row + piece.rows; ++r) {
        if (segment < rows[r].first_segment() || segment > rows[r].last_segment()) continue;
        if (int(members.size()) - start == most) close_task();
        members.push_back(r);
      }
    }
    close_task();
  }
}

void AttentionPlan::make(std::span<const Span> spans, const AttentionShape& shape, bool only_wanted) {
  rows.clear(), sparse_rows.clear(), members.clear(), tasks.clear(), pieces_.clear();
  partials = 0;
  list_rows(spans, shape, only_wanted);
  const int total = int(rows.size()), most = kTaskQueries / shape.group();
  for (int row = 0, count = 0; row < total; row += count) {
    const Row& lead = rows[row];
    auto alike = [&](const Row& other) { return other.span == lead.span && other.sparse() == lead.sparse(); };
    for (count = 1; count < most && row + count < total && alike(rows[row + count]);) ++count;
    const int segment = lead.first_segment(), segments = rows[row + count - 1].last_segment() + 1 - segment;
    const size_t if_split = partials + size_t(count) * segments * shape.heads;
    const bool split = count <= std::min(kPieceRows, most - 1) &&
                       if_split * partial_floats(round_up(shape.head_dim, 16)) <= kSplitFloats;
    if (!split) {
      add_task(row, count, segment, segments);
    } else if (lead.sparse()) {
      for (int s = 0; s < segments; ++s) add_task(row, count, s, 1);
    } else {
      pieces_.push_back({row, count, spans[lead.span].pages});
    }
    for (Row& each : std::span(rows).subspan(row, count)) {
      each.partial = partials;
      each.partial_count = split ? each.last_segment() + 1 - each.first_segment() : 1;
      partials += size_t(each.partial_count) * shape.heads;
    }
  }
  // Later rows see more, so they go first and leave the small tasks to even out the threads.
  std::ranges::reverse(tasks);
  share_segments(most);
}

}  // namespace baton
