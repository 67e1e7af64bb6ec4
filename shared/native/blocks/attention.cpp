// The attention block, and its layer's KV cache.

#include <algorithm>

#include "blocks/attention_tasks.h"
#include "blocks/block.h"

namespace baton {
namespace {

using Plan = AttentionPlan;

constexpr int kLeastBudget = 128;
static_assert(kLeastBudget > (kFirstPages + kRecentPages) * kPageTokens);

class Attention : public Block {
 public:
  Attention(ResidualPath path, const AttentionShape& shape, Rope rope, AttentionWeights weights,
            const AttentionOptions& options)
      : Block(std::move(path), weights.qkv.inputs),
        shape_(shape),
        rope_(std::move(rope)),
        weights_(std::move(weights)),
        options_(options),
        width_(round_up(shape.head_dim, 16)),
        halves_(shape.int8_cache ? int8_halves(width_) : 2 * width_ * kPageTokens),
        owner_(options.lender ? dynamic_cast<const Attention*>(options.lender) : this) {
    check();
    const int size = partial_floats(width_);
    sinks_.resize(weights_.sinks.size() * size);
    for (size_t h = 0; h < weights_.sinks.size(); ++h)
      sinks_[h * size + width_] = weights_.sinks[h], sinks_[h * size + width_ + 1] = 1;
  }

  bool paged() const override { return true; }
  int window() const override { return shape_.window; }

  void reserve(CacheSizes counts, size_t stagger) override {
    if (owner_ != this) return;
    const size_t pages = shape_.window ? counts.window : counts.full;
    const size_t box_bytes = pages * shape_.kv_heads * 2 * width_ * sizeof(uint16_t);
    constexpr size_t kSmallPages = 4 << 20;  // a window may never fill a huge page
    cache_.reset(pages * shape_.kv_heads * halves_ * sizeof(uint16_t), stagger, kSmallPages);
    boxes_.reset(shape_.budget ? box_bytes : 0, stagger);
    spoilt_.reserve(counts.full);
  }

  void run(Engine& engine, Batch& batch) override {
    const Rows qkv =
        batch.project(engine, path_.before, weights_.qkv, options_.gates ? batch.branch : batch.projected);
    const Rows queries(batch.results, batch.rows, shape_.heads * width_);
    const Plan& every_row = batch.plan_for(shape_, false);
    rotate_and_store(engine, batch, every_row, qkv, queries);
    spoilt_.spoil_readers(batch, shape_.window);
    if (shape_.budget && owner_ == this) store_boxes(engine, batch, every_row);

    const Plan& plan = batch.plan_for(shape_, options_.last);
    if (!plan.sparse_rows.empty()) choose_pages(engine, batch, plan, queries);
    const Partials partials(batch.projected, plan, width_);  // qkv is spent, but for its gates
    partials.fill(
        engine, shape_, [&](int r, int h) { return queries[plan.rows[r].source] + h * width_; },
        [&](const ReadOrder& order, std::span<const Query> list, int) {
          attend(engine.kernels, batch, order, list);
        });
    const Prepared heads = engine.prepare(weights_.output, int(plan.rows.size()), [&](int r, float* to) {
      for (int h = 0; h < shape_.heads; ++h) {
        const float* sink = sinks_.empty() ? nullptr : &sinks_[h * partial_floats(width_)];
        partials.finish(engine.kernels, r, h, sink, shape_.head_dim, to + h * shape_.head_dim);
      }
      if (options_.gates) gate(engine.kernels, qkv[plan.rows[r].source], to);
    });
    if (options_.last) batch.drop_unwanted();
    batch.add(engine, path_, weights_.output, heads);
  }

