// The Python module baton.kernels._native. Its types are described in _native.pyi.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "engine/dispatch.h"
#include "engine/ggml_blocks.h"
#include "engine/head.h"
#include "engine/pack.h"
#include "engine/rounding.h"
#include "engine/self_check.h"
#include "engine/stack.h"

namespace nb = nanobind;
using namespace baton;
using namespace nb::literals;

namespace {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Numbers = std::vector<float>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class T>
std::span<T> view(const Array<T>& array) {
  return {array.data(), array.size()};
}

Matrix shaped(Format format, int outputs, int inputs) {
  constexpr int kMost = 1 << 24;
  require(outputs > 0 && inputs > 0 && outputs <= kMost && inputs <= kMost,
          "a matrix's shape is out of range");
  require(!is_ggml(format) || inputs % block_inputs(format) == 0, "the format's blocks do not divide a row");
  return {nullptr, nullptr, format, outputs, inputs};
}

// A matrix that keeps its arrays alive.
struct HeldMatrix : Matrix {
  HeldMatrix(Array<const uint8_t> packed, Format format, int outputs, int inputs,
             std::optional<Array<const float>> offsets, std::optional<Array<const float>> factors,
             nb::object later)
      : Matrix(shaped(format, outputs, inputs)),
        packed(packed),
        offsets(offsets),
        factors(factors),
        later(later) {
    require(packed.size() == bytes(), "the packed bytes do not fit the matrix's shape");
    require(!offsets || offsets->size() == size_t(padded(outputs)), "the bias does not fit the matrix");
    require(!factors || (format == Format::fp8 && factors->size() == size_t(padded(outputs))),
            "the gains do not fit the matrix");
    data = packed.data();
    gains = factors ? factors->data() : nullptr;
    bias = offsets ? offsets->data() : nullptr;
    if (later.is_none()) return;
    rest = &nb::cast<const HeldMatrix&>(later);
    require(rest->inputs == inputs, "a matrix's parts differ in their inputs");
    this->outputs = shaped(format, padded(outputs) + padded(rest->outputs), inputs).outputs;
  }

  Array<const uint8_t> packed;
  std::optional<Array<const float>> offsets, factors;
  nb::object later;
};

struct Embedding : Source {
  Embedding(Array<const uint8_t> table, Format format, int vocab, int hidden, float gain)
      : Source{table.data(), format, vocab, hidden}, table(table), gain(gain) {
    const size_t packed = shaped(format, vocab, hidden).bytes();
    require(table.size() ==
                (is_plain(format) ? size_t(vocab) * hidden * (format == Format::f32 ? 4 : 2) : packed),
            "the bytes do not fit the embedding's shape");
  }

