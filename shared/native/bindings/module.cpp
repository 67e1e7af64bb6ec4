// The Python module baton.kernels._native. Its types are described in _native.pyi.

#include "bindings/arrays.h"
#include "engine/dispatch.h"
#include "engine/head.h"
#include "engine/pooler.h"
#include "engine/self_check.h"
#include "engine/stack.h"

using namespace baton;

namespace {

// Small values that describe a block. None refers to a matrix.
void bind_descriptions(nb::module_& m) {
  nb::enum_<Activation::Kind>(m, "Activation")
      .value("silu", Activation::Kind::silu)
      .value("gelu", Activation::Kind::gelu)
      .value("clamped", Activation::Kind::clamped)
      .value("relu2", Activation::Kind::relu2)
      .value("ungated_gelu", Activation::Kind::ungated_gelu)
      .value("ungated_gelu_tanh", Activation::Kind::ungated_gelu_tanh);
  nb::class_<ResidualPath>(m, "ResidualPath")
      .def(nb::init<Norm, Norm, float, float>())
      .def_rw("sum", &ResidualPath::sum);
  nb::class_<BidirectionalShape>(m, "BidirectionalShape").def(nb::init<int, int, int, int, float>());
  nb::class_<Rope>(m, "Rope").def(nb::init<std::vector<double>, double, bool>());
  nb::class_<AttentionShape>(m, "AttentionShape")
      .def(nb::init<int, int, int, int, float, int>())
      .def_rw("int8_cache", &AttentionShape::int8_cache);
  nb::class_<LatentShape>(m, "LatentShape").def(nb::init<int, int, int, int, int, int, float, int>());
  nb::class_<Routing>(m, "Routing")
      .def(nb::init<int, bool, float, float, Numbers, Numbers, int, int, float>());
  nb::class_<LinearShape>(m, "LinearShape").def(nb::init<int, int, int, int, bool, float, float, bool>());
  nb::class_<Convolution>(m, "Convolution")
      .def("__init__", [](Convolution* self, int taps, const Array<const float>& weights) {
        new (self) Convolution{taps, {weights.data(), weights.data() + weights.size()}};
      });
  nb::class_<BranchNorms>(m, "BranchNorms").def(nb::init<Norm, Norm, Norm, Norm>());
  nb::class_<Block>(m, "Block");
}

// A stack that keeps its blocks' weights alive.
struct HeldStack : Stack {
  using Stack::Stack;
  using Pair = std::pair<nb::object, nb::object>;

  template <class T = HeldMatrix>
  const T& hold(const nb::object& weights) {
    return nb::cast<const T&>(held.emplace_back(weights));
  }
  std::vector<Matrix> hold(const std::vector<nb::object>& list) {
    std::vector<Matrix> matrices;
    for (const nb::object& each : list) matrices.push_back(hold(each));
    return matrices;
  }
  Gated hold(const Pair& pair, Activation activation) {
    return {hold(pair.first), hold(pair.second), activation};
  }

