// Python's arrays, and the weights that keep theirs alive.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "engine/pack.h"

namespace baton {

namespace nb = nanobind;
using namespace nb::literals;

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Numbers = std::vector<float>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class T>
std::span<T> view(const Array<T>& array) {
  return {array.data(), array.size()};
}

inline Matrix shaped(Format format, int outputs, int inputs) {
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
    // Reading a bf16 matrix's own size would bring in pages of mapped experts that may never be used.
    const size_t saved =
        format == Format::bf16 ? size_t(panels()) * blocks() * (kPlainBytes - kCodedBytes) : 0;
    require(packed.size() <= most_bytes(*this) && packed.size() + saved >= most_bytes(*this),
            "the packed bytes do not fit the matrix's shape");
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
    const size_t packed = most_bytes(shaped(format, vocab, hidden));
    require(table.size() ==
                (is_plain(format) ? size_t(vocab) * hidden * (format == Format::f32 ? 4 : 2) : packed),
            "the bytes do not fit the embedding's shape");
  }

  Array<const uint8_t> table;
  float gain;
};

void bind_weights(nb::module_& m);
void bind_tower(nb::module_& m);

}  // namespace baton