 private:
  void check() const {
    const AttentionShape& shape = shape_;
    require(shape.head_dim > 0 && shape.head_dim % 2 == 0 && shape.head_dim <= kMaxHeadWidth,
            "the native back end takes even head dimensions up to 512");
    require(shape.kv_heads > 0 && shape.heads > 0 && shape.heads % shape.kv_heads == 0 &&
                shape.heads / shape.kv_heads <= kTaskQueries && shape.window >= 0,
            "the native back end takes from 1 to 96 heads for each KV head");
    require(shape.budget == 0 || (shape.budget >= kLeastBudget && shape.budget % kPageTokens == 0),
            "a budget for sparse attention is a multiple of 16, and at least 128");
    require(shape.budget == 0 || shape.window == 0, "a layer with a sliding window cannot be sparse");
    require(shape.budget == 0 || !shape.int8_cache, "a layer with an int8 cache cannot be sparse");
    require(owner_ && owner_->owner_ == owner_ && owner_->shape_ == shape,
            "a layer can borrow only from one of its shape that keeps keys and values");
    require(options_.growth_period > 0, "the period of the queries' growth must be positive");
    rope_.check(shape.head_dim);
    const int q = shape.heads * shape.head_dim, kv = shape.kv_heads * shape.head_dim;
    require(options_.gates == 0 || options_.gates == shape.heads || options_.gates == q,
            "the gates do not fit the heads");
    const int stored = owner_ != this ? 0 : options_.value_from_key ? 1 : 2;
    require(padded(weights_.qkv.outputs) == padded(q) + stored * padded(kv) + padded(options_.gates) &&
                weights_.output.inputs == q && weights_.output.outputs == hidden(),
            "an attention block's matrices do not fit its heads");
    for (const Norm* norm : {&weights_.query_norm, &weights_.key_norm, &weights_.value_norm}) {
      require(norm->size == 0 || norm->size == shape.head_dim, "a head's norm does not fit the head");
    }
    require(weights_.sinks.empty() || int(weights_.sinks.size()) == shape.heads, "each head needs one sink");
  }

  void gate(const KernelSet& kernels, float* qkv, float* result) const {
    const int width = padded(options_.gates);
    float* gates = qkv + padded(weights_.qkv.outputs) - width;
    if (options_.gates > shape_.heads)
      return kernels.activate({Activation::Kind::sigmoid}, gates, result, width, result);
    kernels.sigmoids(gates, width, gates);
    for (int h = 0; h < shape_.heads; ++h)
      std::for_each_n(result + h * shape_.head_dim, shape_.head_dim,
                      [gain = gates[h]](float& each) { each *= gain; });
  }

  const int32_t* pages_of(const Batch& batch, const Plan::Row& row) const {
    return batch.spans_for(shape_)[row.span].pages.data();
  }

  KvHead kv_head(const int32_t* pages, int head) const {
    return {reinterpret_cast<uint16_t*>(owner_->cache_.data()) + head * halves_, shape_.kv_heads * halves_,
            pages, width_, width_};
  }

  void attend(const KernelSet& kernels, const Batch& batch, const ReadOrder& order,
              std::span<const Query> queries) const {
    auto head_of = [&](const SegmentRead& read) {
      const Plan::Row& lead = *read.lead;
      return kv_head(lead.sparse() ? chosen_pages(batch, lead, read.kv) : pages_of(batch, lead), read.kv);
    };
    Prefetch prefetch{.own = !order.foreseen};
    if (const auto& [lead, kv, segment] = order.next; lead) {
      const KvHead next = head_of(order.next);
      const int begin = std::max(segment * kSegmentPages, lead->first / kPageTokens),
                end = std::min((segment + 1) * kSegmentPages, (lead->end - 1) / kPageTokens + 1);
      if (begin < end) prefetch = {prefetch.own, next.base, next.pages + begin, end - begin};
    }
    (shape_.int8_cache ? kernels.attend_int8 : kernels.attend)(head_of(order.now), order.now.segment,
                                                               queries.data(), int(queries.size()), prefetch);
  }

  KeyBoxes key_boxes(const int32_t* pages, int head) const {
    const size_t halves = 2 * width_;
    return {reinterpret_cast<uint16_t*>(owner_->boxes_.data()) + head * halves, shape_.kv_heads * halves,
            pages, width_};
  }

  int32_t* chosen_pages(const Batch& batch, const Plan::Row& row, int head) const {
    return reinterpret_cast<int32_t*>(batch.chosen_pages.data()) +
           (size_t(row.choice) * shape_.kv_heads + head) * (shape_.budget / kPageTokens);
  }

  float query_gain(int position) const {
    const int periods = position / options_.growth_period;
    if (!options_.growth || !periods) return shape_.scale;
    return float(shape_.scale * (1 + options_.growth * logarithm(1.0 + periods)));
  }

