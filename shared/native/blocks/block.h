// A block is part of a layer: it reads the residual stream and adds its result back.
//
// Each kind is made by a function here, which refuses weights that do not fit each other.
#pragma once

#include <memory>
#include <optional>

#include "blocks/batch.h"
#include "engine/pack.h"

namespace baton {

// How many pages each kind of attention keeps, and how many slots a recurrent layer does.
struct CacheSizes {
  int full = 0, window = 0, slots = 0;
};

class Block {
 public:
  Block(ResidualPath path, int hidden) : path_(std::move(path)), hidden_(hidden) { path_.check(hidden); }
  virtual ~Block() = default;

  int hidden() const { return hidden_; }
  // How far back it reads the sliding layers' pages, or 0 if it reads none.
  virtual int window() const { return 0; }
  virtual bool paged() const { return false; }
  virtual bool recurrent() const { return false; }
  virtual bool bidirectional() const { return false; }
  // `stagger` is for Memory::reset.
  virtual void reserve(CacheSizes, size_t /* stagger */) {}
  virtual void run(Engine& engine, Batch& batch) = 0;

 protected:
  const ResidualPath path_;

 private:
  const int hidden_;
};

struct AttentionWeights {
  Matrix qkv;  // the outputs of q, k, v and of any gate, each padded; it has no v if values come from keys
  Matrix output;
  Norm query_norm, key_norm, value_norm;  // empty where the model has none
  std::vector<float> sinks;               // one for each head, or none
};

struct AttentionOptions {
  // It is the model's last block that stores anything. Rows that the sampler does not want go no further.
  bool last = false;
  bool value_from_key = false;
  // Queries are multiplied by 1 + growth * ln(1 + position / growth_period).
  double growth = 0;
  int growth_period = 1;
  const Block* lender = nullptr;  // an earlier block whose keys and values it reads; its qkv has no k or v
  int gates = 0;  // whose sigmoids multiply the result: none, one for each head, or one for each channel
};

std::unique_ptr<Block> attention_block(ResidualPath path, const AttentionShape& shape, Rope rope,
                                       AttentionWeights weights, const AttentionOptions& options);

struct BidirectionalShape {
  int heads, kv_heads, head_dim;
  int radius;  // positions that a row sees on each side; 0 is all
  float scale;
};

// It takes no norm of values and no sinks. `last` is as in AttentionOptions.
std::unique_ptr<Block> bidirectional_attention_block(ResidualPath path, const BidirectionalShape& shape,
                                                     Rope rope, AttentionWeights weights, bool last);

// Adds the sum of one entry of each table, which the step names for each row.
std::unique_ptr<Block> input_embedding_block(ResidualPath path, std::vector<Source> tables);

struct LatentShape {
  int heads, kv_rank, query_rank, rope_dim, key_dim, value_dim;
  float scale;
  int chosen = 0;  // positions that a row reads where an indexer chooses them; 0 is all
};

struct LatentWeights {
  Matrix down;  // the outputs of query_down, or else of query, and then of kv_down, each padded
  std::optional<Matrix> query;  // where there is a query rank
  std::vector<Matrix> key_up;   // for each head, [kv_rank outputs][key_dim inputs]
  std::vector<Matrix> value_up;
  Matrix output;
  Norm query_norm, kv_norm;
};

struct IndexerWeights {
  Matrix query, key, head_weights;
  Norm norm;  // with `bias`, a LayerNorm
  std::vector<float> bias;
  Rope rope;
};

// With `shape.chosen`, it has either an indexer, or a `lender`: the latest earlier block that has one.
std::unique_ptr<Block> latent_attention_block(ResidualPath path, const LatentShape& shape, Rope rope,
                                              LatentWeights weights, std::optional<IndexerWeights> indexer,
                                              const Block* lender, bool last);

struct Convolution {
  int taps;
  std::vector<float> weights;  // [taps][channels] and then a bias [channels], padded as the inputs are
};

struct ShortConvWeights {
  Matrix input;  // the outputs of input, input_gate and output_gate, each padded
  Convolution convolution;
  Matrix output;
};

std::unique_ptr<Block> short_conv_block(ResidualPath path, ShortConvWeights weights, bool last);

struct LinearShape {
  int key_heads, value_heads, key_dim, value_dim;
  bool delta_rule;  // Gated DeltaNet has it, and Mamba-2 does not
  float least_step = 0, most_step = kInfinity;
  bool tiled = false;  // value head h has key head h % key_heads; otherwise neighbours share one
};

struct LinearWeights {
  Matrix input;  // the outputs of gate, query, key and value, each padded
  Matrix rates;  // of step, and with the delta rule of strength, each padded
  Convolution convolution;
  std::vector<float> step_bias, decay_log, skip;  // one for each value head; the delta rule has no skip
  std::vector<Norm> norms;                        // of the result's parts, in order
  Matrix output;
};

std::unique_ptr<Block> linear_attention_block(ResidualPath path, const LinearShape& shape,
                                              LinearWeights weights, bool last);

struct Gated {
  Matrix gate_up;  // the gate's outputs, padded, and then up's; one with no gate has up's alone
  Matrix down;
  Activation activation = {};
};

std::unique_ptr<Block> mlp_block(ResidualPath path, const Gated& weights);

struct Routing {
  int chosen;        // experts for each row
  bool renormalise;  // whether the chosen experts' weights sum to 1
  float router_gain = 1, routed_gain = 1;
  std::vector<float> expert_gains = {};  // one for each expert, or none
  // With a bias for each expert, weights are sigmoids, and only the best groups take part.
  std::vector<float> choice_bias = {};
  int groups = 1, kept_groups = 1;
  float eps = 1e-20f;  // joins the sum of the chosen sigmoids
};

// For experts that run apart from the shared one, which alone takes the block's own norm.
struct BranchNorms {
  Norm router, routed, shared_after, routed_after;
};

struct ExpertWeights {
  Matrix router;  // the experts' logits, padded, and then any gate of the shared expert
  std::vector<Gated> routed;
  std::optional<Gated> shared = {};
  std::optional<BranchNorms> norms = {};
  std::optional<std::pair<Matrix, Matrix>> latent = {};  // into the routed experts' own width, and back
};

std::unique_ptr<Block> experts_block(ResidualPath path, ExpertWeights weights, Routing routing);

struct LayerEmbeddingWeights {
  Matrix gate, projection, down;
  Norm norm;
  Source table;  // a row for each token, with the columns of all layers
  int layer;
};

std::unique_ptr<Block> layer_embedding_block(ResidualPath path, LayerEmbeddingWeights weights);

}  // namespace baton
