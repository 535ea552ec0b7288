#include "ir/scalar_op.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/expr.h"

namespace castiron::ir {
namespace {

constexpr int kDivisionCost = 8;
constexpr int kTranscendentalCost = 16;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Range integer_limits(DType dtype) {
  if (dtype == DType::Bool) {
    return {0, 1};
  }
  if (dtype == DType::UInt8) {
    return {0, std::numeric_limits<uint8_t>::max()};
  }
  const int64_t highest = Range::kHighest >> (64 - 8 * size_of(dtype));
  return {-highest - 1, highest};
}

int64_t wrap_integer(int64_t value, DType dtype) {
  switch (dtype) {
    case DType::UInt8: return static_cast<uint8_t>(value);
    case DType::Int8: return static_cast<int8_t>(value);
    case DType::Int16: return static_cast<int16_t>(value);
    case DType::Int32: return static_cast<int32_t>(value);
    default: return value;
  }
}

// Rounds half to even. The exponents are those of the format's smallest and largest normal numbers.
double round_to_format(double value, int fraction_bits, int least_exponent, int greatest_exponent) {
  if (value == 0 || !std::isfinite(value)) {
    return value;
  }
  const int unit = std::max(std::ilogb(value), least_exponent) - fraction_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  const bool overflows = rounded != 0 && std::ilogb(rounded) > greatest_exponent;
  return overflows ? std::copysign(kInfinity, value) : rounded;
}

}  // namespace

ScalarOpFacts facts_of(ScalarOp op) {
  switch (op) {
    case ScalarOp::Cast: return {"cast"};
    case ScalarOp::Convert: return {"convert", 1, 0};
    case ScalarOp::Bitcast: return {.name = "bitcast", .discontinuous = true};
    case ScalarOp::Real: return {"real", 1, 0};
    case ScalarOp::Imag: return {"imag", 1, 0};
    case ScalarOp::Neg: return {"neg"};
    case ScalarOp::Abs: return {"abs"};
    case ScalarOp::Not: return {"invert"};
    case ScalarOp::Exp: return {"exp", 1, kTranscendentalCost};
    case ScalarOp::Expm1: return {"expm1", 1, kTranscendentalCost};
    case ScalarOp::Log: return {"log", 1, kTranscendentalCost};
    case ScalarOp::Log1p: return {"log1p", 1, kTranscendentalCost};
    case ScalarOp::Sqrt: return {"sqrt", 1, kDivisionCost};
    case ScalarOp::Rsqrt: return {"rsqrt", 1, kDivisionCost};
    case ScalarOp::Tanh: return {"tanh", 1, kTranscendentalCost};
    case ScalarOp::Erf: return {"erf", 1, kTranscendentalCost};
    case ScalarOp::Sin: return {"sin", 1, kTranscendentalCost};
    case ScalarOp::Cos: return {"cos", 1, kTranscendentalCost};
    case ScalarOp::Exp2: return {"exp2", 1, kTranscendentalCost};
    case ScalarOp::Log2: return {"log2", 1, kTranscendentalCost};
    case ScalarOp::Log10: return {"log10", 1, kTranscendentalCost};
    case ScalarOp::Erfc: return {"erfc", 1, kTranscendentalCost};
    case ScalarOp::NormalCdf: return {"normal_cdf", 1, kTranscendentalCost};
    case ScalarOp::Lgamma: return {"lgamma", 1, kTranscendentalCost};
    case ScalarOp::Tan: return {"tan", 1, kTranscendentalCost};
    case ScalarOp::Asin: return {"asin", 1, kTranscendentalCost};
    case ScalarOp::Acos: return {"acos", 1, kTranscendentalCost};
    case ScalarOp::Atan: return {"atan", 1, kTranscendentalCost};
    case ScalarOp::Sinh: return {"sinh", 1, kTranscendentalCost};
    case ScalarOp::Cosh: return {"cosh", 1, kTranscendentalCost};
    case ScalarOp::Asinh: return {"asinh", 1, kTranscendentalCost};
    case ScalarOp::Acosh: return {"acosh", 1, kTranscendentalCost};
    case ScalarOp::Atanh: return {"atanh", 1, kTranscendentalCost};
    case ScalarOp::Floor: return {.name = "floor", .discontinuous = true};
    case ScalarOp::Ceil: return {.name = "ceil", .discontinuous = true};
    case ScalarOp::Round: return {.name = "round", .discontinuous = true};
    case ScalarOp::Trunc: return {.name = "trunc", .discontinuous = true};
    case ScalarOp::Add: return {"add", 2};
    case ScalarOp::Sub: return {"sub", 2};
    case ScalarOp::Mul: return {"mul", 2};
    case ScalarOp::Div: return {"div", 2, kDivisionCost};
    case ScalarOp::Fmod:
      return {.name = "fmod", .arity = 2, .cost = kTranscendentalCost, .discontinuous = true};
    case ScalarOp::Pow: return {"pow", 2, kTranscendentalCost};
    case ScalarOp::Atan2: return {"atan2", 2, kTranscendentalCost};
    case ScalarOp::Hypot: return {"hypot", 2, kTranscendentalCost};
    case ScalarOp::Copysign: return {"copysign", 2};
    case ScalarOp::LogAddExp: return {"log_add_exp", 2, 2 * kTranscendentalCost};
    case ScalarOp::Complex: return {"complex", 2, 0};
    case ScalarOp::Minimum: return {"minimum", 2};
    case ScalarOp::Maximum: return {"maximum", 2};
    case ScalarOp::And: return {"bit_and", 2};
    case ScalarOp::Or: return {"bit_or", 2};
    case ScalarOp::Xor: return {"bit_xor", 2};
    case ScalarOp::ShiftLeft: return {"shift_left", 2};
    case ScalarOp::ShiftRight: return {"shift_right", 2};
    case ScalarOp::Equal: return {.name = "equal", .arity = 2, .discontinuous = true, .gives_bool = true};
    case ScalarOp::NotEqual:
      return {.name = "not_equal", .arity = 2, .discontinuous = true, .gives_bool = true};
    case ScalarOp::Less: return {.name = "less", .arity = 2, .discontinuous = true, .gives_bool = true};
    case ScalarOp::LessEqual:
      return {.name = "less_equal", .arity = 2, .discontinuous = true, .gives_bool = true};
    case ScalarOp::Where: return {"where", 3};
    case ScalarOp::CheckIndex: return {"check_index", 2};
  }
  internal_error("unknown scalar op");
}

ScalarOp combiner_of(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum: return ScalarOp::Add;
    case ReduceOp::Product: return ScalarOp::Mul;
    case ReduceOp::Minimum: return ScalarOp::Minimum;
    case ReduceOp::Maximum: return ScalarOp::Maximum;
    case ReduceOp::LogSumExp: return ScalarOp::LogAddExp;
  }
  internal_error("unknown reduction");
}

