// One instruction set's kernels, as a table. Every set gives the same bits for the same arguments.
// Kernels run on the calling thread, allocate nothing and trust their arguments.
#pragma once

#include "matrix.h"

namespace baton {

constexpr float kInfinity = __builtin_inff(), kNan = __builtin_nanf("");

constexpr int kPageTokens = 16;
// Attention is summed in segments of this many positions, counted from position 0.
constexpr int kSegmentTokens = 256;
constexpr int kSegmentPages = kSegmentTokens / kPageTokens;
constexpr int kMaxHeadWidth = 512;
// The pages that a sparse row always reads. Its own page is one of the recent ones.
constexpr int kFirstPages = 1, kRecentPages = 4;

// A *wide* product is quickest in multiples of kWidePanels, and in even chunks of rows that stay in a
// thread's second-level cache.
constexpr int kMostWideRows = 264, kWideRows = 6, kWidePanels = 4;
BATON_INLINE constexpr int wide_rows(int rows) {
  const int chunks = (rows + kMostWideRows - 1) / kMostWideRows;
  return round_up((rows + chunks - 1) / chunks, kWideRows);
}

// Rows of activations in the form that `prepare` gives them.
struct Prepared {
  uint8_t* data;
  size_t stride;  // bytes
  int rows;

  BATON_INLINE Prepared some(int first, int most) const {
    return {data + first * stride, stride, most < rows - first ? most : rows - first};
  }
};

// Where a product goes: `to = product + bias`, or `to += gain * (product + bias)`.
struct Destination {
  float* data;
  size_t stride;  // floats
  bool accumulate;
  float gain;
  int first_output = 0;  // the one that goes to `data`

  BATON_INLINE Destination from_row(int row) const {
    return {data + row * stride, stride, accumulate, gain, first_output};
  }
};

// How a gate joins the values that it gates. `relu2` squares the gate alone, and `linear` only multiplies.
struct Activation {
  enum class Kind {
    silu,
    gelu,
    clamped,
    relu2,
    ungated_gelu,
    ungated_gelu_tanh,
    sigmoid,
    linear
  } kind = Kind::silu;
  float limit = 0;  // of `clamped`

  BATON_INLINE bool reads_up() const {
    return kind != Kind::relu2 && kind != Kind::ungated_gelu && kind != Kind::ungated_gelu_tanh;
  }
};

// One KV head of one sequence. In a page it is fp16 K [width][16 tokens], then V [16 tokens][value_width].
struct KvHead {
  uint16_t* base;      // this head in page 0
  size_t page_stride;  // halves
  const int32_t* pages;
  int width, value_width;  // multiples of 16

  BATON_INLINE uint16_t* keys(int page) const { return base + size_t(pages[page]) * page_stride; }
  BATON_INLINE uint16_t* values(int page) const { return keys(page) + width * kPageTokens; }
};

// A head of the int8 cache takes this many halves of a page. attention_int8.h has its layout.
BATON_INLINE constexpr int int8_halves(int width) { return (width + 4) * kPageTokens; }

// What `attend` should prefetch: the pages of the segment that its thread reads next, if that is known.
struct Prefetch {
  bool own = false;                // its own segment too, which no earlier call asked for
  const uint16_t* base = nullptr;  // the next segment's head in page 0
  const int32_t* pages = nullptr;
  int count = 0;
};

// For one KV head of one sequence, the box around each full page's keys: fp16 minima [width], then maxima.
struct KeyBoxes {
  uint16_t* base;      // this head in page 0
  size_t page_stride;  // halves
  const int32_t* pages;
  int width;

  BATON_INLINE uint16_t* of(int page) const { return base + size_t(pages[page]) * page_stride; }
};

// One head of one row. It sees positions `first` to `end - 1`.
struct Query {
  const float* q;
  float* partial;
  int first, end;
};

// Attention over some of a query's segments: a weighted sum for each channel of V, the highest score, and the
// sum of the weights. An empty one is all zeros.
BATON_INLINE constexpr int partial_floats(int width) { return width + 16; }

// One head of a whole sequence, with the queries from `begin` to `end`. Each pointer is to position 0, and a
// row of values may be read up to 15 floats past its head.
struct BidirectionalHead {
  const float *queries, *keys, *values;
  size_t stride;  // floats
  float* results;
  size_t results_stride;
  int dim, length;
  int radius;  // positions that a query sees on each side; 0 is all
  float scale;
  int begin, end;

  BATON_INLINE int first_seen(int at) const { return radius && at > radius ? at - radius : 0; }
  BATON_INLINE int end_seen(int at) const {
    return radius && radius < length - at ? at + radius + 1 : length;
  }
};

constexpr int kBidirectionalQueries = 48;  // whose scores are held at once

// The scratch space for a head: its keys and values, and some queries' sums and scores.
BATON_INLINE constexpr int bidirectional_floats(int length, int dim) {
  return 2 * padded(length) * padded(dim) + kBidirectionalQueries * (padded(dim) + padded(length) + 16);
}

// One head of a tower's layer, with the queries of some patches.
struct PatchHead {
  const float* queries;
  size_t stride;  // floats
  int rows;
  const float *keys, *values;  // [patches][dim]
  int patches, dim;
  float* results;
  size_t results_stride;
};

// A tower's attention is summed in segments of this many patches.
constexpr int kPatchSegment = 96;
// Its scratch space is so many floats for each query, with their number rounded up to kPatchQueries.
constexpr int kPatchQueries = 64;
BATON_INLINE constexpr int patch_query_floats(int dim) { return 2 * dim + 2; }

// A head's step is softplus(x + bias), within two limits. Its decay is exp(-exp(log_rate) * step).
struct DecayWeights {
  const float *bias, *log_rate;
  float least, most;
};

// Some rows of one head of a recurrent layer. Its matrix S is [width / 16][key_dim][16]. For each row:
//   u = value, less decay * key @ S with the delta rule
//   S = decay * S + outer(key, strength * u)
//   result = query @ S, plus skip * value without the delta rule
struct Scan {
  const float* from;  // S before the rows
  float* to;          // and after them; it may be `from`
  int key_dim, width;
  bool delta_rule;
  float skip;
  int rows;
  size_t stride;  // from each of the first row's values below to the next row's
  const float *query, *key, *value, *decay, *strength;
  float* result;
};

struct KernelSet {
  const char* name;

