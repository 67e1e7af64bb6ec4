#include "engine/self_check.h"

#include <algorithm>
#include <numeric>

#include "engine/head.h"
#include "engine/made_up.h"
#include "engine/pooler.h"
#include "engine/stack.h"
#include "tower/tower.h"

namespace baton {
namespace {

constexpr int kSparseBudget = 128;
constexpr int kRecurrentTokens = 60;  // enough to go round a slot's ring of inputs
constexpr int kEncoderTokens = 140;   // more than one run of values in bidirectional.h
constexpr int kTowerPatches = 104;    // more than one segment
constexpr int kProductRows = 100;     // more than one chunk of slab_schedule.h

// Sparse attention's bounds and choice, which a short run of the model never reaches.
template <class Note>
void note_page_choice(const KernelSet& kernels, MadeUp& made, const Note& note) {
  constexpr int kPages = 12, kBudget = 8, kWidth = 32, kQueries = 7;
  std::vector<uint16_t> cache(kPages * 2 * kWidth * kPageTokens), corners(kPages * 2 * kWidth);
  std::vector<float> queries(kQueries * kWidth), bounds(kPages);
  std::vector<int32_t> pages(kPages), chosen(kBudget);
  for (uint16_t& half : cache) half = to_half(made.number());
  for (float& value : queries) value = made.number();
  std::iota(pages.rbegin(), pages.rend(), 0);
  const KvHead kv{cache.data(), 2 * kWidth * kPageTokens, pages.data(), kWidth, kWidth};
  const KeyBoxes boxes{corners.data(), 2 * kWidth, pages.data(), kWidth};
  for (int page = 0; page < kPages; ++page) kernels.store_box(kv, boxes, page);
  kernels.choose_pages(boxes, queries.data(), kQueries, kPages, kBudget, bounds.data(), chosen.data());
  for (float bound : bounds) note(bound);
  for (int32_t page : chosen) note(page);
}

// Recurrent layers. Of longer chunks, some end with a wrong row that is taken back, and the others move to
// a snapshot.
template <class Note>
void note_recurrence(Engine& engine, MadeUp& made, int tokens, int longest, const Note& note) {
  Stack stack(engine, kHidden);
  stack.add(made.linear_attention(true));
  stack.add(made.latent_experts());
  stack.add(made.short_conv());
  stack.add(made.gated_attention(kHeads * kHeadDim));
  stack.add(made.linear_attention(false));
  const int pages = tokens / kPageTokens + 1;
  stack.reserve({pages, 0, 3});
  int source = -1, kept = 0;
  for (int position = 0, chunk = 0, rows; position < tokens; position += rows, ++chunk) {
    rows = std::min(1 + chunk % longest, tokens - position);
    const int wrong = rows % 2 == 0, tentative = wrong ? std::min(kept + rows + 1, 5) : 0;
    std::vector<int32_t> spans{position, rows + wrong, rows + wrong, pages},
        states{0, source, kept, tentative, 0};
    for (int page = 0; page < pages; ++page) spans.push_back(page);
    kept = tentative - wrong, source = wrong || rows == 1 ? -1 : source == 1 ? 2 : 1;
    if (source > 0) states.back() = 1, states.insert(states.end(), {position + rows, source});
    std::vector<float> residual = made.numbers(size_t(rows) * kHidden);
    residual.resize((rows + wrong) * kHidden, 0.5f);
    stack.forward(spans, residual, residual, {}, states);
    std::for_each_n(residual.begin(), rows * kHidden, note);
  }
}

// A product with a second part in another format. The first rows have the extreme activations.
template <class Note>
void note_product(Engine& engine, MadeUp& made, Format format, int rows, int longest, const Note& note) {
  const int inputs = is_ggml(format) ? kSuperBlock + block_inputs(format) : kHidden;
  MadeUp other(engine, Format::int4);
  const Matrix rest = other.matrix(1, inputs);
  Matrix m = is_ggml(format) ? made.blocks(2 * kBlock, inputs) : made.matrix(kVocab, inputs);
  m.rest = &rest, m.outputs = padded(m.outputs) + kBlock;
  std::vector<float> x = made.numbers(size_t(rows) * inputs);
  for (int r = 0; r < std::min(rows, 2); ++r) std::fill_n(&x[r * inputs], inputs, r ? -1 : 1);
  Memory memory;
  const Rows products(memory, rows, m.outputs);
  const Pool::Step step(engine.pool);
  for (const int most : {longest, 0}) {  // in chunks, and then all at once
    for (int row = 0, chunk = 0, count; row < rows; row += count, ++chunk) {
      count = most ? std::min(1 + chunk % most, rows - row) : rows;
      auto fill = [&](int r, float* line) { std::copy_n(&x[(row + r) * inputs], inputs, line); };
      const Prepared in = engine.prepare(m, count, fill);
      engine.multiply(m, in, products.overwritten());
      if (!most) engine.multiply(m, in, products.added_to(0.3f));
      for (int r = 0; r < count; ++r) std::for_each_n(products[r], m.outputs, note);
    }
  }
}

// A product with enough rows and inputs for two sheets of wide_schedule.h, whatever the check's size.
template <class Note>
void note_wide_product(Engine& engine, MadeUp& made, const Note& note) {
  constexpr int kRows = 49, kInputs = 25 * kBlock, kOutputs = kWidePanels * kPanel;
  const Matrix m = made.matrix(kOutputs, kInputs);
  const std::vector<float> x = made.numbers(kRows * kInputs);
  Memory memory;
  const Rows products(memory, kRows, kOutputs);
  const Pool::Step step(engine.pool);
  auto fill = [&](int r, float* line) { std::copy_n(&x[r * kInputs], kInputs, line); };
  engine.multiply(m, engine.prepare(m, kRows, fill), products.overwritten());
  for (int r = 0; r < kRows; ++r) std::for_each_n(products[r], kOutputs, note);
}

// Two texts through an encoder and a pooler, together unless a step has one row.
template <class Note>
void note_encoder(Engine& engine, MadeUp& made, int tokens, int longest, const Note& note) {
  constexpr int kRadius = 20, kShort = 3;
  Stack stack(engine, kHidden);
  ResidualPath path;
  path.sum = Norm(std::vector(kHidden, 1.25f), 1e-5f, made.numbers(kHidden));
  const std::vector<float> table = made.numbers(2 * kHidden);
  stack.add(input_embedding_block(
      path, {{reinterpret_cast<const uint8_t*>(table.data()), Format::f32, 2, kHidden}}));
  for (const int radius : {kRadius, 0}) {
    stack.add(bidirectional_attention_block(path, {kHeads, 1, kHeadDim, radius, 0.2f}, {{1, 0.1}},
                                            made.attention(), !radius));
    const auto kind = radius ? Activation::Kind::ungated_gelu : Activation::Kind::ungated_gelu_tanh;
    stack.add(mlp_block(path, {made.matrix(kFfn, kHidden), made.matrix(kHidden, kFfn), {kind}}));
  }
  std::vector<float> rows = made.numbers(size_t(tokens + kShort) * kHidden);
  const std::vector<int32_t> spans{0, tokens, tokens, 0, 0, kShort, kShort, 0}, entries(tokens + kShort, 1);
  auto run = [&](int first_span, int count, int first_row, int length) {
    const std::span own = std::span(rows).subspan(first_row * kHidden, length * kHidden);
    stack.forward(std::span(spans).subspan(4 * first_span, 4 * count), own, own, {}, {},
                  std::span(entries).first(length));
  };
  if (longest == 1) {
    run(0, 1, 0, tokens), run(1, 1, tokens, kShort);
  } else {
    run(0, 2, 0, tokens + kShort);
  }
  const Dense dense{made.matrix(kHidden, 2 * kHidden), Dense::Activation::tanh};
  Pooler pooler(engine, kHidden, {}, {PoolingMode::weightedmean, PoolingMode::max}, {dense});
  std::vector<float> vectors(2 * kHidden);
  pooler.pool(rows, std::array{tokens, kShort}, std::array{0, 1}, vectors);
  for (float value : rows) note(value);
  for (float value : vectors) note(value);
}

// A tile through a tower of one clipped layer, in runs of `longest`, ... 2, 1 tokens.
template <class Note>
void note_tower(Engine& engine, MadeUp& made, int patches, int longest, const Note& note) {
  constexpr int kInputs = 12, kMerged = 4, kOutputs = 20;
  const ResidualPath path{made.norm(kHidden), made.norm(kHidden)};
  TowerLayer layer{path,
                   {kHeads, 1, kHeadDim, 0, 0.2f},
                   {std::vector(kHeadDim / 4, 0.3), true},
                   made.attention(),
                   path,
                   made.gated()};
  layer.weights.qkv.clip = layer.mlp.down.clip = {true, -1, 1.5f, -2, 1};
  const PatchEmbedding embedding{made.matrix(kHidden, kInputs), made.norm(kInputs), made.norm(kHidden),
                                 made.norm(kHidden)};
  Tower tower(engine, embedding, {layer},
              {kMerged, made.norm(kHidden), 2, made.numbers(kHidden), made.numbers(kHidden),
               made.norm(kHidden), made.matrix(kFfn, kHidden), made.matrix(kOutputs, kFfn)});
  const int tokens = (patches + kMerged - 1) / kMerged;
  patches = tokens * kMerged;
  TileState tile(tower, patches);
  const std::vector<float> values = made.numbers(patches * kInputs),
                           entries = made.numbers(patches * kHidden);
  std::vector<int32_t> places(2 * patches);
  std::iota(places.begin(), places.end(), 0);
  std::vector<float> out(tokens * kOutputs);
  for (const bool ends : {false, true}) {
    for (int token = 0, chunk = 0, count; token < tokens; token += count, ++chunk) {
      count = std::min(longest - chunk % longest, tokens - token);
      const int first = token * kMerged, rows = count * kMerged;
      if (ends) {
        tower.finish(tile, 0, first, rows);
        tower.merge(tile, first, std::span(out).subspan(token * kOutputs, count * kOutputs));
      } else {
        tower.embed(tile, first, std::span(values).subspan(first * kInputs, rows * kInputs),
                    std::span(entries).subspan(first * kHidden, rows * kHidden));
        tower.project(tile, 0, first, std::span(places).subspan(2 * first, 2 * rows));
      }
    }
  }
  for (float value : out) note(value);
}

}  // namespace

uint64_t self_check_digest(const KernelSet& kernels, Format format, int threads, int tokens, int longest) {
  require(tokens > 0 && tokens <= 4096 && longest > 0, "the self-check's size is out of range");
  const FloatMode mode;
  Engine engine(kernels, threads);
  MadeUp made(engine, format);
  uint64_t digest = 0;
  auto note = [&](auto value) { digest = (digest ^ cast_bits<uint32_t>(value)) * 0x100000001b3 + 1; };
  note_product(engine, made, format, std::min(tokens, kProductRows), longest, note);
  if (format == Format::f16 || format == Format::bf16) note_wide_product(engine, made, note);
  if (format == Format::f32 || format == Format::f16)
    note_encoder(engine, made, std::min(tokens, kEncoderTokens), longest, note);
  if (format != Format::bf16 && format != Format::int8) return digest;
  Rope rope{{1}};
  while (rope.frequencies.size() < kHeadDim / 2) rope.frequencies.push_back(rope.frequencies.back() * 0.75);
  Stack stack(engine, kHidden);
  stack.add(attention_block(made.path(), {kHeads, 1, kHeadDim, 270, 0.2f}, rope, made.attention(), {}));
  const Gated dense = made.gated();
  stack.add(mlp_block(made.path(0.5f), {dense.gate_up, dense.down, {Activation::Kind::gelu}}));
  const Gated clamped = made.gated({Activation::Kind::clamped, 1});
  const Routing routing{.chosen = 2, .renormalise = true, .choice_bias = made.numbers(3)};
  stack.add(experts_block(made.path(), {made.matrix(3, kHidden), {clamped, dense, clamped}, dense}, routing));
  stack.add(made.latent_attention());
  constexpr int kInt8Dim = 90;  // its keys are transformed in blocks that are wider than any register
  stack.add(attention_block(made.path(), {kHeads, 1, kInt8Dim, 270, 0.2f, 0, true}, rope,
                            made.attention(kInt8Dim), {}));
  if (tokens > kSparseBudget) {  // a shorter run would only repeat dense attention
    stack.add(attention_block(made.path(), {kHeads, 1, kHeadDim, 0, 0.2f, kSparseBudget}, rope,
                              made.attention(), {.last = true}));
  }
  const Matrix vocabulary = made.matrix(kVocab, kHidden);
  Head head(engine, made.norm(kHidden), vocabulary, 1, 5);
  const int pages = (tokens + kPageTokens - 1) / kPageTokens;
  stack.reserve({pages, pages});

  const Settings settings{
      .seed = 7, .temperature = 0.9, .top_p = 0.9, .frequency_penalty = 0.1, .logit_bias = {}, .logprobs = 2};
  std::vector<int32_t> text(tokens);
  for (int32_t& token : text) token = int32_t((made.number() + 1) * (kVocab - 1) / 2);
  note_page_choice(kernels, made, note);
  note_recurrence(engine, made, std::min(tokens, kRecurrentTokens), longest, note);
  for (int position = 0, chunk = 0, rows; position < tokens; position += rows, ++chunk) {
    rows = std::min(1 + chunk % longest, tokens - position);
    std::vector<int32_t> spans;
    for (int done = 0, count; done < rows; done += count) {
      count = chunk % 2 ? std::min(1 + done % 3, rows - done) : rows;
      spans.insert(spans.end(), {position + done, count, count, pages});
      for (int page = pages; page-- > 0;) spans.push_back(page);
    }
    std::vector<float> residual(size_t(rows) * kHidden);
    for (float& value : residual) value = made.number();
    stack.forward(spans, residual, residual);
    std::vector<Question> questions;
    for (int r = 0; r < rows; ++r)
      questions.push_back({&settings, std::span(text).first(position + r + 1), 1, -1});
    const float* row = residual.data();
    for (const Answer& answer : head.pick(residual, questions)) {
      for (int i = 0; i < kHidden; ++i) note(*row++);
      note(answer.token), note(answer.logprob);
      for (const auto& [id, logprob] : answer.top) note(id), note(logprob);
    }
  }
  note_tower(engine, made, std::min(tokens, kTowerPatches), longest, note);
  return digest;
}

}  // namespace baton