  Array<const uint8_t> table;
  float gain;
};

void bind_weights(nb::module_& m) {
  nb::enum_<Format>(m, "Format")
      .value("f32", Format::f32)
      .value("f16", Format::f16)
      .value("bf16", Format::bf16)
      .value("int8", Format::int8)
      .value("int4", Format::int4)
      .value("mxfp4", Format::mxfp4)
      .value("fp4", Format::fp4)
      .value("fp8", Format::fp8)
      .value("q4_1", Format::q4_1)
      .value("q5_0", Format::q5_0)
      .value("q5_1", Format::q5_1)
      .value("iq4_nl", Format::iq4_nl)
      .value("q2_k", Format::q2_k)
      .value("q3_k", Format::q3_k)
      .value("q4_k", Format::q4_k)
      .value("q5_k", Format::q5_k)
      .value("q6_k", Format::q6_k)
      .value("iq4_xs", Format::iq4_xs);

  m.def("packed_bytes",
        [](Format format, int outputs, int inputs) { return shaped(format, outputs, inputs).bytes(); });

  m.def("allocate", [](size_t bytes) {
    auto memory = std::make_unique<Memory>();
    memory->reset(bytes);
    uint8_t* data = memory->data();
    const nb::capsule owner(memory.release(), [](void* held) noexcept { delete static_cast<Memory*>(held); });
    return nb::ndarray<nb::numpy, uint8_t>(data, {bytes}, owner);
  });

  m.def(
      "pack",
      [](Engine& engine, const Array<const uint8_t>& source, Format from, int outputs, int inputs,
         Format format, const Array<uint8_t>& to) {
        require(to.size() == shaped(format, outputs, inputs).bytes() &&
                    source.size() == size_t(outputs) * inputs * (from == Format::f32 ? 4 : 2),
                "the bytes to pack do not fit the matrix's shape");
        pack(engine, {source.data(), from, outputs, inputs}, format, to.data());
      },
      Unlocked());

  m.def(
      "round_blocks",
      [](Engine& engine, const std::string& type, const Array<const float>& values,
         const Array<const float>& gains,
         const Array<uint8_t>& to) { round_blocks(engine, type, view(values), view(gains), view(to)); },
      Unlocked());

  m.def(
      "repack",
      [](Engine& engine, const Array<const uint8_t>& rows, Format format, int outputs, int inputs,
         const Array<uint8_t>& to) {
        const Matrix matrix = shaped(format, outputs, inputs);
        require(is_integer(format) && inputs % kBlock == 0 && to.size() == matrix.bytes() &&
                    rows.size() == size_t(outputs) * matrix.blocks() * ggml_block_bytes(format),
                "the blocks to pack do not fit the matrix's shape");
        return repack(engine, rows.data(), matrix, to.data());
      },
      Unlocked());

  nb::class_<HeldMatrix>(m, "Matrix")
      .def(nb::init<Array<const uint8_t>, Format, int, int, std::optional<Array<const float>>,
                    std::optional<Array<const float>>, nb::object>(),
           "packed"_a, "format"_a, "outputs"_a, "inputs"_a, "bias"_a = nb::none(), "gains"_a = nb::none(),
           "rest"_a = nb::none())
      .def(
          "multiply",
          [](const HeldMatrix& matrix, Engine& engine, const Array<const float>& x, const Array<float>& out) {
            const size_t rows = x.size() / matrix.inputs, stride = padded(matrix.outputs);
            require(x.size() == rows * matrix.inputs && out.size() == rows * stride && rows <= 1 << 16,
                    "the rows do not fit the matrix");
            const Pool::Step step(engine.pool);
            auto fill = [&](int r, float* line) {
              std::copy_n(x.data() + size_t(r) * matrix.inputs, matrix.inputs, line);
            };
            engine.multiply(matrix, engine.prepare(matrix, int(rows), fill), {out.data(), stride, false, 1});
          },
          "engine"_a, "x"_a, "out"_a.noconvert(), Unlocked())
      .def("row", [](const HeldMatrix& matrix, int output) {
        require(output >= 0 && output < matrix.outputs, "the row is outside the matrix");
        std::vector<float> row(matrix.inputs);
        unpack_row(matrix, output, 0, matrix.inputs, row.data());
        return row;
      });

  nb::class_<Embedding>(m, "Embedding")
      .def(nb::init<Array<const uint8_t>, Format, int, int, float>())
      .def(
          "look_up",
          [](const Embedding& self, const std::vector<int32_t>& tokens, const Array<float>& out) {
            gather(self, tokens, self.gain, view(out));
          },
          "tokens"_a, "out"_a.noconvert());

  nb::class_<Norm>(m, "Norm")
      .def(nb::init<>())
      .def("__init__", [](Norm* self, const Array<const float>& weight, float eps) {
        new (self) Norm({weight.data(), weight.data() + weight.size()}, eps);
      });
}

// Small values that describe a block. None refers to a matrix.
void bind_descriptions(nb::module_& m) {
  nb::enum_<Activation::Kind>(m, "Activation")
      .value("silu", Activation::Kind::silu)
      .value("gelu", Activation::Kind::gelu)
      .value("clamped", Activation::Kind::clamped)
      .value("relu2", Activation::Kind::relu2);
  nb::class_<ResidualPath>(m, "ResidualPath").def(nb::init<Norm, Norm, float, float>());
  nb::class_<Rope>(m, "Rope").def(nb::init<std::vector<double>, double, bool>());
  nb::class_<AttentionShape>(m, "AttentionShape").def(nb::init<int, int, int, int, float, int>());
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
      .def(
          "forward",
          [](HeldStack& stack, const std::vector<int32_t>& spans, const std::vector<int32_t>& windows,
             const std::vector<int32_t>& states, const Array<const float>& rows,
             const Array<float>& out) { stack.forward(spans, view(rows), view(out), windows, states); },
          "spans"_a, "windows"_a, "states"_a, "rows"_a, "out"_a.noconvert(), Unlocked());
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

  m.def(
      "self_check_digest",
      [](const std::string& set, Format format, int threads, int tokens, int longest) {
        return self_check_digest(kernel_set(set), format, threads, tokens, longest);
      },
      Unlocked());
}
