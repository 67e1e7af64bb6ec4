// The latent attention block, and its layer's cache.
//
// A position's *latent* is its normed low-rank vector, padded to 32, and then its rope key, padded to 16. All
// heads read it as their key, and its first part as their value. So a head's key rows multiply its query, and
// its value rows its result. A page holds the indexer's keys where others hold K, and the latents as V.

#include <algorithm>
#include <numeric>

#include "blocks/attention_tasks.h"
#include "blocks/indexer.h"

namespace baton {
namespace {

// Heads are planned in groups, as if each had a KV head. This many leave room for a few rows in a task.
int latent_groups(int heads) {
  int group = std::clamp(heads, 1, kTaskQueries / 3);
  while (heads % group) --group;
  return heads / group;
}

class LatentAttention : public Block {
  using Row = AttentionPlan::Row;

 public:
  LatentAttention(ResidualPath path, const LatentShape& shape, Rope rope, LatentWeights weights,
                  std::optional<IndexerWeights> indexer, const Block* lender, bool last)
      : Block(std::move(path), weights.down.inputs),
        shape_(shape),
        rope_(std::move(rope)),
        weights_(std::move(weights)),
        lender_(dynamic_cast<const LatentAttention*>(lender)),
        last_(last),
        rank_(padded(shape.kv_rank)),
        width_(rank_ + round_up(shape.rope_dim, 16)),
        planned_{shape.heads, latent_groups(shape.heads), width_, 0, shape.scale, shape.chosen, false, true} {
    if (indexer) indexer_.emplace(std::move(*indexer), hidden(), shape.query_rank, shape.chosen);
    check();
  }

  bool paged() const override { return true; }

  void reserve(CacheSizes counts, size_t stagger) override {
    cache_.reset(counts.full * cache(nullptr).page_stride * sizeof(uint16_t), stagger);
    spoilt_.reserve(counts.full);
  }

  void run(Engine& engine, Batch& batch) override {
    const AttentionPlan& every_row = batch.plan_for(planned_, false);
    const Rows down = batch.project(engine, path_.before, weights_.down);
    const Rows angles = batch.angles_for(engine, rope_, every_row);
    if (indexer_) indexer_->project(engine, batch, path_.before, every_row);
    norm_and_store(engine, batch, every_row, down, angles);
    spoilt_.spoil_readers(batch);

    const AttentionPlan& plan = batch.plan_for(planned_, last_);
    const int rows = int(plan.rows.size());
    if (indexer_) batch.indexer = this;
    if (indexer_ && !plan.sparse_rows.empty()) indexer_->choose(engine, batch, plan, down, cache(nullptr));
    require(!lender_ || batch.indexer == lender_, "a layer can take only the latest indexer's choice");

    const Rows queries = absorb(engine, batch, plan, down, angles);
    const Partials partials(batch.projected, plan, rank_);  // `down` is spent
    attend(engine, batch, plan, queries, partials);
    const Rows values(batch.results, size_t(shape_.heads) * rows, shape_.value_dim);
    multiply_heads(engine, weights_.value_up, rows, values, [&](int r, int h, float* line) {
      partials.finish(engine.kernels, r, h, nullptr, shape_.kv_rank, line);
    });
    const Prepared heads = engine.prepare(weights_.output, rows, [&](int r, float* to) {
      for (int h = 0; h < shape_.heads; ++h)
        to = std::copy_n(values[size_t(h) * rows + r], shape_.value_dim, to);
    });
    if (last_) batch.drop_unwanted();
    batch.add(engine, path_, weights_.output, heads);
  }

 private:
  int query_outputs() const { return shape_.heads * (shape_.key_dim + shape_.rope_dim); }
  // Where kv_down's outputs start.
  int latent_column() const { return padded(shape_.query_rank ? shape_.query_rank : query_outputs()); }

