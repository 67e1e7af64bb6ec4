// Kernels over one row: norms, activations, rope and the parts of a softmax. kernel_set.h describes each.
#pragma once

#include "kernels/vector.h"

namespace baton {
namespace {

void rms_norm(const float* x, const float* weight, int n, float eps, float* to) {
  const int width = round_up(n, 16);
  Sum16 squares;
  for (int i = 0; i < width; i += 16) {
    BATON_UNROLL for (int c = 0; c < kPanelRegisters; ++c) {
      const Floats value = load(x + i + c * kLanes);
      squares.part[c] = mul_add(value, value, squares.part[c]);
    }
  }
  const float total = squares.total();
  const Floats gain = splat(total < kInfinity ? 1.0f / __builtin_sqrtf(total / float(n) + eps) : kNan);
  for (int i = 0; i < width; i += kLanes) store(to + i, mul(mul(load(x + i), gain), load(weight + i)));
}

void layer_norm(const float* x, const float* weight, const float* bias, int n, float eps, float* to) {
  const int width = round_up(n, 16);
  Sum16 sum;
  for (int i = 0; i < width; i += 16) {
    BATON_UNROLL for (int c = 0; c < kPanelRegisters; ++c) sum.part[c] =
        add(sum.part[c], load(x + i + c * kLanes));
  }
  const Floats mean = splat(sum.total() / float(n));
  for (int i = 0; i < width; i += kLanes) store(to + i, sub(load(x + i), mean));
  for (int i = n; i < width; ++i) to[i] = 0;
  rms_norm(to, weight, n, eps, to);
  for (int i = 0; i < width; i += kLanes) store(to + i, add(load(to + i), load(bias + i)));
}

void clip(const float* x, float least, float most, int n, float* to) {
  auto clipped = [&](Floats value) BATON_LAMBDA {
    return if_less(magnitude(value), splat(kInfinity), clamp(value, least, most), splat(kNan));
  };
  int i = 0;
  for (; i + kLanes <= n; i += kLanes) store(to + i, clipped(load(x + i)));
  for (float lanes[kLanes]; i < n; ++i) store(lanes, clipped(splat(x[i]))), to[i] = lanes[0];
}

// x * sigmoid(y)
BATON_INLINE Floats times_sigmoid(Floats x, Floats y) {
  return divide(x, add(splat(1), exponential(smaller(sub(splat(0), y), splat(80)))));
}

// (1 + tanh y) / 2 is sigmoid(2y).
BATON_INLINE Floats gelu_tanh(Floats x) {
  return times_sigmoid(x, mul(x, mul_add(mul(x, x), splat(0.07135482f), splat(1.5957692f))));
}

// x * Phi(x) is max(x, 0) - |x| * Phi(-|x|). The polynomial is a minimax fit of log Phi(-a), weighted by what
// an error does to the result. At 14 it is below -80.
BATON_INLINE Floats gelu_erf(Floats x) {
  const Floats a = smaller(magnitude(x), splat(14));
  Floats y = mul_add(a, splat(2.0539706e-5f), splat(-5.1106274e-4f));
  y = mul_add(y, a, splat(5.5237375e-3f));
  y = mul_add(y, a, splat(-0.036893144f));
  y = mul_add(y, a, splat(-0.3181021f));
  y = mul_add(y, a, splat(-0.7979129f));
  y = mul_add(y, a, splat(-0.6931472f));
  return sub(larger(splat(0), x), mul(a, exponential(y)));  // the operands' order keeps a NaN
}

void activate(Activation activation, const float* gate, const float* up, int n, float* to) {
  auto each = [&](auto join) BATON_LAMBDA {
    for (int i = 0; i < n; i += kLanes) store(to + i, join(load(gate + i), load(up + i)));
  };
  switch (activation.kind) {
    case Activation::Kind::silu:
      return each([](Floats g, Floats u) BATON_LAMBDA { return mul(times_sigmoid(g, g), u); });
    case Activation::Kind::gelu:
      return each([](Floats g, Floats u) BATON_LAMBDA { return mul(gelu_tanh(g), u); });
    case Activation::Kind::ungated_gelu:
      return each([](Floats g, Floats) BATON_LAMBDA { return gelu_erf(g); });
    case Activation::Kind::ungated_gelu_tanh:
      return each([](Floats g, Floats) BATON_LAMBDA { return gelu_tanh(g); });
    case Activation::Kind::clamped:  // the operands' order keeps a NaN
      return each([limit = activation.limit](Floats g, Floats u) BATON_LAMBDA {
        g = smaller(splat(limit), g);
        u = larger(splat(-limit), smaller(splat(limit), u));
        return mul(times_sigmoid(g, mul(g, splat(1.702f))), add(u, splat(1)));
      });
    case Activation::Kind::relu2:
      return each([](Floats g, Floats)
                      BATON_LAMBDA { return mul(larger(splat(0), g), larger(splat(0), g)); });
    case Activation::Kind::sigmoid:
      return each([](Floats g, Floats u) BATON_LAMBDA { return times_sigmoid(u, g); });
    case Activation::Kind::linear:
      return each([](Floats g, Floats u) BATON_LAMBDA { return mul(g, u); });
  }
}

void sigmoids(const float* x, int n, float* to) {
  for (int i = 0; i < n; i += kLanes) store(to + i, times_sigmoid(splat(1), load(x + i)));
}

void soft_cap(float* x, float cap, int n) {
  const Floats gain = splat(2 / cap);
  for (int i = 0; i < n; i += kLanes)
    store(x + i, sub(times_sigmoid(splat(2 * cap), mul(load(x + i), gain)), splat(cap)));
}

void add_scaled(const float* x, float gain, int n, float* to) {
  for (int i = 0; i < n; i += kLanes) store(to + i, mul_add(load(x + i), splat(gain), load(to + i)));
}

void scale_clamp(float* x, float gain, float limit, int n) {
  for (int i = 0; i < n; i += kLanes) store(x + i, clamp(mul(load(x + i), splat(gain)), -limit, limit));
}

bool below(const float* x, float limit, int n) {
  Ints all = bits_of(splat(1));
  for (int i = 0; i < n; i += kLanes)
    all = and_ints(all, bits_of(if_less(magnitude(load(x + i)), splat(limit), splat(1), splat(0))));
  return largest_lane(sub(splat(1), from_bits(all))) == 0;
}

float maximum(const float* x, int n) {
  Floats top[kPanelRegisters];
  for (Floats& part : top) part = splat(-kInfinity);
  for (int i = 0; i < n; i += 16) {
    BATON_UNROLL for (int c = 0; c < kPanelRegisters; ++c) top[c] = larger(load(x + i + c * kLanes), top[c]);
  }
  for (int c = 1; c < kPanelRegisters; ++c) top[0] = larger(top[c], top[0]);
  return largest_lane(top[0]);
}

float exponentials(const float* x, float top, float gain, int n, float* to) {
  Sum16 sum;
  for (int i = 0; i < n; i += 16) {
    BATON_UNROLL for (int c = 0; c < kPanelRegisters; ++c) {
      const Floats value = exponential(mul(sub(load(x + i + c * kLanes), splat(top)), splat(gain)));
      store(to + i + c * kLanes, value);
      sum.part[c] = add(sum.part[c], value);
    }
  }
  return sum.total();
}

void rotate(float* __restrict x, const float* cos, const float* sin, int half, float gain) {
  for (int i = 0; i < half; ++i) {
    const float a = x[i], b = x[half + i];
    x[i] = (a * cos[i] - b * sin[i]) * gain;
    x[half + i] = (b * cos[i] + a * sin[i]) * gain;
  }
}

}  // namespace
}  // namespace baton
