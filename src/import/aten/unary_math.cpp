// Elementwise functions of one tensor.
#include <cmath>
#include <numbers>

#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// Integers are already round.
std::function<Value(const Value&)> rounding(ScalarOp op) {
  return [op](const Value& x) { return is_float(x.dtype()) ? ir::elementwise(op, {x}) : x; };
}

/// Scales as PyTorch does, so that the same halves round the same way.
Value round_to_decimals(const Call& call, const Value& x) {
  const int64_t decimals = call.integer("decimals", 0);
  const double scale = std::pow(10.0, std::abs(decimals));
  const auto round = rounding(ScalarOp::Round);
  return decimals < 0 ? round(x / scale) * scale : round(x * scale) / scale;
}

Value sign_bit(const Value& x) {
  const Value wide = ir::widen(x);
  return is_negative(is_float(x.dtype()) ? ir::elementwise(ScalarOp::Copysign, {constant_like(wide, 1), wide})
                                         : x);
}

/// The mantissa, in [0.5, 1), and the exponent. Zero, infinity and NaN are their own mantissa.
std::vector<Value> frexp(const Call& call) {
  constexpr int64_t kFractionBits = 52;
  constexpr int64_t kBiasOfMantissa = 1022;
  constexpr double kLift = 64;  // Makes a subnormal number normal.
  const Value self = call.value("self");
  const Value x = ir::cast(self, DType::Float64);
  const Value is_small = less(abs(x), constant_like(x, 1));
  const Value bits = ir::bitcast(where(is_small, x * std::exp2(kLift), x), DType::Int64);
  const Value field = bits & ir::iota(int64_t{0x7ff} << kFractionBits);
  const Value mantissa =
      ir::bitcast((bits ^ field) | ir::iota(kBiasOfMantissa << kFractionBits), DType::Float64);
  const Value exponent = ir::elementwise(ScalarOp::ShiftRight, {field, ir::iota(kFractionBits)}) -
                         ir::iota(kBiasOfMantissa) - ir::cast(is_small, DType::Int64) * kLift;
  const Value is_ordinary = truth(x) & less(abs(x), constant_like(x, kInfinity));
  return {where(is_ordinary, ir::cast(mantissa, self.dtype()), self),
          ir::cast(where(is_ordinary, exponent, ir::iota(0)), DType::Int32)};
}

/// NaN gives 0.
Value sign(const Value& x) {
  const Value zero_or_below = where(is_negative(x), constant_like(x, -1), constant_like(x, 0));
  return where(is_positive(x), constant_like(x, 1), zero_or_below);
}

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1.ffcp15;
    case DType::BFloat16: return 0x1.fep127;
    case DType::Float32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

Value nan_to_num(const Call& call, const Value& x) {
  if (!is_float(x.dtype())) {
    return x;
  }
  const double largest = largest_finite(x.dtype());
  Value result = where(is_nan(x), call.scalar("nan", x.dtype(), 0), x);
  result = where(equal(x, constant_like(x, kInfinity)), call.scalar("posinf", x.dtype(), largest), result);
  return where(equal(x, constant_like(x, -kInfinity)), call.scalar("neginf", x.dtype(), -largest), result);
}

}  // namespace

void define_unary_math(Operators& ops) {
  using enum Promotion;
  ops.unary({"neg", "negative"}, Exact, unary_primitive(ScalarOp::Neg));
  ops.unary({"abs", "absolute"}, Exact, abs);
  ops.unary({"sign", "sgn"}, Exact, sign);
  ops.unary({"signbit"}, Exact, sign_bit);
  ops.define({"frexp.Tensor"}, frexp);
  ops.unary({"nan_to_num"}, Exact, nan_to_num);

  ops.unary({"floor"}, Exact, rounding(ScalarOp::Floor));
  ops.unary({"ceil"}, Exact, rounding(ScalarOp::Ceil));
  ops.unary({"round"}, Exact, rounding(ScalarOp::Round));
  ops.unary({"round.decimals", "special_round"}, Arithmetic, round_to_decimals);
  ops.unary({"trunc", "fix"}, Exact, rounding(ScalarOp::Trunc));
  ops.unary({"frac"}, Arithmetic, [](const Value& x) { return x - ir::elementwise(ScalarOp::Trunc, {x}); });

  ops.unary({"reciprocal"}, Float, [](const Value& x) { return 1 / x; });
  ops.unary({"sqrt"}, Float, sqrt);
  ops.unary({"rsqrt"}, Float, rsqrt);
  ops.define({"square"}, [](const Call& call) {
    // PyTorch computes pow(x, 2), where the exponent promotes a bool to int64.
    const Operand two{ir::constant(int64_t{2}, DType::Int64), true};
    const Promoted operands = promote({call.operand("self"), two}, Arithmetic, call.sizes());
    return operands.result(operands.values[0] * operands.values[0]);
  });

  ops.unary({"exp"}, Float, exp);
  ops.unary({"exp2", "special_exp2"}, Float, unary_primitive(ScalarOp::Exp2));
  ops.unary({"expm1", "special_expm1"}, Float, expm1);
  ops.unary({"log"}, Float, log);
  ops.unary({"log1p", "special_log1p"}, Float, log1p);
  ops.unary({"log2"}, Float, unary_primitive(ScalarOp::Log2));
  ops.unary({"log10"}, Float, unary_primitive(ScalarOp::Log10));

  ops.unary({"sin"}, Float, sin);
  ops.unary({"cos"}, Float, cos);
  ops.unary({"tan"}, Float, unary_primitive(ScalarOp::Tan));
  ops.unary({"asin", "arcsin"}, Float, unary_primitive(ScalarOp::Asin));
  ops.unary({"acos", "arccos"}, Float, unary_primitive(ScalarOp::Acos));
  ops.unary({"atan", "arctan"}, Float, unary_primitive(ScalarOp::Atan));
  ops.unary({"sinh"}, Float, unary_primitive(ScalarOp::Sinh));
  ops.unary({"cosh"}, Float, unary_primitive(ScalarOp::Cosh));
  ops.unary({"tanh"}, Float, tanh);
  ops.unary({"asinh", "arcsinh"}, Float, unary_primitive(ScalarOp::Asinh));
  ops.unary({"acosh", "arccosh"}, Float, unary_primitive(ScalarOp::Acosh));
  ops.unary({"atanh", "arctanh"}, Float, unary_primitive(ScalarOp::Atanh));
  ops.unary({"deg2rad"}, Float, [](const Value& x) { return x * (std::numbers::pi / 180); });
  ops.unary({"rad2deg"}, Float, [](const Value& x) { return x * (180 / std::numbers::pi); });
}

}  // namespace castiron::aten
