// Functions that both targets take from their C library as they are.
#pragma once

#ifdef __CUDACC_RTC__
#define CASTIRON_LIBM(function) ::function
#else
#define CASTIRON_LIBM(function) __builtin_##function
#endif

#define CASTIRON_UNARY(name)          \
  inline float name(float x) {        \
    return CASTIRON_LIBM(name##f)(x); \
  }                                   \
  inline double name(double x) {      \
    return CASTIRON_LIBM(name)(x);    \
  }

#define CASTIRON_BINARY(name)              \
  inline float name(float a, float b) {    \
    return CASTIRON_LIBM(name##f)(a, b);   \
  }                                        \
  inline double name(double a, double b) { \
    return CASTIRON_LIBM(name)(a, b);      \
  }

namespace op {

CASTIRON_UNARY(exp2)
CASTIRON_UNARY(log2)
CASTIRON_UNARY(log10)
CASTIRON_UNARY(erfc)
CASTIRON_UNARY(lgamma)
CASTIRON_UNARY(tan)
CASTIRON_UNARY(asin)
CASTIRON_UNARY(acos)
CASTIRON_UNARY(atan)
CASTIRON_UNARY(sinh)
CASTIRON_UNARY(cosh)
CASTIRON_UNARY(asinh)
CASTIRON_UNARY(acosh)
CASTIRON_UNARY(atanh)
CASTIRON_BINARY(atan2)
CASTIRON_BINARY(hypot)
CASTIRON_BINARY(copysign)

}  // namespace op