  // Bytes that one prepared block of 32 activations takes, for weights of this format.
  int (*prepared_bytes)(Format);
  void (*prepare)(Format, const float* row, int blocks, uint8_t* to);
  void (*multiply)(const Matrix&, int panel_begin, int panel_end, const Prepared&, const Destination&);
  bool (*is_wide)(Format, int rows);
  // Packs one block of an integer format from floats [k 32][o 16].
  void (*quantise)(Format, const float* block, uint8_t* to);

  // `x` and `weight` hold n values, then zeros to a multiple of 16. `to` may be `x`. It is NaN if the
  // sum of squares overflows.
  void (*rms_norm)(const float* x, const float* weight, int n, float eps, float* to);
  // The same for a LayerNorm, whose `bias` is padded too.
  void (*layer_norm)(const float* x, const float* weight, const float* bias, int n, float eps, float* to);
  // to = clamp(x, least, most), or NaN where x is not finite. `to` may be `x`.
  void (*clip)(const float* x, float least, float most, int n, float* to);
  // Here and below, n is a multiple of 16.
  void (*activate)(Activation, const float* gate, const float* up, int n, float* to);
  void (*sigmoids)(const float* x, int n, float* to);
  // x = cap * tanh(x / cap)
  void (*soft_cap)(float* x, float cap, int n);
  void (*add_scaled)(const float* x, float gain, int n, float* to);
  // x = clamp(x * gain, -limit, limit); NaN becomes -limit.
  void (*scale_clamp)(float* x, float gain, float limit, int n);
  // Whether every |x| is below the limit, which no NaN is.
  bool (*below)(const float* x, float limit, int n);
  float (*maximum)(const float* x, int n);
  // to = exp((x - top) * gain); returns their sum.
  float (*exponentials)(const float* x, float top, float gain, int n, float* to);

  // Rotates element i with element half + i, then multiplies by gain.
  void (*rotate)(float* x, const float* cos, const float* sin, int half, float gain);
  void (*store_kv)(const KvHead&, int position, const float* key, const float* value);
  // Merges one segment into each query's partial. `first` and `end` never fall from one query to the next.
  void (*attend)(const KvHead&, int segment, const Query* queries, int count, const Prefetch&);
  // The same two for the int8 cache, whose queries first pass `round_query`, in place.
  void (*store_kv_int8)(const KvHead&, int position, const float* key, const float* value);
  void (*attend_int8)(const KvHead&, int segment, const Query* queries, int count, const Prefetch&);
  void (*round_query)(float* query, int width);
  // Merges `count` adjacent partials in order, and then any `sink`. Writes the first `dim` channels.
  void (*finish)(const float* partials, int count, const float* sink, int width, int dim, float* to);
  void (*attend_bidirectional)(const BidirectionalHead&, float* scratch);
  void (*attend_patches)(const PatchHead&, float* scratch);

  // Copies the values of `cache` at `count` positions, at most a segment, into the first slots of `to`: whole
  // as its keys, and their first channels as its values.
  void (*expand_latents)(const KvHead& cache, const int32_t* positions, int count, const KvHead& to);
  // For every slot of the pages from `begin` to `end`: the sum over heads of weight * relu(query . key).
  // `queries` is [heads][width], and `scores` starts at page 0.
  void (*score_positions)(const KvHead&, int begin, int end, const float* queries, const float* weights,
                          int heads, float* scores);
  // Copies the names of the `wanted` highest of n scores, in order. No score is NaN or -0.
  void (*take_highest)(const float* scores, const int32_t* names, int n, int wanted, int32_t* to);

  // `weights` is [taps][n] and then a bias [n]. `rows` has a row for each tap.
  void (*convolve)(const float* const* rows, const float* weights, int taps, int n, bool silu, float* to);
  void (*decays)(const DecayWeights&, const float* x, int n, float* steps, float* to);
  void (*scan)(const Scan&);

  void (*store_box)(const KvHead&, const KeyBoxes&, int page);
  // Writes the numbers of the `budget` pages, out of more `pages`, that a row reads for one KV head.
  // `queries` is [count][width], and `bounds` has room for a float a page.
  void (*choose_pages)(const KeyBoxes&, const float* queries, int count, int pages, int budget, float* bounds,
                       int32_t* chosen);

  // The machine's limits. `read` passes over the bytes as 2^log_streams runs; `spin` does nothing but
  // multiply-adds for f32 or int8 weights, and returns how many.
  void (*read)(const uint8_t* data, size_t bytes, int log_streams, bool prefetch);
  double (*spin)(Format, int rounds);
};

}  // namespace baton
