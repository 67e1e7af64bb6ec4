// The engine for a sanitiser, in one translation unit, which builds several times faster.
//   sanitised digests TOKENS   prints "format digest" for each weight format, on three threads
//   sanitised steps            runs odd steps and settings, and prints how many bad ones were refused
//   sanitised sharing          prints "segment span span ..." for each task of a step with nested prefixes
//   sanitised overrun | race   makes that mistake on purpose

#include <cinttypes>
#include <cstdio>
#include <string>

#include "blocks/attention.cpp"
#include "blocks/attention_plan.cpp"
#include "blocks/batch.cpp"
#include "blocks/encoder.cpp"
#include "blocks/feed_forward.cpp"
#include "blocks/gated.cpp"
#include "blocks/indexer.cpp"
#include "blocks/latent_attention.cpp"
#include "blocks/layer_embedding.cpp"
#include "blocks/linear_attention.cpp"
#include "blocks/router.cpp"
#include "blocks/short_conv.cpp"
#include "engine/bf16_panels.cpp"
#include "engine/ggml_blocks.cpp"
#include "engine/head.cpp"
#include "engine/pack.cpp"
#include "engine/pool.cpp"
#include "engine/pooler.cpp"
#include "engine/sampling.cpp"
#include "engine/self_check.cpp"
#include "engine/stack.cpp"
#include "tower/tower.cpp"

namespace baton {
extern const KernelSet BATON_SET;
}
using namespace baton;

template <class Call>
int refused(const Call& call) {
  try {
    call();
  } catch (const std::invalid_argument&) {
    return 1;
  }
  return 0;
}

// Two sparse rows that share a prefix, which is written in the same step.
void run_sparse_steps(Engine& engine, MadeUp& made) {
  constexpr int kShared = kSparseBudget / kPageTokens + 2, kRows = kShared * kPageTokens + 2;
  Stack stack(engine, kHidden);
  stack.add(attention_block(made.path(), AttentionShape{kHeads, 1, kHeadDim, 0, 0.2f, kSparseBudget},
                            Rope{std::vector<double>(kHeadDim / 2, 0.5)}, made.attention(), {.last = true}));
  stack.reserve({kShared + 2});
  std::vector<int32_t> spans;
  for (int s = 0; s < 3; ++s) {
    spans.insert(spans.end(), {s ? kRows - 2 : 0, s ? 1 : kRows - 2, 1, kShared + (s > 0)});
    for (int page = 0; page < kShared; ++page) spans.push_back(page);
    if (s) spans.push_back(kShared + s - 1);
  }
  std::vector<float> out(3 * kHidden);
  for (float value : {0.0f, 3e38f, NAN})
    stack.forward(spans, std::vector<float>(kRows * kHidden, value), out);
}

// Rows that carry their tokens, through a window that has let pages go. The last layers borrow its KV.
// Returns how many bad steps were refused.
int run_borrowing_steps(Engine& engine, MadeUp& made) {
  constexpr int kWidth = 20, kCarried = 2 * kHidden + 1;
  const AttentionShape shape{kHeads, 1, kHeadDim, 20, 0.2f};
  const std::vector<float> table = made.numbers(kVocab * 2 * kWidth);
  Stack stack(engine, kHidden, true);
  stack.add(made.latent_attention());
  const Block& lender = stack.add(attention_block(made.path(), shape, {}, made.attention(), {.last = true}));
  AttentionWeights borrowing = made.attention();
  borrowing.qkv = made.matrix(kHeads * kHeadDim, kHidden);
  stack.add(attention_block(made.path(), shape, {}, borrowing, {.lender = &lender}));
  stack.add(layer_embedding_block(
      {{}, made.norm(kHidden), 1, 0.5f},
      {made.matrix(kWidth, kHidden),
       made.matrix(kWidth, kHidden),
       made.matrix(kHidden, kWidth),
       made.norm(kWidth),
       {reinterpret_cast<const uint8_t*>(table.data()), Format::f32, kVocab, 2 * kWidth},
       1}));
  stack.reserve({4, 3});
  auto forward = [&](std::vector<int32_t> windows, int wanted, float value, float token) {
    std::vector<float> rows(5 * kCarried, value), out(wanted * kHidden);
    for (int r = 1; r <= 5; ++r) rows[r * kCarried - 1] = token;
    stack.forward(std::vector{45, 5, wanted, 4, 0, 1, 2, 3}, rows, out, windows);
  };
  for (float value : {1.0f, 3e38f, NAN}) {
    for (int wanted : {0, 2}) forward({1, 3, 2, 1, 0}, wanted, value, kVocab - 1);
  }
  int count = 0;
  for (const auto& windows :
       std::vector<std::vector<int32_t>>{{1}, {1, 4, 0, 1, 2}, {2, 2, 0, 1}, {1, 2, 0, 1}, {1, 3, 0, 1, 3}})
    count += refused([&] { forward(windows, 1, 1, 0); });
  for (float token : {-1.0f, float(kVocab), NAN})
    count += refused([&] { forward({1, 3, 2, 1, 0}, 1, 1, token); });
  return count;
}