  void rotate_and_store(Engine& engine, Batch& batch, const Plan& plan, const Rows& qkv,
                        const Rows& queries) {
    const int dim = shape_.head_dim;
    const Rows angles = batch.angles_for(engine, rope_, plan);
    const int keys = padded(shape_.heads * dim),
              values = keys + (options_.value_from_key ? 0 : padded(shape_.kv_heads * dim));
    const auto store_kv = shape_.int8_cache ? engine.kernels.store_kv_int8 : engine.kernels.store_kv;
    engine.each(Phase::rows, batch.rows, 4, [&](int begin, int end, int) {
      for (int r = begin; r < end; ++r) {
        const Plan::Row& row = plan.rows[r];
        auto take = [&](int column, const Norm& norm, float* to) {
          std::fill(std::copy_n(qkv[r] + column, dim, to), to + width_, 0.0f);
          if (norm.size) engine.normalise(norm, to, to);
        };
        const float gain = query_gain(row.position);
        for (int h = 0; h < shape_.heads; ++h) {
          take(h * dim, weights_.query_norm, queries[r] + h * width_);
          rope_.turn(engine.kernels, angles[r], gain, dim, queries[r] + h * width_);
        }
        bool in_range = engine.kernels.below(queries[r], kQueryLimit, shape_.heads * width_);
        for (int h = 0; shape_.int8_cache && h < shape_.heads; ++h)
          engine.kernels.round_query(queries[r] + h * width_, width_);
        if (owner_ != this) {
          if (!in_range) batch.spoil(r);
          continue;
        }
        for (int h = 0; h < shape_.kv_heads; ++h) {
          float key[kMaxHeadWidth], value[kMaxHeadWidth];
          take(keys + h * dim, weights_.key_norm, key);
          rope_.turn(engine.kernels, angles[r], 1, dim, key);
          take(values + h * dim, weights_.value_norm, value);
          for (const float* each : {key, value}) in_range &= engine.kernels.below(each, kInfinity, width_);
          store_kv(kv_head(pages_of(batch, row), h), row.position, key, value);
        }
        spoilt_.note(batch, row, in_range);
      }
    });
  }

  // Whoever changes a page's keys goes on to write its last slot before the page counts as full again, so a
  // box made at that moment is never stale.
  void store_boxes(Engine& engine, const Batch& batch, const Plan& plan) {
    auto fills_page = [](const Plan::Row& row) { return (row.position + 1) % kPageTokens == 0; };
    if (std::ranges::none_of(plan.rows, fills_page)) return;
    engine.each(Phase::rows, batch.rows, kPageTokens, [&](int begin, int end, int) {
      for (const Plan::Row& row : std::span(plan.rows).subspan(begin, end - begin)) {
        if (!fills_page(row)) continue;
        const int32_t* pages = pages_of(batch, row);
        for (int h = 0; h < shape_.kv_heads; ++h) {
          engine.kernels.store_box(kv_head(pages, h), key_boxes(pages, h), row.position / kPageTokens);
        }
      }
    });
  }

  void choose_pages(Engine& engine, Batch& batch, const Plan& plan, const Rows& queries) {
    const int count = int(plan.sparse_rows.size()), budget = shape_.budget / kPageTokens,
              group = shape_.group();
    auto page_count = [](const Plan::Row& row) { return row.position / kPageTokens + 1; };
    int longest = 0;
    for (int r : plan.sparse_rows) longest = std::max(longest, page_count(plan.rows[r]));
    const Rows bounds = engine.scratch(longest);
    batch.chosen_pages.hold<int32_t>(size_t(count) * shape_.kv_heads * budget);
    engine.each(Phase::attention, count * shape_.kv_heads, 1, [&](int begin, int end, int thread) {
      for (int item = begin; item < end; ++item) {
        const Plan::Row& row = plan.rows[plan.sparse_rows[item % count]];
        const int kv = item / count;
        engine.kernels.choose_pages(key_boxes(pages_of(batch, row), kv),
                                    queries[row.source] + kv * group * width_, group, page_count(row), budget,
                                    bounds[thread], chosen_pages(batch, row, kv));
      }
    });
  }

  const AttentionShape shape_;
  const Rope rope_;
  const AttentionWeights weights_;
  const AttentionOptions options_;
  const int width_;               // head_dim, rounded up to 16
  const size_t halves_;           // that a head takes of a page
  const Attention* const owner_;  // of the cache that it reads
  std::vector<float> sinks_;      // each as a partial, with its score and no value
  Memory cache_;
  Memory boxes_;  // only for sparse attention
  SpoiltSlots spoilt_;
};

}  // namespace

std::unique_ptr<Block> attention_block(ResidualPath path, const AttentionShape& shape, Rope rope,
                                       AttentionWeights weights, const AttentionOptions& options) {
  return std::make_unique<Attention>(std::move(path), shape, std::move(rope), std::move(weights), options);
}

}  // namespace baton
