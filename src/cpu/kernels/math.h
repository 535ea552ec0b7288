// Mathematical functions for the CPU. Those that models spend time in are written without branches or calls,
// so that the compiler vectorises the loops around them. Their polynomials are minimax fits.
#pragma once

#include "codegen/prelude/types.h"

inline float infinity() {
  return __builtin_inff();
}

inline float not_a_number() {
  return __builtin_nanf("");
}

inline UInt32 bits_of(float x) {
  return __builtin_bit_cast(UInt32, x);
}

inline float float_from(UInt32 bits) {
  return __builtin_bit_cast(float, bits);
}

inline float multiply_add(float a, float b, float c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  return __builtin_fmaf(a, b, c);
#else
  return static_cast<float>(static_cast<double>(a) * b + c);
#endif
}

/// Coefficients run from the constant term up.
template <class... Rest>
float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return multiply_add(polynomial(x, rest...), x, first);
  }
}

namespace op {

#define CASTIRON_FROM_LIBM(name, function) \
  inline float name(float x) {             \
    return __builtin_##function##f(x);     \
  }                                        \
  inline double name(double x) {           \
    return __builtin_##function(x);        \
  }

CASTIRON_FROM_LIBM(abs, fabs)
CASTIRON_FROM_LIBM(expm1, expm1)
CASTIRON_FROM_LIBM(log, log)
CASTIRON_FROM_LIBM(log1p, log1p)
CASTIRON_FROM_LIBM(sqrt, sqrt)
CASTIRON_FROM_LIBM(sin, sin)
CASTIRON_FROM_LIBM(cos, cos)
CASTIRON_FROM_LIBM(floor, floor)
CASTIRON_FROM_LIBM(ceil, ceil)
CASTIRON_FROM_LIBM(round, nearbyint)
CASTIRON_FROM_LIBM(trunc, trunc)

template <class T>
T rsqrt(T x) {
  return 1 / sqrt(x);
}

inline float fmod(float a, float b) {
  return __builtin_fmodf(a, b);
}

inline double fmod(double a, double b) {
  return __builtin_fmod(a, b);
}

inline float pow(float base, float exponent) {
  return __builtin_powf(base, exponent);
}

inline double pow(double base, double exponent) {
  return __builtin_pow(base, exponent);
}

inline double exp(double x) {
  return __builtin_exp(x);
}

inline double tanh(double x) {
  return __builtin_tanh(x);
}

inline double erf(double x) {
  return __builtin_erf(x);
}

/// exp(x) = 2^n * exp(r), with |r| at most ln(2) / 2.
inline float exp(float x) {
  constexpr float kUnderflows = -104.0F;
  constexpr float kOverflows = 89.0F;
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0.693147182F;
  constexpr float kLn2Low = -1.90465432e-9F;
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.

  // Masked scores land here by the million, and arithmetic that underflows is slow on many processors.
  const bool is_zero = x < kUnderflows;
  const float bounded = is_zero ? 0.0F : (x > kOverflows ? kOverflows : x);

  const float shifted = multiply_add(bounded, kLog2E, kRounder);
  const float n = shifted - kRounder;
  const float r = multiply_add(n, -kLn2Low, multiply_add(n, -kLn2High, bounded));
  const float tail = polynomial(r, 0.49999994F, 0.166665211F, 0.0416682623F, 0.00836867001F, 0.00138210237F);
  const float fraction = 1.0F + multiply_add(r * r, tail, r);

  // 2^n itself may be out of range, so it is applied in two halves.
  const auto exponent = static_cast<Int32>(bits_of(shifted) - bits_of(kRounder));
  const auto power_of_two = [](Int32 power) { return float_from(static_cast<UInt32>(power + 127) << 23); };
  const float result = fraction * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  return is_zero ? 0.0F : result;
}

inline float tanh(float x) {
  const float square = x * x;
  const float series = polynomial(square, -0.333332986F, 0.133324057F, -0.0538837649F, 0.0214984566F,
                                  -0.00796386227F, 0.0023145054F, -0.000362254126F);
  const float small = multiply_add(square * series, abs(x), abs(x));
  const float large = 1.0F - 2.0F / (exp(2.0F * abs(x)) + 1.0F);
  return __builtin_copysignf(abs(x) < 1.0F ? small : large, x);
}

inline float erf(float x) {
  const float series = polynomial(x * x, 0.128379166F, -0.37612626F, 0.112835787F, -0.0268533472F,
                                  0.0051871622F, -0.00079978531F, 7.80690316e-05F);
  const float small = multiply_add(series, abs(x), abs(x));

  // From 1 on, fit the logarithm of 1 - erf(x). At 4 the result rounds to 1.
  const float beyond_one = (abs(x) > 4.0F ? 4.0F : abs(x)) - 1.0F;
  const float log_complement = polynomial(beyond_one, -1.84960556F, -2.63896298F, -0.843168676F,
                                          -0.0412792936F, 0.0094845295F, -0.00150612753F, 9.6969874e-05F);
  return __builtin_copysignf(abs(x) < 1.0F ? small : 1.0F - exp(log_complement), x);
}

}  // namespace op