// Sequences that start from one snapshot, and whose last recurrent layer drops rows. Returns how many bad
// steps were refused.
int run_recurrent_steps(Engine& engine, MadeUp& made, std::unique_ptr<Block> last) {
  Stack stack(engine, kHidden);
  stack.add(made.gated_attention(kHeads));
  stack.add(std::move(last));
  stack.add(made.latent_experts());
  stack.reserve({6, 0, 4});
  const std::vector<int32_t> two{16, 16, 0, 2, 0, 4, 16, 3, 2, 2, 0, 5};
  auto forward = [&](std::vector<int32_t> spans, std::vector<int32_t> states, int rows, int wanted,
                     float value = 1) {
    std::vector<float> out(wanted * kHidden);
    stack.forward(spans, std::vector<float>(rows * kHidden, value), out, {}, states);
  };
  for (float value : {1.0f, 3e38f, NAN}) {
    forward({0, 40, 1, 3, 0, 1, 2}, {0, -1, 0, 16, 2, 1, 1, 16, 3}, 40, 1, value);
    forward({40, 1, 0, 3, 0, 1, 2}, {0, -1, 16, 16, 1, 25, 2}, 1, 0, value);
    forward(two, {1, 3, 0, 16, 0, 2, 3, 0, 0, 1, 17, 0}, 19, 2, value);
  }
  int count = 0;
  for (const auto& states : std::vector<std::vector<int32_t>>{{},
                                                              {0, -1, 0, 0, 1, 21},
                                                              {0, -1, 0, 0, -1},
                                                              {4, -1, 0, 0, 0},
                                                              {0, 4, 0, 0, 0},
                                                              {0, -2, 0, 0, 0},
                                                              {0, 1, 1, 0, 0},
                                                              {0, -1, 17, 0, 0},
                                                              {0, -1, -1, 0, 0},
                                                              {0, -1, 1, 3, 0},
                                                              {0, -1, 16, 17, 0},
                                                              {0, -1, 0, 0, 1, 20, 1},
                                                              {0, -1, 0, 1, 1, 21, 1},
                                                              {0, -1, 0, 0, 1, 21, 4},
                                                              {0, -1, 0, 0, 1, 21, 0},
                                                              {0, 1, 0, 0, 1, 21, 1}})
    count += refused([&] { forward({20, 1, 1, 2, 0, 1}, states, 1, 1); });
  return count + refused([&] { forward(two, {1, 3, 0, 0, 0, 1, 3, 0, 0, 0}, 19, 2); });
}

// Tiles that end at each edge of a strip and of a segment, with an odd head and extreme values.
int run_tower_steps(Engine& engine, MadeUp& made) {
  constexpr int kDim = 7;
  const TowerLayer layer{made.path(), {kHeads, 1, kDim, 0, 1}, {}, made.attention(kDim), made.path(),
                         made.gated()};
  const PatchEmbedding embedding{made.matrix(kHidden, 1), {}, {}, {}};
  const PatchMerger merger{1, {}, 0, {}, {}, {}, {}, made.matrix(1, kHidden)};
  Tower tower(engine, embedding, {layer}, merger), other(engine, embedding, {}, merger);
  for (const auto& [patches, value] :
       {std::pair{1, 3e38f}, {kPatchQueries + 1, NAN}, {kPatchSegment + 1, 0}}) {
    TileState tile(tower, patches);
    std::vector<float> values(patches, value);
    tower.embed(tile, 0, values, std::vector<float>(patches * kHidden));
    tower.project(tile, 0, 0, std::vector<int32_t>(2 * patches));
    tower.finish(tile, 0, 0, patches);
    tower.merge(tile, 0, values);
  }
  TileState tile(tower, 2);
  std::vector<float> three(3);
  int count = refused([&] { TileState(tower, 0); });
  for (const auto& each :
       {std::array{1, 0, 1}, {-1, 0, 1}, {0, -1, 1}, {0, 1, 2}, {0, 0, -1}, {0, INT32_MAX, 1}})
    count += refused([&] { tower.finish(tile, each[0], each[1], each[2]); });
  count += refused([&] { tower.embed(tile, 0, std::span(three).first(1), three); });
  count += refused([&] { tower.project(tile, 0, 0, std::vector{-1, 0}); });
  count += refused([&] { tower.merge(tile, 0, three); });
  count += refused([&] { other.merge(tile, 0, std::span(three).first(1)); });
  return count;
}

