// A kernel set and the threads that run it: the threaded operations that layers and heads are built from.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>
#include <vector>

#include "engine/memory.h"
#include "engine/pool.h"
#include "kernel_set.h"

namespace baton {

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

// Rows of floats. The stride is a little over the padded width, so that rows fall in different cache sets.
struct Rows {
  float* data = nullptr;
  size_t stride = 0;

  Rows() = default;
  Rows(Memory& memory, size_t rows, int width)
      : data(memory.hold<float>(rows * (padded(width) + 16))), stride(padded(width) + 16) {}

  float* operator[](size_t row) const { return data + row * stride; }
  // The same rows, from so many floats on.
  Rows from(size_t floats) const {
    Rows later = *this;
    later.data += floats;
    return later;
  }
  Destination overwritten() const { return {data, stride, false, 1}; }
  Destination added_to(float gain) const { return {data, stride, true, gain}; }
};

// An RMS norm's weights, or with a bias a LayerNorm's, padded with zeros.
struct Norm {
  std::vector<float> weight, bias;
  int size = 0;
  float eps = 0;

  Norm() = default;
  Norm(std::vector<float> values, float eps, std::vector<float> offsets = {})
      : weight(std::move(values)), bias(std::move(offsets)), size(int(weight.size())), eps(eps) {
    require(bias.empty() || bias.size() == weight.size(), "a norm's bias does not fit its weights");
    weight.resize(padded(size));
    if (!bias.empty()) bias.resize(padded(size));
  }
};

enum class Phase { products, attention, rows, sampling, count };

class Engine {
 public:
  Engine(const KernelSet& kernels, int threads) : kernels(kernels), pool(threads) {}

  const KernelSet& kernels;
  Pool pool;
  std::array<double, size_t(Phase::count)> seconds{};  // spent in each phase so far

