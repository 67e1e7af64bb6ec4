// Formats, packing, matrices and tables, for Python.

#include "bindings/arrays.h"
#include "engine/ggml_blocks.h"
#include "engine/rounding.h"

namespace baton {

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
        [](Format format, int outputs, int inputs) { return most_bytes(shaped(format, outputs, inputs)); });

  m.def("allocate", [](size_t bytes) {
    auto memory = std::make_unique<Memory>();
    memory->reset(bytes);
    uint8_t* data = memory->data();
    const nb::capsule owner(memory.release(), [](void* held) noexcept { delete static_cast<Memory*>(held); });
    return nb::ndarray<nb::numpy, uint8_t>(data, {bytes}, owner);
  });

  m.def("release", [](const Array<uint8_t>& unused) { Memory::give_back(unused.data(), unused.size()); });

  m.def(
      "pack",
      [](Engine& engine, const Array<const uint8_t>& source, Format from, int outputs, int inputs,
         Format format, const Array<uint8_t>& to, int first) {
        const Matrix matrix = shaped(format, outputs, inputs);
        const size_t row_bytes = size_t(inputs) * (from == Format::f32 ? 4 : 2),
                     rows = source.size() / row_bytes;
        require(
            to.size() == most_bytes(matrix) && source.size() == rows * row_bytes && rows <= size_t(outputs),
            "the bytes to pack do not fit the matrix's shape");
        return pack(engine, {source.data(), from, int(rows), inputs}, first, matrix, to.data());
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
        require(is_integer(format) && inputs % kBlock == 0 && to.size() == most_bytes(matrix) &&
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
          "clipped",
          [](const HeldMatrix& own, std::array<float, 4> bounds, nb::object rest) {
            require(!own.rest, "a clip is for one part of a matrix");
            HeldMatrix joined(own.packed, own.format, own.outputs, own.inputs, own.offsets, own.factors,
                              rest);
            joined.clip = {true, bounds[0], bounds[1], bounds[2], bounds[3]};
            return joined;
          },
          "bounds"_a, "rest"_a.none())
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
      .def(
          "__init__",
          [](Norm* self, const Array<const float>& weight, float eps, Numbers bias) {
            new (self) Norm({weight.data(), weight.data() + weight.size()}, eps, bias);
          },
          "weight"_a, "eps"_a, "bias"_a = Numbers());
}

}  // namespace baton
