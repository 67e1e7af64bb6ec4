#include "engine/stack.h"

#include <algorithm>

namespace baton {
namespace {

constexpr int kMaxRows = 1 << 16, kMaxPosition = 1 << 30;
// The system can take milliseconds to supply a huge page, so no two layers' caches should enter one in the
// same step. Two blocks make a layer, and twice this is near 0.382 of a huge page, which spreads them evenly.
constexpr size_t kStagger = 98 * 4096;

}  // namespace

Stack::Stack(Engine& engine, int hidden, bool carries_tokens)
    : engine_(engine), hidden_(hidden), carried_(carries_tokens ? 2 * hidden + 1 : hidden) {
  require(hidden > 0, "the hidden size must be positive");
  batch_.hidden = hidden;
}

const Block& Stack::add(std::unique_ptr<Block> block) {
  require(block->hidden() == hidden_, "a block does not fit the hidden size");
  block->reserve(sizes_, blocks_.size() * kStagger);
  window_ = std::max(window_, block->window());
  recurrent_ |= block->recurrent();
  batch_.bidirectional |= block->bidirectional();
  paged_ |= block->paged();
  return *blocks_.emplace_back(std::move(block));
}

void Stack::reserve(CacheSizes sizes) {
  require(sizes.full >= 0 && sizes.window >= 0 && sizes.slots >= 0,
          "the number of pages or slots is negative");
  const Pool::Step step(engine_.pool);
  sizes_ = {};  // stays so if memory runs out
  for (size_t i = 0; i < blocks_.size(); ++i) blocks_[i]->reserve(sizes, i * kStagger);
  sizes_ = sizes;
}

void Stack::set_rope_axes(std::vector<int32_t> axes) {
  for (int32_t axis : axes) require(axis >= 0 && axis < 3, "a rope has three axes");
  const Pool::Step step(engine_.pool);
  batch_.rope_axes = std::move(axes);
}

void Stack::read_spans(std::span<const int32_t> rest) {
  batch_.spans.clear();
  batch_.plans.start_step();
  batch_.rotations.start_step();
  batch_.rows = 0;
  batch_.only_wanted = false;
  batch_.indexer = nullptr;
  while (!rest.empty()) {
    require(rest.size() >= 4 && rest[3] >= 0 && size_t(rest[3]) <= rest.size() - 4, "a span is cut short");
    const Span span{rest[0], rest[1], rest[2], rest.subspan(4, rest[3])};
    require(span.position >= 0 && span.position < kMaxPosition, "a span's position is out of range");
    require(span.count > 0 && span.count <= kMaxRows - batch_.rows,
            "a span has no rows, or its step has over 65,536");
    require(span.wanted >= 0 && span.wanted <= span.count, "a span wants rows that it does not have");
    require(!batch_.bidirectional || span.position == 0, "a span is not a whole sequence");
    require((batch_.bidirectional && !paged_) ||
                size_t(span.position + span.count) <= span.pages.size() * kPageTokens,
            "a span has too few pages");
    for (int32_t page : span.pages)
      require(page >= 0 && page < sizes_.full, "a page is outside the KV cache");
    batch_.rows += span.count;
    batch_.spans.push_back(span);
    rest = rest.subspan(4 + span.pages.size());
  }
}

void Stack::read_places(std::span<const int32_t> rest) {
  if (rest.empty()) return;
  require(rest.size() == size_t(batch_.rows) * 4, "the places do not fit the step's rows");
  places_.resize(batch_.rows);
  RowPlace* place = places_.data();
  for (Span& span : batch_.spans) {
    span.places = {place, size_t(span.count)};
    const int end = span.position + span.count;
    for (int position = span.position, seen = 0; position < end; ++position, rest = rest.subspan(4)) {
      for (int32_t axis : rest.first(3)) require(axis >= 0 && axis <= position, "a place is out of range");
      require(rest[3] > position && rest[3] >= seen && rest[3] <= end, "a row sees what its span cannot");
      *place++ = {{rest[0], rest[1], rest[2]}, seen = rest[3]};
    }
  }
}

void Stack::read_windows(std::span<const int32_t> rest) {
  batch_.window_spans.clear();
  if (!window_) return;
  const bool apart = !rest.empty();
  window_tables_.resize(std::max(window_tables_.size(), batch_.spans.size()));
  for (Span span : batch_.spans) {
    std::span<const int32_t> kept = span.pages;
    if (apart) {
      require(rest.size() >= 2 && rest[1] >= 0 && size_t(rest[1]) <= rest.size() - 2,
              "a window is cut short");
      require(rest[0] >= 0 && rest[0] <= std::max(0, span.position + 1 - window_) / kPageTokens,
              "a window starts too late");
      kept = rest.subspan(2, rest[1]);
      std::vector<int32_t>& table = window_tables_[batch_.window_spans.size()];
      table.assign(rest[0], -1);
      table.insert(table.end(), kept.begin(), kept.end());
      span.pages = table;
      rest = rest.subspan(2 + kept.size());
    }
    require(size_t(span.position + span.count) <= span.pages.size() * kPageTokens,
            "a window has too few pages");
    for (int32_t page : kept) require(page >= 0 && page < sizes_.window, "a page is outside the KV cache");
    batch_.window_spans.push_back(span);
  }
}

void Stack::read_states(std::span<const int32_t> rest) {
  batch_.states.clear();
  written_slots_.clear();
  if (!recurrent_) return;
  auto known = [&](int slot) {
    require(slot >= 0 && slot < sizes_.slots, "a state slot is outside the cache");
    return slot;
  };
  int row = 0;
  for (const Span& span : batch_.spans) {
    require(rest.size() >= 5 && rest[4] >= 0 && size_t(rest[4]) <= (rest.size() - 5) / 2,
            "a state is cut short");
    const int slot = known(rest[0]), kept = rest[2], tentative = rest[3], end = span.position + span.count;
    require(kept >= 0 && kept <= std::min(span.position, kMaxTentativeRows) && (kept == 0 || rest[1] == -1),
            "a state keeps rows that it cannot have");
    require(tentative >= 0 && tentative <= std::min(kept + span.count, kMaxTentativeRows),
            "a state has too many tentative rows");
    StateSpan state{span.position - kept,
                    span.position,
                    end - tentative,
                    end,
                    row,
                    slot,
                    rest[1] == -1 ? slot : known(rest[1]),
                    {}};
    written_slots_.push_back(slot);
    for (int i = 0, before = state.start; i < rest[4]; ++i) {
      const int position = rest[5 + 2 * i];
      require(position > before && position <= state.settled, "a snapshot is not where its state passes");
      state.snapshots.emplace_back(before = position, known(rest[6 + 2 * i]));
      written_slots_.push_back(state.snapshots.back().second);
    }
    rest = rest.subspan(5 + 2 * state.snapshots.size());
    row += span.count;
    batch_.states.push_back(std::move(state));
  }
  std::ranges::sort(written_slots_);
  auto reads_written = [&](const StateSpan& each) {
    return each.source != each.slot && std::ranges::binary_search(written_slots_, each.source);
  };
  require(std::ranges::adjacent_find(written_slots_) == written_slots_.end() &&
              std::ranges::none_of(batch_.states, reads_written),
          "a step writes a state slot that it also names elsewhere");
}

void Stack::read_rows(std::span<const float> rows) {
  require(rows.size() == size_t(batch_.rows) * carried_, "the residual does not fit the step's rows");
  batch_.residual = Rows(residual_, batch_.rows, hidden_);
  if (carried_ > hidden_) {
    batch_.embedded = Rows(embedded_, batch_.rows, hidden_);
    batch_.tokens.clear();
    for (size_t at = carried_ - 1; at < rows.size(); at += carried_) {
      require(rows[at] >= 0 && rows[at] < 0x1p24f, "a token is outside the vocabulary");
      batch_.tokens.push_back(int32_t(rows[at]));
    }
  }
  engine_.each(Phase::rows, batch_.rows, 4, [&](int begin, int end, int) {
    for (int r = begin; r < end; ++r) {
      const float* from = &rows[size_t(r) * carried_];
      std::fill(std::copy_n(from, hidden_, batch_.residual[r]), batch_.residual[r] + padded(hidden_), 0.0f);
      if (carried_ > hidden_) std::copy_n(from + hidden_, hidden_, batch_.embedded[r]);
    }
  });
}

void Stack::write_rows(std::span<float> out) const {
  const int width = batch_.only_wanted ? hidden_ : carried_;
  require(out.size() == size_t(batch_.rows) * width, "the result does not fit the rows that are kept");
  for (int r = 0; r < batch_.rows; ++r) {
    float* to = std::copy_n(batch_.residual[r], hidden_, &out[size_t(r) * width]);
    if (width > hidden_) *std::copy_n(batch_.embedded[r], hidden_, to) = float(batch_.tokens[r]);
  }
}

void Stack::forward(std::span<const int32_t> spans, std::span<const float> rows, std::span<float> out,
                    std::span<const int32_t> windows, std::span<const int32_t> states,
                    std::span<const int32_t> entries, std::span<const int32_t> places, size_t skipped,
                    size_t left) {
  require(skipped <= blocks() && left <= blocks() - skipped, "more blocks are left out than there are");
  const Pool::Step step(engine_.pool);
  read_spans(spans);
  read_places(places);
  read_windows(windows);
  read_states(states);
  read_rows(rows);
  batch_.entries = entries;
  for (size_t i = skipped; i < blocks() - left; ++i) blocks_[i]->run(engine_, batch_);
  write_rows(out);
}

}  // namespace baton