  template <class Body>
  void each(Phase phase, int count, int grain, const Body& body) {
    const auto start = std::chrono::steady_clock::now();
    pool.each(count, grain, body);
    seconds[size_t(phase)] += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  // `width` floats for each thread, valid until the next call.
  Rows scratch(int width) { return Rows(scratch_, pool.threads(), width); }

  // Room for activations that `m` will multiply, valid until the next call.
  Prepared room_for(const Matrix& m, int rows) { return room_for(m, rows, prepared_); }
  Prepared room_for(const Matrix& m, int rows, Memory& memory) const {
    size_t stride = 64;
    for (const Matrix* part = &m; part; part = part->rest) stride += prepared_bytes(*part);
    return {memory.hold<uint8_t>(rows * stride), stride, rows};
  }

  // `line` holds m.inputs values, and has room for their padding.
  void prepare_row(const Matrix& m, float* line, uint8_t* to) const {
    prepare_inputs(m, 0, padded(m.inputs), line, to);
  }

  // The same for `count` of a row's inputs, from `first` on. Both are multiples of m.widest_block().
  void prepare_inputs(const Matrix& m, int first, int count, float* values, uint8_t* row) const {
    std::fill(values + std::min(count, m.inputs - first), values + count, 0.0f);
    for (const Matrix* part = &m; part; row += prepared_bytes(*part), part = part->rest) {
      if (!part->clip.applies) {
        prepare_part(part->format, first, count, values, row);
        continue;
      }
      float own[kSuperBlock];  // the next part may have other bounds
      for (int at = 0; at < count; at += kSuperBlock) {
        const int some = std::min(kSuperBlock, count - at), real = std::min(some, m.inputs - first - at);
        kernels.clip(values + at, part->clip.least_input, part->clip.most_input, real, own);
        std::fill(own + real, own + some, 0.0f);
        prepare_part(part->format, first + at, some, own, row);
      }
    }
  }

  // fill(row, line) writes m.inputs values.
  template <class Fill>
  Prepared prepare(const Matrix& m, int rows, const Fill& fill) {
    const Prepared in = room_for(m, rows);
    const Rows lines = scratch(m.inputs);
    each(Phase::rows, rows, 2, [&](int begin, int end, int thread) {
      for (int row = begin; row < end; ++row) {
        fill(row, lines[thread]);
        prepare_row(m, lines[thread], in.data + row * in.stride);
      }
    });
    return in;
  }

  // Whether a row of floats is its own prepared form.
  static bool takes_floats(const Matrix& m) {
    return is_plain(m.format) && !m.rest && !m.clip.applies && m.inputs % kBlock == 0;
  }

  // Of rows as they are, which it may read in place.
  Prepared prepare(const Matrix& m, int rows, Rows from) {
    if (takes_floats(m)) return {reinterpret_cast<uint8_t*>(from.data), from.stride * sizeof(float), rows};
    return prepare(m, rows, [&](int row, float* line) { std::copy_n(from[row], m.inputs, line); });
  }

  void normalise(const Norm& norm, const float* x, float* to) const {
    if (norm.bias.empty()) return kernels.rms_norm(x, norm.weight.data(), norm.size, norm.eps, to);
    kernels.layer_norm(x, norm.weight.data(), norm.bias.data(), norm.size, norm.eps, to);
  }

  // Panels that a thread takes at least, always an even number: long runs while memory is the limit, and an
  // even finish once arithmetic is.
  int grain(int panels, int rows) const { return rows <= 4 && panels >= 16 * pool.threads() ? 8 : 2; }

  void multiply(const Matrix& m, const Prepared& in, const Destination& to) {
    if (in.rows == 0) return;
    if (kernels.is_wide(m.format, in.rows)) return multiply_chunks(m, in, to);
    each(Phase::products, m.panels(), grain(m.panels(), in.rows),
         [&](int begin, int end, int) { multiply_panels(m, begin, end, in, to); });
  }

  // On the calling thread.
  void multiply_panels(const Matrix& m, int begin, int end, Prepared in, Destination to) const {
    for (const Matrix* rest = &m; rest && end > 0; rest = rest->rest) {
      const Matrix part = rest->first_part();
      const int panels = part.panels();
      if (begin < panels) multiply_part(part, std::max(0, begin), std::min(panels, end), in, to);
      if (rest->rest) in.data += prepared_bytes(part), to.first_output -= panels * kPanel;
      begin -= panels, end -= panels;
    }
  }

 private:
  void prepare_part(Format format, int first, int count, float* values, uint8_t* row) const {
    const int block = block_inputs(format);
    // Rounding would make an integer of a NaN. An infinity gives its block a scale that spoils every output.
    if (is_integer(format) && !kernels.below(values, kInfinity, count)) std::fill_n(values, block, kInfinity);
    kernels.prepare(format, values, count / block, row + first / block * kernels.prepared_bytes(format));
  }

  void multiply_part(const Matrix& m, int begin, int end, const Prepared& in, const Destination& to) const {
    kernels.multiply(m, begin, end, in, to);
    if (!m.clip.applies) return;
    const int first = begin * kPanel, count = std::min(end * kPanel, m.outputs) - first;
    for (int r = 0; r < in.rows; ++r) {
      float* own = to.data + r * to.stride + (first - to.first_output);
      kernels.clip(own, m.clip.least_output, m.clip.most_output, count, own);
    }
  }

  void multiply_chunks(const Matrix& m, const Prepared& in, const Destination& to) {
    const int rows = wide_rows(in.rows), runs = (m.panels() + kWidePanels - 1) / kWidePanels;
    each(Phase::products, (in.rows + rows - 1) / rows * runs, 1, [&](int begin, int end, int) {
      for (int chunk = begin / runs; chunk * runs < end; ++chunk) {
        const int row = chunk * rows, first = chunk * runs;
        multiply_panels(m, std::max(0, begin - first) * kWidePanels,
                        std::min(m.panels(), (end - first) * kWidePanels), in.some(row, rows),
                        to.from_row(row));
      }
    });
  }

  // Each part of a matrix has its own copy of a row, in the form that its format takes.
  size_t prepared_bytes(const Matrix& part) const {
    return round_up(part.blocks() * kernels.prepared_bytes(part.format), 128);
  }

  Memory scratch_, prepared_;
};

}  // namespace baton
