// Comparisons, logic, and the ops that choose among their operands.
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// Each operand's truth is taken in its own dtype, without promotion.
Lowering logical(ScalarOp op) {
  return [op](const Call& call) {
    const std::vector<Operand> truths{{truth(call.value("self"))}, {truth(call.value("other"))}};
    return ir::elementwise(op, promote(truths, Promotion::Exact, call.sizes()).values);
  };
}

Value equals_infinity(const Value& x, double infinity) {
  if (!is_float(x.dtype())) {
    return ir::constant(int64_t{0}, DType::Bool, x.shape());
  }
  return equal(x, constant_like(x, infinity));
}

Value is_infinite(const Value& x) {
  return equals_infinity(x, kInfinity) | equals_infinity(x, -kInfinity);
}

Value is_close(const Call& call) {
  const std::vector<Value> exact = call.promote({"self", "other"}, Promotion::Exact).values;
  const std::vector<Value> floats = call.promote({"self", "other"}, Promotion::Float).values;
  const Value& a = floats[0];
  const Value& b = floats[1];
  const Value allowed = call.real("atol", 1e-8) + abs(call.real("rtol", 1e-5) * b);
  const Value error = abs(a - b);
  const Value close = equal(exact[0], exact[1]) | (~is_infinite(error) & less_equal(error, allowed));
  return call.flag("equal_nan") ? close | (is_nan(a) & is_nan(b)) : close;
}

/// Gives a NaN only where both operands are.
std::function<Value(const Value&, const Value&)> ignoring_nan(ScalarOp op) {
  return [op](const Value& a, const Value& b) {
    return where(is_nan(a), b, where(is_nan(b), a, ir::elementwise(op, {a, b})));
  };
}

Value heaviside(const Call& call) {
  const std::vector<Value> values = call.promote({"self", "values"}, Promotion::Exact).values;
  return where(is_zero(values[0]), values[1], ir::cast(is_positive(values[0]), values[0].dtype()));
}

/// Where the bounds cross, the upper one wins.
Value clamp_to_arguments(const Call& call) {
  std::vector<std::string_view> names{"self"};
  for (const std::string_view bound : {"min", "max"}) {
    if (call.has(bound)) {
      names.push_back(bound);
    }
  }
  const std::vector<Value> values = call.promote(names, Promotion::Exact).values;
  const Value raised = call.has("min") ? maximum(values[0], values[1]) : values[0];
  return call.has("max") ? minimum(raised, values.back()) : raised;
}

Value choose(const Value& condition, const Value& if_true, const Value& if_false, Sizes& sizes) {
  const Shape shape =
      sizes.broadcast_shapes(sizes.broadcast_shapes(if_false.shape(), if_true.shape()), condition.shape());
  return where(sizes.align(truth(condition), shape), sizes.align(if_true, shape),
               sizes.align(if_false, shape));
}

}  // namespace

void define_comparisons(Operators& ops) {
  using enum Promotion;
  ops.binary({"eq.Tensor", "eq.Scalar"}, Exact, equal);
  ops.binary({"ne.Tensor", "ne.Scalar", "not_equal.Tensor", "not_equal.Scalar"}, Exact, not_equal);
  ops.binary({"lt.Tensor", "lt.Scalar", "less.Tensor", "less.Scalar"}, Exact, less);
  ops.binary({"le.Tensor", "le.Scalar", "less_equal.Tensor", "less_equal.Scalar"}, Exact, less_equal);
  ops.binary({"gt.Tensor", "gt.Scalar", "greater.Tensor", "greater.Scalar"}, Exact,
             [](const Value& a, const Value& b) { return less(b, a); });
  ops.binary({"ge.Tensor", "ge.Scalar", "greater_equal.Tensor", "greater_equal.Scalar"}, Exact,
             [](const Value& a, const Value& b) { return less_equal(b, a); });

  ops.unary({"isnan"}, Exact, is_nan);
  ops.unary({"isinf"}, Exact, is_infinite);
  ops.unary({"isposinf"}, Exact, [](const Value& x) { return equals_infinity(x, kInfinity); });
  ops.unary({"isneginf"}, Exact, [](const Value& x) { return equals_infinity(x, -kInfinity); });
  ops.unary({"isfinite"}, Exact, [](const Value& x) { return ~(is_nan(x) | is_infinite(x)); });
  ops.define({"isclose"}, is_close);

  ops.unary({"logical_not"}, Exact, [](const Value& x) { return ~truth(x); });
  ops.define({"logical_and"}, logical(ScalarOp::And));
  ops.define({"logical_or"}, logical(ScalarOp::Or));
  ops.define({"logical_xor"}, logical(ScalarOp::Xor));

  ops.unary({"bitwise_not"}, Exact, unary_primitive(ScalarOp::Not));
  ops.binary({"bitwise_and.Tensor", "bitwise_and.Scalar", "bitwise_and.Scalar_Tensor", "__and__.Tensor",
              "__and__.Scalar"},
             Exact, binary_primitive(ScalarOp::And));
  ops.binary({"bitwise_or.Tensor", "bitwise_or.Scalar", "bitwise_or.Scalar_Tensor", "__or__.Tensor",
              "__or__.Scalar"},
             Exact, binary_primitive(ScalarOp::Or));
  ops.binary({"bitwise_xor.Tensor", "bitwise_xor.Scalar", "bitwise_xor.Scalar_Tensor", "__xor__.Tensor",
              "__xor__.Scalar"},
             Exact, binary_primitive(ScalarOp::Xor));
  ops.binary({"bitwise_left_shift.Tensor", "bitwise_left_shift.Tensor_Scalar",
              "bitwise_left_shift.Scalar_Tensor", "__lshift__.Tensor", "__lshift__.Scalar"},
             Exact, binary_primitive(ScalarOp::ShiftLeft));
  ops.binary({"bitwise_right_shift.Tensor", "bitwise_right_shift.Tensor_Scalar",
              "bitwise_right_shift.Scalar_Tensor", "__rshift__.Tensor", "__rshift__.Scalar"},
             Exact, binary_primitive(ScalarOp::ShiftRight));

  ops.define({"heaviside"}, heaviside);
  ops.binary({"fmin"}, Exact, ignoring_nan(ScalarOp::Minimum));
  ops.binary({"fmax"}, Exact, ignoring_nan(ScalarOp::Maximum));
  ops.binary({"minimum", "min.other"}, Exact, minimum);
  ops.binary({"maximum", "max.other"}, Exact, maximum);
  ops.define({"clamp", "clamp.Tensor", "clip", "clip.Tensor", "clamp_min", "clamp_min.Tensor", "clamp_max",
              "clamp_max.Tensor"},
             clamp_to_arguments);

  ops.define({"where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar"}, [](const Call& call) {
    const std::vector<Value> values = call.promote({"self", "other"}, Exact).values;
    return choose(call.value("condition"), values[0], values[1], call.sizes());
  });
  ops.define({"masked_fill.Scalar", "masked_fill.Tensor"}, [](const Call& call) {
    const Value x = call.value("self");
    return choose(call.value("mask"), call.scalar("value", x.dtype()), x, call.sizes());
  });
  ops.allow_any_dtype({"where.self", "masked_fill.Scalar", "masked_fill.Tensor"});
}

}  // namespace castiron::aten
