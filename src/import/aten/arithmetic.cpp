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

Value interpolate(const Call& call) {
  const Promoted operands = call.promote({"self", "end", "weight"}, Promotion::Float);
  return operands.result(lerp(operands.values[0], operands.values[1], operands.values[2]));
}

Value float_power(const Call& call) {
  const auto operand = [&](std::string_view name) {
    return Operand{ir::cast(call.operand(name).value, DType::Float64)};
  };
  const std::vector<Value> values =
      promote({operand("self"), operand("exponent")}, Promotion::Exact, call.sizes()).values;
  return call.is_constant("exponent") ? power(values[0], call.real("exponent"))
                                      : ir::elementwise(ScalarOp::Pow, values);
}

/// In float64, where the power of two cannot overflow unless a float32 result does.
Value ldexp(const Value& x, const Value& exponent) {
  const Value factor = ir::elementwise(ScalarOp::Exp2, {ir::cast(exponent, DType::Float64)});
  return ir::cast(ir::cast(x, DType::Float64) * factor, x.dtype());
}

/// Euclid's algorithm, unrolled for the most steps that the dtype allows: those of Fibonacci numbers.
Value gcd(Value a, Value b) {
  const int steps = 12 * size_of(a.dtype()) + 1;
  a = abs(a);
  b = abs(b);
  for (int step = 0; step < steps; ++step) {
    const Value is_done = is_zero(b);
    const Value rest = fmod(a, where(is_done, constant_like(b, 1), b));
    a = where(is_done, a, b);
    b = rest;
  }
  return a;
}

Value lcm(const Value& a, const Value& b) {
  const Value divisor = gcd(a, b);
  return abs(a / where(is_zero(divisor), constant_like(a, 1), divisor) * b);
}

/// Floats of one sign are ordered as their bits are.
Value nextafter(const Value& from, const Value& to) {
  const DType integer = integer_of_size(size_of(from.dtype()));
  const Value bits = ir::bitcast(from, integer);
  const Value grows = equal(less(from, to), is_positive(from));
  const Value off_zero =
      ir::bitcast(where(is_negative(to), constant_like(to, -0.0), constant_like(to, 0)), integer) + 1;
  const Value next =
      ir::bitcast(where(is_zero(from), off_zero, where(grows, bits + 1, bits - 1)), from.dtype());
  return where(is_nan(from), from, where(is_nan(to) | equal(from, to), to, next));
}

/// self + value * (tensor1 `op` tensor2).
Value add_combined(const Call& call, ScalarOp op) {
  const Promoted operands = call.promote({"self", "tensor1", "tensor2"}, Promotion::Arithmetic);
  const Value combined = ir::elementwise(op, {scaled(call, "value", operands.values[1]), operands.values[2]});
  return operands.result(operands.values[0] + combined);
}

}  // namespace

// For floats this is not floor(a / b), whose division can round up to an integer.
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

Value lerp(const Value& start, const Value& end, const Value& weight) {
  const Value near_start = less(abs(weight), constant_like(weight, 0.5));
  return where(near_start, start + weight * (end - start), end + (weight - 1) * (end - start));
}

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
  ops.define({"lerp.Scalar", "lerp.Tensor"}, interpolate);
  ops.define({"float_power.Tensor_Tensor", "float_power.Tensor_Scalar", "float_power.Scalar"}, float_power);
  ops.binary({"ldexp.Tensor"}, Float, ldexp);
  ops.binary({"atan2", "arctan2"}, Float, binary_primitive(ScalarOp::Atan2));
  ops.binary({"gcd"}, Exact, gcd);
  ops.binary({"lcm"}, Exact, lcm);
  ops.binary({"nextafter"}, Exact, nextafter);
  ops.binary({"hypot"}, Float, binary_primitive(ScalarOp::Hypot));
  ops.binary({"copysign.Tensor", "copysign.Scalar"}, Float, binary_primitive(ScalarOp::Copysign));
  ops.define({"addcmul"}, [](const Call& call) { return add_combined(call, ScalarOp::Mul); });
  ops.define({"addcdiv"}, [](const Call& call) { return add_combined(call, ScalarOp::Div); });
}

}  // namespace castiron::aten
