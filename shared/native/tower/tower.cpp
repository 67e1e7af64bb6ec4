#include "tower/tower.h"

#include <algorithm>
#include <functional>

#include "blocks/bidirectional.h"

namespace baton {
namespace {

constexpr int kMostPatches = 1 << 20, kMostRunPatches = 1 << 16;
constexpr int kMostTaskQueries = 4 * kPatchQueries;  // which share each reading of a head's keys and values

bool fits(const Norm& norm, int size) { return norm.size == 0 || norm.size == size; }

void check_layer(const TowerLayer& layer, int hidden) {
  const AttentionWeights& weights = layer.weights;
  check_bidirectional(layer.shape, weights, hidden);
  layer.path.check(hidden);
  require(!layer.shape.radius && layer.mlp.gate_up.inputs == hidden, "a layer does not fit its tower");
  require((!weights.output.clip.applies || layer.path.after.size) &&
              (!layer.mlp.down.clip.applies || layer.mlp_path.after.size),
          "a clipped result needs a norm before it joins the residual");
  const int dim = layer.shape.head_dim;
  Rope{layer.rope.frequencies}.check(dim);
  require(layer.rope.frequencies.empty() || 4 * layer.rope.frequencies.size() == size_t(dim),
          "a tower's rope does not fit its heads");
}

void check_merger(const PatchMerger& merger, int hidden) {
  require(merger.patches > 0 && merger.patches <= kMostRunPatches, "a token's patches are out of range");
  const Matrix& first = merger.up ? *merger.up : merger.output;
  require(first.inputs == int64_t(hidden) * (merger.pool_gain ? 1 : merger.patches) &&
              (!merger.up || merger.up->outputs == merger.output.inputs) && fits(merger.norm, hidden) &&
              fits(merger.rms_norm, first.inputs) && merger.shift.size() == merger.scale.size() &&
              (merger.shift.empty() || merger.shift.size() == size_t(first.inputs)),
          "a merger's parts do not fit each other");
}

// A patch's cosines and sines, with the axis that comes first in a head first.
class GridAngles {
 public:
  GridAngles(const GridRope& rope, int column, int row)
      : pairs_(int(rope.frequencies.size())), split_(rope.split) {
    for (int i = 0; i < 2 * pairs_; ++i) {
      double cos, sin;
      cos_sin(((i < pairs_) == split_ ? column : row) * rope.frequencies[i % pairs_], cos, sin);
      cos_[i] = float(cos), sin_[i] = float(sin);
    }
  }

  void turn(const KernelSet& kernels, float gain, int dim, float* head) const {
    if (!pairs_) return void(std::for_each_n(head, dim, [=](float& each) { each *= gain; }));
    if (!split_) return kernels.rotate(head, cos_, sin_, 2 * pairs_, gain);
    for (int at : {0, pairs_}) kernels.rotate(head + 2 * at, cos_ + at, sin_ + at, pairs_, gain);
  }