  void check() const {
    const auto& [heads, kv_rank, query_rank, rope_dim, key_dim, value_dim, scale, chosen] = shape_;
    require(kv_rank > 0 && kv_rank <= kMaxHeadWidth && rope_dim > 0 && rope_dim <= kMaxHeadWidth,
            "the native back end takes latents and rope keys of up to 512 channels");
    rope_.check(rope_dim);
    auto fits = [](const Matrix& m, int outputs, int inputs) {
      return m.outputs == outputs && m.inputs == inputs;
    };
    auto all_fit = [&](const std::vector<Matrix>& list, int outputs, int inputs) {
      return shape_.heads > 0 && int(list.size()) == shape_.heads &&
             std::ranges::all_of(list, [&](const Matrix& m) {
               return fits(m, outputs, inputs) && m.takes_input_of(list[0]);
             });
    };
    require(all_fit(weights_.key_up, kv_rank, key_dim) && all_fit(weights_.value_up, value_dim, kv_rank) &&
                weights_.down.outputs == latent_column() + padded(kv_rank + rope_dim) &&
                (weights_.query ? fits(*weights_.query, query_outputs(), query_rank) : query_rank == 0) &&
                fits(weights_.output, hidden(), heads * value_dim) && weights_.kv_norm.size == kv_rank &&
                weights_.query_norm.size == query_rank,
            "a latent attention block's weights do not fit its heads");
    require(lender_ ? !indexer_ && lender_->indexer_ && lender_->shape_.chosen == chosen
                    : indexer_ || chosen == 0,
            "a sparse layer needs an indexer, or an earlier layer that has one");
  }

  KvHead cache(const int32_t* pages) const {
    const int index_width = indexer_ ? indexer_->width() : 0;
    return {reinterpret_cast<uint16_t*>(cache_.data()), size_t(index_width + width_) * kPageTokens, pages,
            index_width, width_};
  }

  // Also norms the low-rank queries, in place.
  void norm_and_store(Engine& engine, const Batch& batch, const AttentionPlan& plan, const Rows& down,
                      const Rows& angles) {
    engine.each(Phase::rows, batch.rows, 4, [&](int begin, int end, int) {
      for (int r = begin; r < end; ++r) {
        const Row& row = plan.rows[r];
        if (shape_.query_rank) engine.normalise(weights_.query_norm, down[r], down[r]);
        const float* projected = down[r] + latent_column();
        float latent[2 * kMaxHeadWidth];
        std::fill(std::copy_n(projected, shape_.kv_rank, latent), latent + width_, 0.0f);
        std::copy_n(projected + shape_.kv_rank, shape_.rope_dim, latent + rank_);
        engine.normalise(weights_.kv_norm, latent, latent);
        rope_.turn(engine.kernels, angles[r], 1, shape_.rope_dim, latent + rank_);
        const KvHead to = cache(batch.spans[row.span].pages.data());
        const float* key = indexer_ ? indexer_->key(r) : nullptr;
        engine.kernels.store_kv(to, row.position, key, latent);
        spoilt_.note(batch, row,
                     engine.kernels.below(latent, kInfinity, width_) &&
                         engine.kernels.below(key, kInfinity, to.width));
      }
    });
  }

  // Multiplies each head's rows by its own matrix, into row head * rows + r of `to`. fill(r, head, line)
  // writes the inputs, and done(r, head) follows the product.
  template <class Fill, class Done = void (*)(int, int)>
  void multiply_heads(
      Engine& engine, const std::vector<Matrix>& matrices, int rows, const Rows& to, const Fill& fill,
      const Done& done = [](int, int) {}) const {
    if (rows == 0) return;
    const Prepared room = engine.room_for(matrices[0], rows * engine.pool.threads());
    const Rows lines = engine.scratch(matrices[0].inputs);
    engine.each(Phase::products, shape_.heads, 1, [&](int begin, int end, int thread) {
      const Prepared in{room.data + size_t(thread) * rows * room.stride, room.stride, rows};
      for (int h = begin; h < end; ++h) {
        const Matrix& m = matrices[h];
        for (int r = 0; r < rows; ++r) {
          fill(r, h, lines[thread]);
          engine.prepare_row(m, lines[thread], in.data + r * in.stride);
        }
        engine.multiply_panels(m, 0, m.panels(), in, {to[size_t(h) * rows], to.stride, false, 1});
        for (int r = 0; r < rows; ++r) done(r, h);
      }
    });
  }

