// The elementwise primitives. Each back end's prelude defines a function of the same name.
#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

#include "base/dtype.h"

namespace castiron::ir {

/// A bool or integer is held as int64_t, a float as double.
using Scalar = std::variant<int64_t, double>;

/// Operands share the result's dtype unless noted. Integers wrap. Complex numbers can only be moved,
/// selected, cast, taken apart and put together.
enum class ScalarOp : uint8_t {
  Cast,     ///< From any dtype, rounding.
  Convert,  ///< Between a half type and float32; the value may stay wider than its dtype.
  Bitcast,  ///< The same bits as another dtype of the same size. Not for bool or complex.
  Real,     ///< The parts of a complex number.
  Imag,
  Neg,
  Abs,
  Not,  ///< Logical for bool, bitwise for integers; so are And, Or and Xor.
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sqrt,
  Rsqrt,
  Tanh,
  Erf,
  Erfc,
  NormalCdf,  ///< (1 + erf(x / sqrt(2))) / 2, which is GELU's factor.
  Lgamma,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Floor,
  Ceil,
  Round,  ///< Half to even.
  Trunc,
  Add,  ///< Add, Sub, Mul, Div, Fmod and Pow are not defined on bool.
  Sub,
  Mul,
  Div,   ///< Integers round towards zero.
  Fmod,  ///< Takes the dividend's sign.
  Pow,
  Atan2,
  Hypot,
  Copysign,
  LogAddExp,
  Complex,  ///< (real, imaginary), of float32 or float64.
  Minimum,  ///< NaN propagates; so in Maximum.
  Maximum,
  And,
  Or,
  Xor,
  ShiftLeft,  ///< As in PyTorch, a count that is negative or too large shifts everything out.
  ShiftRight,
  Equal,  ///< Comparisons give bool.
  NotEqual,
  Less,
  LessEqual,
  Where,       ///< (bool condition, if true, if false).
  CheckIndex,  ///< (index, size), both int64: the index, or a run-time fault outside [0, size).
};

struct ScalarOpFacts {
  std::string_view name;
  int arity = 1;
  int cost = 1;  ///< Rough count of instructions, for deciding what to recompute.
  /// A small change of an operand can change the result a lot, so operands are first rounded to their dtype.
  bool discontinuous = false;
  bool gives_bool = false;
};

ScalarOpFacts facts_of(ScalarOp op);

enum class ReduceOp : uint8_t { Sum, Product, Minimum, Maximum, LogSumExp };

/// The elementwise op that a reduction repeats, and its result for no elements.
ScalarOp combiner_of(ReduceOp op);
std::string_view name_of(ReduceOp op);  ///< Its combiner's.
Scalar identity_of(ReduceOp op, DType dtype);

/// `value` as PyTorch converts it to `dtype`.
Scalar cast_scalar(const Scalar& value, DType dtype);

}  // namespace castiron::ir
