// The element types of generated code. Like all that is compiled at run time, this includes no system header:
// <cmath> alone would double the time to compile a model.
#pragma once

using UInt8 = unsigned char;
using Int8 = signed char;
using UInt16 = unsigned short;
using Int16 = short;
using UInt32 = unsigned;
using Int32 = int;
using UInt64 = unsigned long long;
using Int64 = long long;

struct Boolean {
  UInt8 byte;
};

struct Half {
  UInt16 bits;
};

struct BFloat16 {
  UInt16 bits;
};

template <class Part>
struct alignas(2 * sizeof(Part)) Complex {
  Part real;
  Part imaginary;
};

using Complex64 = Complex<float>;
using Complex128 = Complex<double>;

template <class To, class From>
To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  const union {  // Both compilers define this, and NVRTC has no bit_cast without a header.
    From from;
    To to;
  } both{from};
  return both.to;
}

template <class A, class B>
constexpr bool kSame = false;

template <class A>
constexpr bool kSame<A, A> = true;

template <class T>
constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;

template <bool kCondition, class IfTrue, class IfFalse>
struct Choice {
  using Type = IfTrue;
};

template <class IfTrue, class IfFalse>
struct Choice<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};

/// An unsigned type that holds the integer type T, and that C++ does not promote to a signed one.
template <class T>
using Unsigned = typename Choice<sizeof(T) == 8, UInt64, UInt32>::Type;

/// In KernelStatus's numbering.
enum class Fault : UInt8 { IndexOutOfRange = 1, DivisionByZero = 2 };
