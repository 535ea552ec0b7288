// Shorter forms of some float functions, for epilogues that round their result to a half type. Each is within
// 4e-5 of the exact value, relatively: a tenth of float16's rounding. NaN and infinity behave as usual.
#pragma once

#include "cuda/kernels/prelude.cuh"

namespace approximate {

using namespace op;  // NOLINT(google-build-using-namespace): this namespace stands in for that one.

using op::div;

constexpr float kLog2OfE = 1.44269504F;

inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float exp(float x) {
  return power_of_two(x * kLog2OfE);
}

/// Takes a subnormal number for zero.
inline float inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// erfc(size * scale) * 2^exponent, where the last two are constants and cost nothing. It is within 1e-7 plus
/// a ten-thousandth of itself, which GELU's tail needs. The polynomial is a minimax fit of log2(erfc(x)). It
/// falls without bound, so a large size needs no clamp.
inline float scaled_erfc(float size, float scale, float exponent) {
  const float square = scale * scale;
  float fit = fmaf(size, -0.00260447245F * square * square * scale, 0.0282859504F * square * square);
  fit = fmaf(size, fit, -0.147218898F * square * scale);
  fit = fmaf(size, fit, -0.918926954F * square);
  fit = fmaf(size, fit, -1.62788403F * scale);
  return power_of_two(fmaf(size, fit, exponent));
}

inline float erf(float x) {
  constexpr float kSlopeAtZero = 1.12837917F;
  constexpr float kLinearBelow = 0x1p-7F;
  const float large = copysignf(1 - scaled_erfc(fabsf(x), 1, 0), x);
  return fabsf(x) < kLinearBelow ? x * kSlopeAtZero : large;
}

inline float normal_cdf(float x) {
  constexpr float kSqrtOfHalf = 0.707106781F;
  const float tail = scaled_erfc(fabsf(x), kSqrtOfHalf, -1);
  return x > 0 ? 1 - tail : tail;
}

inline float tanh(float x) {
  constexpr float kLinearBelow = 0.01F;
  const float share = inverse(1 + power_of_two(x * (2 * kLog2OfE)));
  return fabsf(x) < kLinearBelow ? x : fmaf(share, -2, 1);
}

}  // namespace approximate