  std::vector<nb::object> held;
};

void bind_stack(nb::module_& m) {
  using Held = const nb::object&;
  using Many = const std::vector<nb::object>&;
  using Indexing = std::tuple<nb::object, nb::object, nb::object, Norm, std::vector<float>, Rope>;
  constexpr auto kOwnedByStack = nb::rv_policy::reference_internal;
  nb::class_<HeldStack>(m, "Stack")
      .def(nb::init<Engine&, int, bool>(), nb::keep_alive<1, 2>())
      .def(
          "add_attention",
          [](HeldStack& stack, ResidualPath path, AttentionShape shape, Rope rope, Held qkv, Held output,
             Norm query_norm, Norm key_norm, Norm value_norm, std::vector<float> sinks, bool value_from_key,
             double growth, int growth_period, const Block* lender, int gates, bool last) {
            return &stack.add(attention_block(
                path, shape, rope,
                {stack.hold(qkv), stack.hold(output), query_norm, key_norm, value_norm, sinks},
                {last, value_from_key, growth, growth_period, lender, gates}));
          },
          "path"_a, "shape"_a, "rope"_a, "qkv"_a, "output"_a, "query_norm"_a, "key_norm"_a, "value_norm"_a,
          "sinks"_a, "value_from_key"_a, "growth"_a, "growth_period"_a, "lender"_a.none(), "gates"_a,
          "last"_a, kOwnedByStack)
      .def("add_bidirectional_attention",
           [](HeldStack& stack, ResidualPath path, BidirectionalShape shape, Rope rope, Held qkv, Held output,
              Norm query_norm, Norm key_norm, bool last) {
             stack.add(bidirectional_attention_block(
                 path, shape, rope, {stack.hold(qkv), stack.hold(output), query_norm, key_norm, {}, {}},
                 last));
           })
      .def("add_input_embedding",
           [](HeldStack& stack, ResidualPath path, Many held) {
             std::vector<Source> tables;
             for (Held each : held) tables.push_back(stack.hold<Embedding>(each));
             stack.add(input_embedding_block(path, tables));
           })
      .def(
          "add_latent_attention",
          [](HeldStack& stack, ResidualPath path, LatentShape shape, Rope rope, Held down, Held query,
             Many key_up, Many value_up, Held output, Norm query_norm, Norm kv_norm,
             const std::optional<Indexing>& indexing, const Block* lender, bool last) {
            LatentWeights weights{
                stack.hold(down), {},     stack.hold(key_up), stack.hold(value_up), stack.hold(output),
                query_norm,       kv_norm};
            if (!query.is_none()) weights.query = stack.hold(query);
            std::optional<IndexerWeights> indexer;
            if (indexing) {
              const auto& [queries, key, head_weights, norm, bias, own_rope] = *indexing;
              indexer = {
                  stack.hold(queries), stack.hold(key), stack.hold(head_weights), norm, bias, own_rope};
            }
            return &stack.add(latent_attention_block(path, shape, rope, weights, indexer, lender, last));
          },
          "path"_a, "shape"_a, "rope"_a, "down"_a, "query"_a.none(), "key_up"_a, "value_up"_a, "output"_a,
          "query_norm"_a, "kv_norm"_a, "indexer"_a.none(), "lender"_a.none(), "last"_a, kOwnedByStack)
      .def(
          "add_short_conv",
          [](HeldStack& stack, ResidualPath path, Held input, Convolution convolution, Held output,
             bool last) {
            stack.add(short_conv_block(path, {stack.hold(input), convolution, stack.hold(output)}, last));
          },
          "path"_a, "input"_a, "convolution"_a, "output"_a, "last"_a)
      .def(
          "add_linear_attention",
          [](HeldStack& stack, ResidualPath path, LinearShape shape, Held input, Held rates,
             Convolution convolution, Numbers step_bias, Numbers decay_log, Numbers skip,
             std::vector<Norm> norms, Held output, bool last) {
            stack.add(linear_attention_block(path, shape,
                                             {stack.hold(input), stack.hold(rates), convolution, step_bias,
                                              decay_log, skip, norms, stack.hold(output)},
                                             last));
          },
          "path"_a, "shape"_a, "input"_a, "rates"_a, "convolution"_a, "step_bias"_a, "decay_log"_a, "skip"_a,
          "norms"_a, "output"_a, "last"_a)
      .def("add_mlp",
           [](HeldStack& stack, ResidualPath path, const HeldStack::Pair& matrices, Activation::Kind kind,
              float limit) { stack.add(mlp_block(path, stack.hold(matrices, {kind, limit}))); })
      .def(
          "add_experts",
          [](HeldStack& stack, ResidualPath path, Routing routing, Held router,
             const std::vector<HeldStack::Pair>& routed, const std::optional<HeldStack::Pair>& shared,
             Activation::Kind kind, float limit, std::optional<BranchNorms> norms,
             const std::optional<HeldStack::Pair>& latent) {
            ExpertWeights weights{stack.hold(router), {}, {}, norms};
            for (const auto& expert : routed) weights.routed.push_back(stack.hold(expert, {kind, limit}));
            if (shared) weights.shared = stack.hold(*shared, {kind, limit});
            if (latent) weights.latent = {stack.hold(latent->first), stack.hold(latent->second)};
            stack.add(experts_block(path, weights, routing));
          },
          "path"_a, "routing"_a, "router"_a, "routed"_a, "shared"_a.none(), "activation"_a, "limit"_a,
          "norms"_a.none(), "latent"_a.none())
      .def(
          "add_layer_embedding",
          [](HeldStack& stack, ResidualPath path, Held gate, Held projection, Held down, Norm norm,
             Held table, int layer) {
            stack.add(layer_embedding_block(path, {stack.hold(gate), stack.hold(projection), stack.hold(down),
                                                   norm, stack.hold<Embedding>(table), layer}));
          },
          "path"_a, "gate"_a, "projection"_a, "down"_a, "norm"_a, "table"_a, "layer"_a)
      .def(
          "reserve",
          [](HeldStack& stack, int full, int window, int slots) { stack.reserve({full, window, slots}); },
          Unlocked())
      .def("blocks", &Stack::blocks)
      .def("set_rope_axes", &Stack::set_rope_axes, Unlocked())
      .def(
          "forward",
          [](HeldStack& stack, const std::vector<int32_t>& spans, const std::vector<int32_t>& windows,
             const std::vector<int32_t>& states, const Array<const float>& rows, const Array<float>& out,
             const std::vector<int32_t>& entries, const std::vector<int32_t>& places, size_t skipped,
             size_t left) {
            stack.forward(spans, view(rows), view(out), windows, states, entries, places, skipped, left);
          },
          "spans"_a, "windows"_a, "states"_a, "rows"_a, "out"_a.noconvert(),
          "entries"_a = std::vector<int32_t>(), "places"_a = std::vector<int32_t>(), "skipped"_a = 0,
          "left"_a = 0, Unlocked());
}

void bind_head(nb::module_& m) {
  using Bias = std::vector<std::pair<int32_t, double>>;
  nb::class_<Settings>(m, "Settings")
      .def(nb::init<uint64_t, uint64_t, double, int, double, double, double, double, double, Bias, int>());

  using Asked =
      std::tuple<Settings, Array<const int32_t>, size_t, int32_t, std::optional<Array<const uint8_t>>>;
  nb::class_<Head>(m, "Head")
      .def(nb::init<Engine&, const Norm&, const HeldMatrix&, float, float>(), nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 4>())
      .def(
          "pick",
          [](Head& head, const Array<const float>& residual, const std::vector<Asked>& asked) {
            std::vector<Question> questions;
            for (const auto& [settings, history, prompt_length, given, mask] : asked) {
              questions.push_back({&settings, view(history), prompt_length, given,
                                   mask ? view(*mask) : std::span<const uint8_t>()});
            }
            std::vector<std::tuple<int32_t, float, std::vector<Scored>>> answers;
            for (Answer& answer : head.pick(view(residual), questions)) {
              answers.emplace_back(answer.token, answer.logprob, std::move(answer.top));
            }
            return answers;
          },
          Unlocked())
      .def(
          "logits",
          [](Head& head, const Array<const float>& residual, const Array<float>& out) {
            head.logits(view(residual), view(out));
          },
          "residual"_a, "out"_a.noconvert(), Unlocked());
}

void bind_pooler(nb::module_& m) {
  nb::enum_<PoolingMode>(m, "PoolingMode")
      .value("cls", PoolingMode::cls)
      .value("max", PoolingMode::max)
      .value("mean", PoolingMode::mean)
      .value("mean_sqrt_len_tokens", PoolingMode::mean_sqrt_len_tokens)
      .value("weightedmean", PoolingMode::weightedmean)
      .value("lasttoken", PoolingMode::lasttoken);
  nb::enum_<Dense::Activation>(m, "DenseActivation")
      .value("identity", Dense::Activation::identity)
      .value("tanh", Dense::Activation::tanh)
      .value("sigmoid", Dense::Activation::sigmoid);
  nb::class_<Dense>(m, "Dense").def(nb::init<const HeldMatrix&, Dense::Activation>(), nb::keep_alive<1, 2>());
  using Counts = const std::vector<int32_t>&;
  nb::class_<Pooler>(m, "Pooler")
      .def(nb::init<Engine&, int, Norm, std::vector<PoolingMode>, std::vector<Dense>>(),
           nb::keep_alive<1, 2>(), nb::keep_alive<1, 6>())
      .def(
          "pool",
          [](Pooler& pooler, const Array<const float>& rows, Counts counts, Counts skipped,
             const Array<float>& out) { pooler.pool(view(rows), counts, skipped, view(out)); },
          "rows"_a, "counts"_a, "skipped"_a, "out"_a.noconvert(), Unlocked());
}

}  // namespace

