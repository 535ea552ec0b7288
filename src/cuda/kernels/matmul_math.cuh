// Shorter forms of some float functions, for epilogues that round their result to a half type. Each is within
// 2e-5 of the exact value, relatively: a twentieth of float16's rounding. NaN and infinity behave as usual.
#pragma once

#include "cuda/kernels/prelude.cuh"

namespace approximate {

using namespace op;  // NOLINT(google-build-using-namespace): this namespace stands in for that one.

using op::div;

inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float exp(float x) {
  constexpr float kLog2OfE = 1.44269504F;
  return power_of_two(x * kLog2OfE);
}

inline float div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// The polynomial is a minimax fit of log2(erfc(x)) / x, which also keeps 1 - |erf(x)| within 1e-7 plus a
/// ten-thousandth of itself: GELU's tail needs that. It falls without bound, so large x needs no clamp.
inline float erf(float x) {
  constexpr float kSlopeAtZero = 1.12837917F;
  constexpr float kLinearBelow = 0x1p-7F;
  const float size = fabsf(x);
  float fit = fmaf(size, -0.00260447245F, 0.0282859504F);
  fit = fmaf(size, fit, -0.147218898F);
  fit = fmaf(size, fit, -0.918926954F);
  fit = fmaf(size, fit, -1.62788403F);
  const float large = copysignf(1 - power_of_two(size * fit), x);
  return size < kLinearBelow ? x * kSlopeAtZero : large;
}

}  // namespace approximate
