// The ops that mean the same on every target. A target's prelude includes this last, having defined Status,
// the conversions of the half types and the mathematical functions.
#pragma once

#include "codegen/prelude/float8.h"
#include "codegen/prelude/libm.h"
#include "codegen/prelude/types.h"

template <class T>
T widen(T stored) {
  return stored;
}

inline bool widen(Boolean stored) {
  return stored.byte != 0;
}

template <class Stored, class T>
Stored narrow(T value) {
  if constexpr (kSame<Stored, Boolean>) {
    return {value != 0};
  } else if constexpr (kSame<Stored, Half>) {
    return to_half(static_cast<float>(value));
  } else if constexpr (kSame<Stored, BFloat16>) {
    return to_bfloat16(static_cast<float>(value));
  } else if constexpr (kSame<Stored, Float8E4M3> || kSame<Stored, Float8E5M2>) {
    return Stored::from(static_cast<float>(value));
  } else if constexpr (kSame<Stored, UInt8> && kIsFloat<T>) {
    return static_cast<UInt8>(static_cast<Int64>(value));  // Negative numbers wrap, as in PyTorch.
  } else {
    return static_cast<Stored>(value);
  }
}

// Index arithmetic. Unsigned division is the cheaper, where both operands are known not to be negative.

template <class T>
T natural_div(T a, T b) {
  return static_cast<T>(static_cast<Unsigned<T>>(a) / static_cast<Unsigned<T>>(b));
}

template <class T>
T natural_mod(T a, T b) {
  return static_cast<T>(static_cast<Unsigned<T>>(a) % static_cast<Unsigned<T>>(b));
}

template <class T>
T floor_div(T a, T b) {
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return a / b - (rounded_up ? 1 : 0);
}

template <class T>
T floor_mod(T a, T b) {
  return a - floor_div(a, b) * b;
}

namespace op {

/// Signed overflow is undefined in C++, while PyTorch's integers wrap.
template <class T>
using Wrapping = typename Choice<kIsFloat<T>, T, Unsigned<T>>::Type;

template <class Stored, class T>
auto cast(T x) {
  return widen(narrow<Stored>(x));
}

inline float convert(float x) {
  return x;
}

template <class To, class From, class T>
auto bitcast(T x) {
  return widen(same_bits<To>(narrow<From>(x)));
}

template <class T>
T real(Complex<T> x) {
  return x.real;
}

template <class T>
T imag(Complex<T> x) {
  return x.imaginary;
}

template <class T>
Complex<T> complex(T real_part, T imaginary_part) {
  return {real_part, imaginary_part};
}

template <class T>
T neg(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}

template <class T>
T abs(T x) {
  return x < T(0) ? neg(x) : x;
}

template <class T>
T invert(T x) {
  if constexpr (kSame<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
T sub(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
T mul(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
T div(T a, T b) {
  return a / b;
}

template <class T>
T div(T a, T b, Status& status) {
  status.check(b != 0, Fault::DivisionByZero);
  if (static_cast<Int64>(b) == -1) {
    return neg(a);  // The processor would trap on the most negative number.
  }
  return b == 0 ? T(0) : static_cast<T>(a / b);
}

template <class T>
T fmod(T a, T b, Status& status) {
  return sub(a, mul(div(a, b, status), b));
}

/// Of integers. A negative exponent gives zero unless the base is 1 or -1.
template <class T>
T pow(T base, T exponent) {
  const auto count = static_cast<Int64>(exponent);
  if (count < 0 && abs(base) != 1) {
    return 0;
  }
  T result = 1;
  for (Int64 rest = count < 0 ? count & 1 : count; rest > 0; rest /= 2) {
    result = rest % 2 == 1 ? mul(result, base) : result;
    base = mul(base, base);
  }
  return result;
}

// Only a NaN differs from itself.

template <class T>
T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
T inverse(T x) {
  return 1 / x;
}

template <class T>
T normal_cdf(T x) {
  constexpr auto kSqrtOfHalf = T(0.70710678118654752);
  return (1 + erf(x * kSqrtOfHalf)) / 2;
}

template <class T>
T log_add_exp(T a, T b) {
  const T gap = a == b ? T(0) : abs(a - b);  // Equal infinities have no difference.
  return maximum(a, b) + log1p(exp(-gap));
}

template <class T>
T shift_left(T x, T count) {
  return static_cast<UInt64>(count) < 8 * sizeof(T) ? static_cast<T>(static_cast<Unsigned<T>>(x) << count)
                                                    : T(0);
}

template <class T>
T shift_right(T x, T count) {
  const T all_out = x < T(0) ? T(-1) : T(0);
  return static_cast<UInt64>(count) < 8 * sizeof(T) ? static_cast<T>(x >> count) : all_out;
}

template <class T>
T bit_and(T a, T b) {
  return static_cast<T>(a & b);
}

template <class T>
T bit_or(T a, T b) {
  return static_cast<T>(a | b);
}

template <class T>
T bit_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}

template <class T>
bool equal(T a, T b) {
  return a == b;
}

template <class T>
bool not_equal(T a, T b) {
  return a != b;
}

template <class T>
bool less(T a, T b) {
  return a < b;
}

template <class T>
bool less_equal(T a, T b) {
  return a <= b;
}

template <class T>
T where(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

inline Int64 check_index(Int64 index, Int64 size, Status& status) {
  const bool in_range = static_cast<UInt64>(index) < static_cast<UInt64>(size);
  status.check(in_range, Fault::IndexOutOfRange);
  return as_position(in_range ? index : 0);
}

}  // namespace op
