// A vision tower: the steps that take a run of a tile's patches from pixels to rows of the text model.
//
// No step depends on where a run begins or ends. The caller puts them in order: for a patch, `embed`, then
// `project` and `finish` for each layer, then `merge`. `finish` needs every patch projected for its layer.
#pragma once

#include "blocks/block.h"

namespace baton {

// sum_norm(patch_norm(patch(pixel_norm(values))) + entry), where any norm may be empty.
struct PatchEmbedding {
  Matrix patch;
  Norm pixel_norm, patch_norm, sum_norm;
};

// Half of a head's pairs turn by the patch's row, and the others by its column. A pair is one channel from
// each half of the head. With `split`, each half is paired within itself, and the column's comes first.
struct GridRope {
  std::vector<double> frequencies;  // of one axis; none where the tower has no rope
  bool split = false;
};

struct TowerLayer {
  ResidualPath path;
  BidirectionalShape shape;
  GridRope rope;
  AttentionWeights weights;
  ResidualPath mlp_path;
  Gated mlp;
};

// The steps that it has, in this order.
struct PatchMerger {
  int patches;                      // of a token
  Norm norm;                        // of each patch
  float pool_gain;                  // times the patches' mean; at 0 they lie side by side instead
  std::vector<float> shift, scale;  // (x - shift) * scale
  Norm rms_norm;
  std::optional<Matrix> up;  // and then the exact GELU
  Matrix output;
};

class Tower;

// What a tile holds between steps.
class TileState {
 public:
  TileState(const Tower& tower, int patches);

 private:
  friend class Tower;

  // [patch][channel]. Layers take turns on two sets, since `project` runs ahead of the last layer's `finish`.
  float* keys(int layer, int head, int dim) const {
    return reinterpret_cast<float*>(pairs_[layer % 2].data()) + size_t(2) * head * patches_ * dim;
  }
  float* values(int layer, int head, int dim) const {
    return keys(layer, head, dim) + size_t(patches_) * dim;
  }

  const Tower& tower_;
  const int patches_;
  Memory residual_memory_, query_memory_, pairs_[2];
  Rows residual_, queries_;
};

class Tower {
 public:
  Tower(Engine& engine, PatchEmbedding embedding, std::vector<TowerLayer> layers, PatchMerger merger);
  Tower(const Tower&) = delete;

  // Each step is for the patches from `first` on. `values` and `entries` have a row for each.
  void embed(TileState& tile, int first, std::span<const float> values, std::span<const float> entries);
  // Makes their queries, keys and values. `places` has each one's column and row.
  void project(TileState& tile, int layer, int first, std::span<const int32_t> places);
  // Runs the rest of a layer.
  void finish(TileState& tile, int layer, int first, int count);
  // `out` takes a row for each token.
  void merge(TileState& tile, int first, std::span<float> out);

 private:
  friend class TileState;

  // Makes the patches the batch's rows.
  void select(const TileState& tile, int first, size_t count);
  const TowerLayer& layer_at(int index) const;
  void join(int token, float* normed, float* to) const;

  Engine& engine_;
  const PatchEmbedding embedding_;
  const std::vector<TowerLayer> layers_;
  const PatchMerger merger_;
  const int hidden_;
  std::vector<std::unique_ptr<Block>> mlps_;
  int query_floats_ = 0, key_floats_ = 0;  // of a patch, in the widest layer
  Batch batch_;
};

}  // namespace baton
