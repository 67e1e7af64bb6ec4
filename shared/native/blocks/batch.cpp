#include "blocks/batch.h"

#include <algorithm>

namespace baton {

void Batch::add(Engine& engine, const ResidualPath& path, const Matrix& m, const Prepared& in) {
  if (!path.after.size && path.scale == 1) {
    engine.multiply(m, in, residual.added_to(path.gain));
    if (!path.sum.size) return;
    return engine.each(Phase::rows, rows, 4, [&](int begin, int end, int) {
      for (int r = begin; r < end; ++r) engine.normalise(path.sum, residual[r], residual[r]);
    });
  }
  const Rows result(branch, rows, hidden);
  engine.multiply(m, in, result.overwritten());
  engine.each(Phase::rows, rows, 4, [&](int begin, int end, int) {
    for (int r = begin; r < end; ++r) add_row(engine, path, result[r], r);
  });
}

void Batch::add_row(const Engine& engine, const ResidualPath& path, float* result, int row) const {
  if (path.after.size) engine.normalise(path.after, result, result);
  float* x = residual[row];
  engine.kernels.add_scaled(result, path.gain, padded(hidden), x);
  if (const float scale = path.scale; scale != 1)
    std::for_each_n(x, hidden, [=](float& each) { each *= scale; });
  if (path.sum.size) engine.normalise(path.sum, x, x);
}

void Batch::drop_unwanted() {
  only_wanted = true;
  int kept = 0, end = 0;
  for (const Span& span : spans) {
    end += span.count;
    const int first = end - (bidirectional ? span.count : span.wanted);
    for (int row = first; row < first + span.wanted; ++row, ++kept) {
      if (row == kept) continue;
      std::copy_n(residual[row], residual.stride, residual[kept]);
      if (tokens.empty()) continue;
      tokens[kept] = tokens[row];
      std::copy_n(embedded[row], embedded.stride, embedded[kept]);
    }
  }
  rows = kept;
  states.clear();
  for (std::vector<Span>* list : {&spans, &window_spans}) {
    std::erase_if(*list, [](const Span& span) { return span.wanted == 0; });
    for (Span& span : *list) {
      span.position += span.count - span.wanted, span.count = span.wanted;
      if (!span.places.empty()) span.places = span.places.last(span.wanted);
    }
  }
  plans.start_step();
  rotations.start_step();
}

}  // namespace baton