  // The queries of the plan's rows as latents, head by head.
  Rows absorb(Engine& engine, Batch& batch, const AttentionPlan& plan, const Rows& down,
              const Rows& angles) const {
    const int rows = int(plan.rows.size()), dim = shape_.key_dim + shape_.rope_dim;
    Rows projected = down;
    if (const auto& m = weights_.query) {
      projected = Rows(batch.results, rows, m->outputs);
      auto read = [&](int r, float* line) { std::copy_n(down[plan.rows[r].source], m->inputs, line); };
      engine.multiply(*m, engine.prepare(*m, rows, read), projected.overwritten());
    }
    auto query = [&](int r, int h) { return projected[weights_.query ? r : plan.rows[r].source] + h * dim; };
    const Rows latents(batch.head_rows, size_t(shape_.heads) * rows, width_);
    std::vector<std::atomic<bool>> overflowed(rows);
    multiply_heads(
        engine, weights_.key_up, rows, latents,
        [&](int r, int h, float* line) {
          std::transform(query(r, h), query(r, h) + shape_.key_dim, line,
                         [s = shape_.scale](float x) { return x * s; });
        },
        [&](int r, int h) {
          float* latent = latents[size_t(h) * rows + r];
          std::fill(std::copy_n(query(r, h) + shape_.key_dim, shape_.rope_dim, latent + rank_),
                    latent + width_, 0.0f);
          rope_.turn(engine.kernels, angles[plan.rows[r].source], shape_.scale, shape_.rope_dim,
                     latent + rank_);
          if (!engine.kernels.below(latent, kQueryLimit, width_)) overflowed[r] = true;
        });
    for (int r = 0; r < rows; ++r) {
      if (overflowed[r]) batch.spoil(plan.rows[r].source);
    }
    return latents;
  }

  // A task copies each segment into the form that the attention kernel reads.
  void attend(Engine& engine, const Batch& batch, const AttentionPlan& plan, const Rows& queries,
              const Partials& partials) const {
    const size_t page_halves = size_t(width_ + rank_) * kPageTokens;
    const Rows copies = engine.scratch(int(kSegmentPages * page_halves / 2));
    int32_t pages[kSegmentPages];
    std::iota(pages, pages + kSegmentPages, 0);
    partials.fill(
        engine, planned_, [&](int r, int h) { return queries[h * plan.rows.size() + r]; },
        [&](const ReadOrder& order, std::span<const Query> list, int thread) {
          const Row& lead = *order.now.lead;
          const int start = order.now.segment * kSegmentTokens,
                    count = std::min(kSegmentTokens, list.back().end - start);
          int32_t dense[kSegmentTokens];
          std::iota(dense, dense + count, start);
          const auto* chosen = reinterpret_cast<const int32_t*>(batch.chosen_positions.data());
          const int32_t* positions =
              lead.sparse() ? chosen + size_t(lead.source) * shape_.chosen + start : dense;
          const KvHead copy{reinterpret_cast<uint16_t*>(copies[thread]), page_halves, pages, width_, rank_};
          engine.kernels.expand_latents(cache(batch.spans[lead.span].pages.data()), positions, count, copy);
          Query shifted[kTaskQueries];
          std::ranges::transform(list, shifted,
                                 [&](Query q) { return Query{q.q, q.partial, 0, q.end - start}; });
          engine.kernels.attend(copy, 0, shifted, int(list.size()), {});
        });
  }

  const LatentShape shape_;
  const Rope rope_;
  const LatentWeights weights_;
  const LatentAttention* const lender_;
  const bool last_;
  const int rank_, width_;  // of a latent's first part, and of all of it
  const AttentionShape planned_;
  std::optional<Indexer> indexer_;
  Memory cache_;
  SpoiltSlots spoilt_;
};

}  // namespace

std::unique_ptr<Block> latent_attention_block(ResidualPath path, const LatentShape& shape, Rope rope,
                                              LatentWeights weights, std::optional<IndexerWeights> indexer,
                                              const Block* lender, bool last) {
  return std::make_unique<LatentAttention>(std::move(path), shape, std::move(rope), std::move(weights),
                                           std::move(indexer), lender, last);
}

}  // namespace baton
