// Elementwise arithmetic on two or three operands.
#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

Value fmod(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::Fmod, {a, b});
}

/// Whether dividing with rounding towards zero, which left `rest`, rounded up.
Value rounded_up(const Value& rest, const Value& divisor) {
  return truth(rest) & (is_negative(rest) ^ is_negative(divisor));
}

/// Takes the divisor's sign, as Python's `%` does.
Value remainder(const Value& a, const Value& b) {
  const Value rest = fmod(a, b);
  return where(rounded_up(rest, b), rest + b, rest);
}

/// Python's `//`. For floats that is not floor(a / b), whose division can round up to an integer.
Value floor_divide(const Value& a, const Value& b) {
  const Value rest = fmod(a, b);
  if (!is_float(a.dtype())) {
    return where(rounded_up(rest, b), a / b - 1, a / b);
  }
  const Value truncated = (a - rest) / b;
  const Value quotient =
      ir::elementwise(ScalarOp::Round, {where(rounded_up(rest, b), truncated - 1, truncated)});
  const Value signed_zero = a / b * 0;
  return where(is_zero(b), a / b, where(is_zero(quotient), signed_zero, quotient));
}

Value divide(const Call& call) {
  const std::string mode = call.text("rounding_mode", "");
  const Promoted operands =
      call.promote({"self", "other"}, mode.empty() ? Promotion::Float : Promotion::Arithmetic);
  const Value& a = operands.values[0];
  const Value& b = operands.values[1];
  if (mode.empty()) {
    return operands.result(a / b);
  }
  if (mode == "floor") {
    return operands.result(floor_divide(a, b));
  }
  if (mode != "trunc") {
    fail("rounding_mode must be None, 'trunc' or 'floor', but is '{}'", mode);
  }
  const Value quotient = operands.result(a / b);
  return is_float(quotient.dtype()) ? ir::elementwise(ScalarOp::Trunc, {quotient}) : quotient;
}

Value pow(const Call& call) {
  const Promoted operands = call.promote({"self", "exponent"}, Promotion::Arithmetic);
  if (is_float(operands.dtype) && call.is_constant("exponent")) {
    return operands.result(power(operands.values[0], call.real("exponent")));
  }
  return operands.result(ir::elementwise(ScalarOp::Pow, operands.values));
}

/// Measures from the nearer end, so that the weights 0 and 1 give the ends exactly.
Value lerp(const Call& call) {
  const Promoted operands = call.promote({"self", "end", "weight"}, Promotion::Float);
  const Value& start = operands.values[0];
  const Value& end = operands.values[1];
  const Value& weight = operands.values[2];
  const Value near_start = less(abs(weight), constant_like(weight, 0.5));
  return operands.result(
      where(near_start, start + weight * (end - start), end + (weight - 1) * (end - start)));
}

/// self + value * (tensor1 `op` tensor2).
Value add_combined(const Call& call, ScalarOp op) {
  const Promoted operands = call.promote({"self", "tensor1", "tensor2"}, Promotion::Arithmetic);
  const Value combined = ir::elementwise(op, {scaled(call, "value", operands.values[1]), operands.values[2]});
  return operands.result(operands.values[0] + combined);
}

}  // namespace

void define_arithmetic(Operators& ops) {
  using enum Promotion;
  ops.binary({"add.Tensor", "add.Scalar"}, Arithmetic,
             [](const Call& call, const Value& a, const Value& b) { return a + scaled(call, "alpha", b); });
  ops.binary({"sub.Tensor", "sub.Scalar", "subtract.Tensor", "subtract.Scalar"}, Arithmetic,
             [](const Call& call, const Value& a, const Value& b) { return a - scaled(call, "alpha", b); });
  ops.binary({"rsub.Tensor", "rsub.Scalar"}, Arithmetic,
             [](const Call& call, const Value& a, const Value& b) { return b - scaled(call, "alpha", a); });
  ops.binary({"mul.Tensor", "mul.Scalar", "multiply.Tensor", "multiply.Scalar"}, Arithmetic,
             binary_primitive(ScalarOp::Mul));
  ops.define(
      {"div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode", "divide.Tensor", "divide.Scalar",
       "divide.Tensor_mode", "divide.Scalar_mode", "true_divide.Tensor", "true_divide.Scalar"},
      divide);
  ops.binary({"floor_divide", "floor_divide.Scalar"}, Arithmetic, floor_divide);
  ops.binary({"remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor"}, Arithmetic, remainder);
  ops.binary({"fmod.Tensor", "fmod.Scalar"}, Arithmetic, fmod);
  ops.define({"pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar"}, pow);
  ops.define({"lerp.Scalar", "lerp.Tensor"}, lerp);
  ops.define({"addcmul"}, [](const Call& call) { return add_combined(call, ScalarOp::Mul); });
  ops.define({"addcdiv"}, [](const Call& call) { return add_combined(call, ScalarOp::Div); });
}

}  // namespace castiron::aten