std::string_view name_of(ReduceOp op) {
  return facts_of(combiner_of(op)).name;
}

Scalar identity_of(ReduceOp op, DType dtype) {
  if (op == ReduceOp::Sum || op == ReduceOp::Product) {
    return cast_scalar(int64_t{op == ReduceOp::Sum ? 0 : 1}, dtype);
  }
  if (is_float(dtype)) {
    return op == ReduceOp::Minimum ? kInfinity : -kInfinity;
  }
  return op == ReduceOp::Minimum ? integer_limits(dtype).upper : integer_limits(dtype).lower;
}

Scalar cast_scalar(const Scalar& value, DType dtype) {
  const auto as_double = std::visit([](auto number) { return static_cast<double>(number); }, value);
  const auto as_float = std::visit([](auto number) { return static_cast<float>(number); }, value);
  switch (dtype) {
    case DType::Bool: return int64_t{as_double != 0 ? 1 : 0};
    case DType::Float64:
    case DType::Complex128: return as_double;
    case DType::Float32:
    case DType::Complex64: return double{as_float};
    // PyTorch reaches the half types by way of float32.
    case DType::Float16: return round_to_format(as_float, 10, -14, 15);
    case DType::BFloat16: return round_to_format(as_float, 7, -126, 127);
    case DType::Float8E5M2: return round_to_format(as_float, 2, -14, 15);
    case DType::Float8E4M3: {
      // It has no infinity, and its last code is NaN.
      constexpr double kLargest = 448;
      const double rounded = round_to_format(as_float, 3, -6, 8);
      return std::abs(rounded) > kLargest ? std::numeric_limits<double>::quiet_NaN() : rounded;
    }
    default: break;
  }
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return wrap_integer(*integer, dtype);
  }
  const bool representable = std::abs(as_double) < 0x1p63;
  return wrap_integer(representable ? static_cast<int64_t>(as_double) : Range::kLowest, dtype);
}

}  // namespace castiron::ir