NB_MODULE(_native, m) {
  m.def("kernel_sets", [] {
    std::vector<std::string> names;
    for (const KernelSet* set : kernel_sets()) names.push_back(set->name);
    return names;
  });

  nb::class_<Engine>(m, "Engine")
      .def("__init__", [](Engine* self, const std::string& set,
                          int threads) { new (self) Engine(kernel_set(set), threads); })
      .def_ro("seconds", &Engine::seconds)
      .def(
          "read",
          [](Engine& engine, const Array<const uint8_t>& bytes, int log_streams, bool prefetch) {
            require(log_streams >= 0 && log_streams <= 3, "reading takes 1, 2, 4 or 8 streams");
            constexpr size_t kPiece = 1 << 20;
            const Pool::Step step(engine.pool);
            engine.pool.each(int(bytes.size() / kPiece), 1, [&](int begin, int end, int) {
              engine.kernels.read(bytes.data() + begin * kPiece, (end - begin) * kPiece, log_streams,
                                  prefetch);
            });
          },
          Unlocked())
      .def(
          "spin",
          [](Engine& engine, Format format, int pieces) {
            std::atomic<uint64_t> done = 0;
            const Pool::Step step(engine.pool);
            engine.pool.each(pieces, 1, [&](int begin, int end, int) {
              done += uint64_t(engine.kernels.spin(format, (end - begin) * 1000));
            });
            return done.load();
          },
          Unlocked());

  bind_weights(m);
  bind_descriptions(m);
  bind_stack(m);
  bind_head(m);
  bind_pooler(m);
  bind_tower(m);

  m.def(
      "self_check_digest",
      [](const std::string& set, Format format, int threads, int tokens, int longest) {
        return self_check_digest(kernel_set(set), format, threads, tokens, longest);
      },
      Unlocked());
}
