// What every kind of attention does alike: it runs a plan's tasks, and keeps track of spoilt positions.
#pragma once

#include <algorithm>
#include <atomic>

#include "blocks/batch.h"

namespace baton {

constexpr float kQueryLimit = 1e30f;  // below it no score can overflow

// One KV head of one segment, as the row `lead` has it.
struct SegmentRead {
  const AttentionPlan::Row* lead = nullptr;  // null where none is known
  int kv = 0, segment = 0;

  bool operator==(const SegmentRead&) const = default;
};

// What a thread reads now and next. `foreseen` says that `now` was the `next` of its call before.
struct ReadOrder {
  SegmentRead now, next;
  bool foreseen = false;
};

// The partial results of a plan's rows, for values of `width` channels.
class Partials {
 public:
  Partials(Memory& memory, const AttentionPlan& plan, int width)
      : plan_(plan),
        width_(width),
        size_(partial_floats(width)),
        data_(memory.hold<float>(plan.partials * size_)) {}

  // query(row, head) points at a query. attend(order, queries, thread) merges the segment `order.now` into
  // the partials of `queries`, all of which read there what its lead reads.
  template <class FindQuery, class Attend>
  void fill(Engine& engine, const AttentionShape& shape, const FindQuery& query, const Attend& attend) const {
    const int group = shape.group(), threads = engine.pool.threads();
    const int items = int(plan_.tasks.size()) * shape.kv_heads;
    auto task_of = [&](int item) -> const AttentionPlan::Task& { return plan_.tasks[item / shape.kv_heads]; };
    auto first_read = [&](int item, int member) -> SegmentRead {
      if (item >= items) return {};
      return {&plan_.rows[plan_.members[task_of(item).member + member]], item % shape.kv_heads,
              task_of(item).segment};
    };
    auto run = [&](int item, int later, ReadOrder& order, int thread) {
      const AttentionPlan::Task& task = task_of(item);
      const int rows = first_read(item, 0).lead->sparse() ? 1 : task.rows;
      for (int member = 0; member < task.rows; member += rows) {
        SegmentRead read = first_read(item, member);
        Query list[kTaskQueries];
        size_t count = 0;
        for (int r : std::span(plan_.members).subspan(task.member + member, rows)) {
          const AttentionPlan::Row& row = plan_.rows[r];
          const int part = row.partial_count > 1 ? task.segment - row.first_segment() : 0;
          for (int h = read.kv * group; h < (read.kv + 1) * group; ++h) {
            float* partial = first(row, h) + part * size_;
            std::fill_n(partial, size_, 0.0f);
            list[count++] = {query(r, h), partial, row.first, row.end};
          }
        }
        const SegmentRead after =
            member + rows < task.rows ? first_read(item, member + rows) : first_read(later, 0);
        for (int left = task.segments - 1; left >= 0; --left, ++read.segment) {
          order = {read, left ? SegmentRead{read.lead, read.kv, read.segment + 1} : after,
                   order.next == read};
          attend(order, std::span<const Query>(list, count), thread);
        }
      }
    };
    // Threads claim shrinking runs of items, or one item of several segments. Each claims its next run before
    // it starts on its last item, so as to prefetch it, unless that could leave another thread idle.
    alignas(64) std::atomic<int> claimed = 0;
    auto claim = [&] {
      int begin = claimed.load(std::memory_order_relaxed), count;
      do {
        if (begin == items) return std::pair{items, items};
        count = task_of(begin).segments > 1 ? 1 : std::max(1, (items - begin) / (4 * threads));
      } while (!claimed.compare_exchange_weak(begin, begin + count, std::memory_order_relaxed));
      return std::pair{begin, begin + count};
    };
    engine.each(Phase::attention, std::min(items, threads), 1, [&](int, int, int thread) {
      ReadOrder order;
      for (auto own = claim(); own.first < items;) {
        const int last = own.second - 1;
        for (int item = own.first; item < last; ++item) run(item, item + 1, order, thread);
        const bool early =
            task_of(last).segments == 1 && items - claimed.load(std::memory_order_relaxed) >= 2 * threads - 1;
        if (early) own = claim();
        run(last, early ? own.first : items, order, thread);
        if (!early) own = claim();
      }
    });
  }

  // Writes the first `dim` channels of one head's result. `sink` is one more partial, or null.
  void finish(const KernelSet& kernels, int r, int head, const float* sink, int dim, float* to) const {
    kernels.finish(first(plan_.rows[r], head), plan_.rows[r].partial_count, sink, width_, dim, to);
  }

 private:
  float* first(const AttentionPlan::Row& row, int head) const {
    return data_ + (row.partial + head * row.partial_count) * size_;
  }

  const AttentionPlan& plan_;
  const int width_;
  const size_t size_;
  float* const data_;
};

// A cache holds only finite numbers, so a byte for each slot says whether its own were out of range. Slots
// are those of the full layers' pages, which a sequence never lets go.
class SpoiltSlots {
 public:
  void reserve(int pages) {
    flags_.reset(size_t(pages) * kPageTokens);
    any_ = false;
  }

  void note(const Batch& batch, const AttentionPlan::Row& row, bool in_range) {
    if (!in_range) any_ = true;
    // Until one is set they are all 0, and their memory stays untouched.
    if (any_) flag(batch.spans[row.span], row.position) = !in_range;
  }

  // Every row from the first that sees a spoilt position on, whichever step or sequence stored it.
  void spoil_readers(const Batch& batch, bool slides = false) const {
    if (!any_) return;
    int row = 0;
    for (const Span& span : batch.spans) {
      const int end = span.position + span.count;
      int first = 0;
      while (first < end && !flag(span, first)) ++first;
      for (int position = span.position; position < end; ++position) {
        if (span.end_for(position, slides) > first) batch.spoil(row + position - span.position);
      }
      row += span.count;
    }
  }

 private:
  uint8_t& flag(const Span& span, int position) const {
    return flags_.data()[size_t(span.pages[position / kPageTokens]) * kPageTokens + position % kPageTokens];
  }

  Memory flags_;
  std::atomic<bool> any_ = false;
};

}  // namespace baton
