// Elementwise functions of one tensor.
#include <numbers>

#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// Integers are already round.
std::function<Value(const Value&)> rounding(ScalarOp op) {
  return [op](const Value& x) { return is_float(x.dtype()) ? ir::elementwise(op, {x}) : x; };
}

/// In float64, so that a power of the base gives an exact integer in float32, as callers of floor expect.
Value logarithm(const Value& x, double log_of_base) {
  return ir::cast(log(ir::cast(x, DType::Float64)) / log_of_base, x.dtype());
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
  ops.unary({"nan_to_num"}, Exact, nan_to_num);

  ops.unary({"floor"}, Exact, rounding(ScalarOp::Floor));
  ops.unary({"ceil"}, Exact, rounding(ScalarOp::Ceil));
  ops.unary({"round"}, Exact, rounding(ScalarOp::Round));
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
  ops.unary({"exp2"}, Float,
            [](const Value& x) { return ir::elementwise(ScalarOp::Pow, {constant_like(x, 2), x}); });
  ops.unary({"expm1"}, Float, expm1);
  ops.unary({"log"}, Float, log);
  ops.unary({"log1p"}, Float, log1p);
  ops.unary({"log2"}, Float, [](const Value& x) { return logarithm(x, std::numbers::ln2); });
  ops.unary({"log10"}, Float, [](const Value& x) { return logarithm(x, std::numbers::ln10); });

  ops.unary({"sin"}, Float, unary_primitive(ScalarOp::Sin));
  ops.unary({"cos"}, Float, unary_primitive(ScalarOp::Cos));
  ops.unary({"tanh"}, Float, tanh);
  ops.unary({"erf", "special_erf"}, Float, unary_primitive(ScalarOp::Erf));
}

}  // namespace castiron::aten
