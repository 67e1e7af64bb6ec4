// The kernels of recurrent layers: a causal convolution, each row's rates, and the scan of a head's matrix.
#pragma once

#include "kernels/rows.h"

namespace baton {
namespace {

void convolve(const float* const* rows, const float* weights, int taps, int n, bool silu, float* to) {
  for (int i = 0; i < n; i += kLanes) {
    Floats sum = load(weights + size_t(taps) * n + i);
    for (int tap = 0; tap < taps; ++tap)
      sum = mul_add(load(weights + size_t(tap) * n + i), load(rows[tap] + i), sum);
    store(to + i, silu ? times_sigmoid(sum, sum) : sum);
  }
}

// ln(1 + e^x) = max(x, 0) + 2 atanh(s), where s = y / (2 + y) and y = e^-|x|, so s is at most a third.
BATON_INLINE Floats softplus(Floats x) {
  const Floats y = exponential(sub(splat(0), magnitude(x)));
  const Floats s = divide(y, add(splat(2), y)), square = mul(s, s);
  Floats series = splat(2.0f / 15);
  BATON_UNROLL for (int n = 13; n > 0; n -= 2) series = mul_add(series, square, splat(2.0f / float(n)));
  return mul_add(s, series, larger(splat(0), x));
}

void decays(const DecayWeights& weights, const float* x, int n, float* steps, float* to) {
  for (int i = 0; i < n; i += kLanes) {
    const Floats step =
        clamp(softplus(add(load(x + i), load(weights.bias + i))), weights.least, weights.most);
    const Floats rate = exponential(smaller(load(weights.log_rate + i), splat(80)));
    store(steps + i, step);
    store(to + i, exponential(sub(splat(0), mul(rate, step))));
  }
}

// A matrix's columns do not meet, so P panels of them stay in the first-level cache while all rows pass. One
// pass over them updates them for a row, and multiplies them by its query and by the next row's key.
template <int P, bool kDelta>
__attribute__((noinline)) void scan_panels(const Scan& scan, int column) {
  constexpr int kColumns = P * kPanelRegisters;
  const int keys = scan.key_dim;
  const size_t panel = size_t(keys) * kPanel;
  const float* from = scan.from + size_t(column) * keys;
  float* const to = scan.to + size_t(column) * keys;
  auto each = [](auto body) BATON_LAMBDA { BATON_UNROLL for (int c = 0; c < kColumns; ++c) body(c); };
  auto at = [=](int i, int c) BATON_LAMBDA {
    return c / kPanelRegisters * panel + i * kPanel + c % kPanelRegisters * kLanes;
  };

  Floats recalled[kColumns];
  each([&](int c) BATON_LAMBDA { recalled[c] = splat(0); });
  for (int i = 0; kDelta && i < keys; ++i) {
    const Floats k = splat(scan.key[i]);
    each([&](int c) BATON_LAMBDA { recalled[c] = mul_add(k, load(from + at(i, c)), recalled[c]); });
  }
  for (int row = 0; row < scan.rows; ++row, from = to) {
    const size_t own = row * scan.stride, next = lesser(row + 1, scan.rows - 1) * scan.stride;
    const float *query = scan.query + own, *key = scan.key + own, *next_key = scan.key + next;
    const float* value = scan.value + own + column;
    const Floats decay = splat(scan.decay[own]), strength = splat(scan.strength[own]);
    for (int i = 0; i < keys; i += 16) {
      __builtin_prefetch(address(uintptr_t(query + scan.stride + i)));
      __builtin_prefetch(address(uintptr_t(next_key + scan.stride + i)));
    }
    __builtin_prefetch(scan.decay + next), __builtin_prefetch(scan.strength + next);
    for (int p = 0; p < P; ++p) __builtin_prefetch(scan.value + next + column + p * kPanel);

    Floats written[kColumns], result[kColumns];
    each([&](int c) BATON_LAMBDA {
      const Floats v = load(value + c * kLanes);
      written[c] = mul(kDelta ? sub(v, mul(decay, recalled[c])) : v, strength);
      result[c] = kDelta ? splat(0) : mul(v, splat(scan.skip));
      recalled[c] = splat(0);
    });
    // The first row also fetches the panels that come next, which begin the next head's at the end.
    const uintptr_t ahead = uintptr_t(from + (row ? 0 : P * panel));
    for (int i = 0; i < keys; ++i) {
      Floats s[kColumns];
      if (!row) {
        BATON_UNROLL for (int p = 0; p < P; ++p) __builtin_prefetch(address(ahead + (i * P + p) * 64), 0, 2);
      }
      each([&](int c) BATON_LAMBDA {
        s[c] = mul_add(decay, load(from + at(i, c)), mul(splat(key[i]), written[c]));
      });
      each([&](int c) BATON_LAMBDA {
        store(to + at(i, c), s[c]);
        result[c] = mul_add(splat(query[i]), s[c], result[c]);
        if constexpr (kDelta) recalled[c] = mul_add(splat(next_key[i]), s[c], recalled[c]);
      });
    }
    each([&](int c) BATON_LAMBDA { store(scan.result + own + column + c * kLanes, result[c]); });
  }
}

void scan(const Scan& scan) {
  constexpr int kMost = greater(1, 4 / kPanelRegisters);  // four chains of each kind hide their latency
  for (int column = 0; column < scan.width; column += kMost * kPanel) {
    with_constant<kMost>((scan.width - column) / kPanel, [&](auto panels) {
      constexpr int P = decltype(panels)::value;
      scan.delta_rule ? scan_panels<P, true>(scan, column) : scan_panels<P, false>(scan, column);
    });
  }
}

}  // namespace
}  // namespace baton