 private:
  const int pairs_;
  const bool split_;
  float cos_[kMaxHeadWidth / 2], sin_[kMaxHeadWidth / 2];
};

}  // namespace

TileState::TileState(const Tower& tower, int patches) : tower_(tower), patches_(patches) {
  require(patches > 0 && patches <= kMostPatches, "a tile's patches are out of range");
  residual_ = Rows(residual_memory_, patches, tower.hidden_);
  queries_ = Rows(query_memory_, patches, tower.query_floats_);
  for (Memory& each : pairs_) each.reset(size_t(2) * patches * tower.key_floats_ * sizeof(float));
}

Tower::Tower(Engine& engine, PatchEmbedding embedding, std::vector<TowerLayer> layers, PatchMerger merger)
    : engine_(engine),
      embedding_(std::move(embedding)),
      layers_(std::move(layers)),
      merger_(std::move(merger)),
      hidden_(embedding_.patch.outputs) {
  require(fits(embedding_.pixel_norm, embedding_.patch.inputs) && fits(embedding_.patch_norm, hidden_) &&
              fits(embedding_.sum_norm, hidden_),
          "a norm does not fit the patch embedding");
  for (const TowerLayer& layer : layers_) {
    check_layer(layer, hidden_);
    mlps_.push_back(mlp_block(layer.mlp_path, layer.mlp));
    query_floats_ = std::max(query_floats_, layer.shape.heads * layer.shape.head_dim);
    key_floats_ = std::max(key_floats_, layer.shape.kv_heads * layer.shape.head_dim);
  }
  check_merger(merger_, hidden_);
  batch_.hidden = hidden_;
}

void Tower::select(const TileState& tile, int first, size_t count) {
  require(&tile.tower_ == this, "the tile is another tower's");
  require(first >= 0 && count > 0 && count <= kMostRunPatches && first + count <= size_t(tile.patches_),
          "the patches are outside their tile");
  batch_.rows = int(count);
  batch_.residual = tile.residual_.from(first * tile.residual_.stride);
}

const TowerLayer& Tower::layer_at(int index) const {
  require(index >= 0 && size_t(index) < layers_.size(), "the tower has no such layer");
  return layers_[index];
}

void Tower::embed(TileState& tile, int first, std::span<const float> values, std::span<const float> entries) {
  const Pool::Step step(engine_.pool);
  const size_t inputs = embedding_.patch.inputs, count = values.size() / inputs;
  require(values.size() == count * inputs && entries.size() == count * hidden_,
          "the values or the entries do not fit the patches");
  select(tile, first, count);
  const Prepared in = engine_.prepare(embedding_.patch, batch_.rows, [&](int r, float* line) {
    std::fill(std::copy_n(&values[r * inputs], inputs, line), line + padded(int(inputs)), 0.0f);
    if (embedding_.pixel_norm.size) engine_.normalise(embedding_.pixel_norm, line, line);
  });
  engine_.multiply(embedding_.patch, in, batch_.residual.overwritten());
  engine_.each(Phase::rows, batch_.rows, 4, [&](int begin, int end, int) {
    for (int r = begin; r < end; ++r) {
      float* x = batch_.residual[r];
      if (embedding_.patch_norm.size) engine_.normalise(embedding_.patch_norm, x, x);
      std::transform(x, x + hidden_, &entries[size_t(r) * hidden_], x, std::plus());
      if (embedding_.sum_norm.size) engine_.normalise(embedding_.sum_norm, x, x);
    }
  });
}

void Tower::project(TileState& tile, int index, int first, std::span<const int32_t> places) {
  const Pool::Step step(engine_.pool);
  const TowerLayer& layer = layer_at(index);
  require(places.size() % 2 == 0, "a place is a column and a row");
  for (int32_t place : places) require(place >= 0 && place < kMostPatches, "a place is out of range");
  select(tile, first, places.size() / 2);
  const Rows qkv = batch_.project(engine_, layer.path.before, layer.weights.qkv);
  const BidirectionalShape& shape = layer.shape;
  const int dim = shape.head_dim, keys = keys_at(shape), values = values_at(shape);
  engine_.each(Phase::rows, batch_.rows, 4, [&](int begin, int end, int) {
    for (int r = begin; r < end; ++r) {
      const GridAngles angles(layer.rope, places[2 * r], places[2 * r + 1]);
      float* row = qkv[r];
      for (int h = 0; h < shape.heads; ++h) {
        normalise_head(engine_, layer.weights.query_norm, row + h * dim);
        angles.turn(engine_.kernels, shape.scale, dim, row + h * dim);
      }
      for (int h = 0; h < shape.kv_heads; ++h) {
        normalise_head(engine_, layer.weights.key_norm, row + keys + h * dim);
        angles.turn(engine_.kernels, 1, dim, row + keys + h * dim);
        normalise_head(engine_, layer.weights.value_norm, row + values + h * dim);
      }
      expose_overflow(engine_, shape, row);
      const size_t patch = first + r;
      std::copy_n(row, shape.heads * dim, tile.queries_[patch]);
      for (int h = 0; h < shape.kv_heads; ++h) {
        std::copy_n(row + keys + h * dim, dim, tile.keys(index, h, dim) + patch * dim);
        std::copy_n(row + values + h * dim, dim, tile.values(index, h, dim) + patch * dim);
      }
    }
  });
}

void Tower::finish(TileState& tile, int index, int first, int count) {
  const Pool::Step step(engine_.pool);
  const TowerLayer& layer = layer_at(index);
  select(tile, first, count);
  const int dim = layer.shape.head_dim, heads = layer.shape.heads, group = heads / layer.shape.kv_heads;
  // Fewer queries make a task, until there are enough tasks for the threads to end together.
  int queries = kMostTaskQueries;
  while (queries > kPatchQueries && count * heads < 12 * queries * engine_.pool.threads()) queries /= 2;
  const int parts = (count + queries - 1) / queries;
  const Rows results(batch_.results, count, heads * dim);
  const Rows scratch = engine_.scratch(queries * patch_query_floats(dim));
  engine_.each(Phase::attention, heads * parts, 1, [&](int begin, int end, int thread) {
    for (int task = begin; task < end; ++task) {
      const int head = task / parts, row = task % parts * queries;
      engine_.kernels.attend_patches(
          {tile.queries_[first + row] + head * dim, tile.queries_.stride, std::min(queries, count - row),
           tile.keys(index, head / group, dim), tile.values(index, head / group, dim), tile.patches_, dim,
           results[row] + head * dim, results.stride},
          scratch[thread]);
    }
  });
  const Matrix& output = layer.weights.output;
  batch_.add(engine_, layer.path, output, engine_.prepare(output, count, results));
  mlps_[index]->run(engine_, batch_);
}

void Tower::join(int token, float* normed, float* to) const {
  const int joined = merger_.pool_gain ? hidden_ : hidden_ * merger_.patches;
  std::fill_n(to, padded(joined), 0.0f);
  for (int patch = 0; patch < merger_.patches; ++patch) {
    batch_.read(engine_, merger_.norm, token * merger_.patches + patch, normed);
    if (merger_.pool_gain) {
      std::transform(to, to + hidden_, normed, to, std::plus());
    } else {
      std::copy_n(normed, hidden_, to + patch * hidden_);
    }
  }
  if (const float gain = merger_.pool_gain / float(merger_.patches))
    std::for_each_n(to, hidden_, [=](float& each) { each *= gain; });
  for (size_t i = 0; i < merger_.shift.size(); ++i) to[i] = (to[i] - merger_.shift[i]) * merger_.scale[i];
  if (merger_.rms_norm.size) engine_.normalise(merger_.rms_norm, to, to);
}

void Tower::merge(TileState& tile, int first, std::span<float> out) {
  const Pool::Step step(engine_.pool);
  const Matrix& output = merger_.output;
  const size_t tokens = out.size() / output.outputs;
  require(out.size() == tokens * output.outputs && first % merger_.patches == 0,
          "the rows are not whole tokens'");
  select(tile, first, tokens * merger_.patches);
  const int rows = int(tokens);
  const Rows normed(batch_.branch, rows, hidden_);
  Prepared in = engine_.prepare(merger_.up ? *merger_.up : output, rows,
                                [&](int token, float* line) { join(token, normed[token], line); });
  if (merger_.up) {
    const Rows wide(batch_.projected, rows, output.inputs);
    engine_.multiply(*merger_.up, in, wide.overwritten());
    in = engine_.prepare(output, rows, [&](int r, float* line) {
      engine_.kernels.activate({Activation::Kind::ungated_gelu}, wide[r], wide[r], padded(output.inputs),
                               line);
    });
  }
  const Rows results(batch_.results, rows, output.outputs);
  engine_.multiply(output, in, results.overwritten());
  for (int r = 0; r < rows; ++r) std::copy_n(results[r], output.outputs, &out[size_t(r) * output.outputs]);
}

}  // namespace baton