int run_steps() {
  Engine engine(BATON_SET, 3);
  MadeUp made(engine, Format::int8);
  run_sparse_steps(engine, made);
  Stack stack(engine, kHidden);
  stack.add(attention_block(made.path(), AttentionShape{kHeads, 1, kHeadDim, 0, 0.2f},
                            Rope{std::vector<double>(kHeadDim / 2, 0.5)}, made.attention(), {.last = true}));
  stack.add(experts_block(made.path(), {made.matrix(3, kHidden), std::vector<Gated>(3, made.gated())},
                          Routing{2, false}));
  stack.reserve({4});
  Head head(engine, made.norm(kHidden), made.matrix(kVocab, kHidden), 1);
  auto forward = [&](std::vector<int32_t> spans, int rows, int kept, float value = 1) {
    std::vector<float> out(kept * kHidden);
    stack.forward(spans, std::vector<float>(rows * kHidden, value), out);
  };
  auto pick = [&](const Settings& settings, std::vector<int32_t> history, int given, float value = 1) {
    head.pick(std::vector<float>(5 * kHidden, value),
              std::vector<Question>(5, {&settings, history, 1, given}));
  };

  for (float value : {1.0f, 0.0f, 3e38f, INFINITY, NAN}) {
    forward({0, 9, 0, 1, 0, kPageTokens - 1, 2, 2, 2, 1, 2, kPageTokens - 1, 1, 1, 1, 3}, 12, 3, value);
    forward({0, 1, 0, 1, 3}, 1, 0, value);
    for (const Settings& settings : std::vector<Settings>{
             {.logprobs = 20},
             {.temperature = 1e-300, .top_k = INT32_MAX, .logit_bias = {{kVocab - 1, 1e308}}},
             {.temperature = 1e300, .top_k = 1, .top_p = 0, .min_p = 1, .logprobs = 0},
             {.temperature = 1, .top_p = 0.5, .presence_penalty = -1e308, .repetition_penalty = 1e-300}}) {
      for (int given : {-1, kVocab - 1}) pick(settings, {0, kVocab - 1, 0}, given, value);
    }
  }

  int count = run_borrowing_steps(engine, made);
  count += run_tower_steps(engine, made);
  count += run_recurrent_steps(engine, made, made.linear_attention(true, true));
  count += run_recurrent_steps(engine, made, made.short_conv(true));
  for (const auto& spans : std::vector<std::vector<int32_t>>{{0, 1, 1},
                                                             {0, 1, 1, 2, 0},
                                                             {0, 1, 1, -1},
                                                             {-1, 1, 1, 1, 0},
                                                             {INT32_MAX, 1, 1, 1, 0},
                                                             {1, INT32_MAX, 1, 1, 0},
                                                             {0, 0, 0, 1, 0},
                                                             {0, 1, 2, 1, 0},
                                                             {0, 1, -1, 1, 0},
                                                             {kPageTokens, 1, 1, 1, 0},
                                                             {0, 1, 1, 1, 4},
                                                             {0, 1, 1, 1, -1},
                                                             {0, 2, 1, 1, 0},
                                                             {0, 1, 0, 1, 0}}) {
    count += refused([&] { forward(spans, 1, 1); });
  }
  count += refused([&] { pick({}, {0}, kVocab); });
  count += refused([&] { pick({.presence_penalty = 1}, {0, kVocab}, -1); });
  count += refused([&] { pick({.logit_bias = {{-1, 1}}}, {0}, -1); });
  count += refused([&] { pick({.temperature = NAN}, {0}, -1); });
  return count;
}

void print_sharing() {
  // Each span's three full segments, by name. Its row starts a fourth.
  const int names[5][3] = {{0, 1, 2}, {7, 8, 9}, {0, 3, 4}, {0, 1, 5}, {7, 8, 9}};
  std::vector<int32_t> pages[5];
  std::vector<Span> spans;
  for (int s = 0; s < 5; ++s) {
    for (int i = 0; i < 3 * kSegmentPages; ++i)
      pages[s].push_back(names[s][i / kSegmentPages] * kSegmentPages + i % kSegmentPages);
    pages[s].push_back(1000 + s);
    spans.push_back({3 * kSegmentTokens, 1, 1, pages[s]});
  }
  AttentionPlan plan;
  plan.make(spans, {kHeads, 1, kHeadDim, 0, 1}, false);
  for (const AttentionPlan::Task& task : plan.tasks) {
    printf("%d", task.segment);
    for (int r : std::span(plan.members).subspan(task.member, task.rows)) printf(" %d", plan.rows[r].span);
    printf("\n");
  }
}

int main(int count, char** words) {
  const std::string task = count > 1 ? words[1] : "";
  if (task == "digests" && count == 3) {
    for (int format = 0; format < kFormats; ++format)
      printf("%d %" PRIu64 "\n", format, self_check_digest(BATON_SET, Format(format), 3, atoi(words[2]), 23));
  } else if (task == "steps") {
    printf("%d\n", run_steps());
  } else if (task == "sharing") {
    print_sharing();
  } else if (task == "overrun") {
    Memory memory;
    memory.hold<float>(64);
    return int(memory.hold<volatile float>(32)[30 + count]);
  } else if (task == "race") {
    std::thread other([&] { ++count; });
    ++count;
    other.join();
  } else {
    return 2;
  }
}
