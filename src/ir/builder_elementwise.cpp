// Elementwise ops and casts.
#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/fold.h"
#include "ir/index_analysis.h"

namespace castiron::ir {
namespace {

// `operands` share a shape.
Value make_elementwise(ScalarOp op, std::vector<Value> operands, DType dtype) {
  const Shape shape = operands[0].shape();
  if (element_count(shape) == 0) {
    return constant(0.0, dtype, shape);
  }
  if (Value folded = fold(op, operands, dtype)) {
    return folded;
  }

  // Along an axis that every operand is broadcast over, compute once and broadcast the result.
  Shape distinct = shape;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::ranges::none_of(operands, [&](const Value& x) { return varies_along(x, axis); })) {
      distinct[axis] = 1;
    }
  }
  if (distinct != shape) {
    for (Value& operand : operands) {
      operand = reindex(operand, distinct, coordinates_of(distinct));
    }
  }
  return broadcast({Elementwise{op}, dtype, distinct, std::move(operands)}, shape);
}

}  // namespace

Value elementwise(ScalarOp op, std::vector<Value> operands) {
  const ScalarOpFacts facts = facts_of(op);
  CASTIRON_ASSERT(std::ssize(operands) == facts.arity && op != ScalarOp::Cast && op != ScalarOp::Convert);
  const DType dtype = operands.back().dtype();
  Shape shape;
  for (size_t position = 0; position < operands.size(); ++position) {
    const bool is_condition = op == ScalarOp::Where && position == 0;
    CASTIRON_ASSERT(operands[position].dtype() == (is_condition ? DType::Bool : dtype));
    shape = broadcast_shapes(shape, operands[position].shape());
  }
  for (Value& operand : operands) {
    operand = broadcast(operand, shape);
  }
  return make_elementwise(op, std::move(operands), facts.gives_bool ? DType::Bool : dtype);
}

Value cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) {
    return x;
  }
  if (is_half(x.dtype()) && dtype == DType::Float32) {
    return widen(x);
  }
  return make_elementwise(ScalarOp::Cast, {x}, dtype);
}

Value convert(const Value& x, DType dtype) {
  if (x.dtype() == dtype || compute_type(x.dtype()) != compute_type(dtype) ||
      (is_half(x.dtype()) && is_half(dtype))) {
    return cast(x, dtype);
  }
  if (is_widening(x) && x.input(0).dtype() == dtype) {
    return x.input(0);
  }
  return make_elementwise(ScalarOp::Convert, {x}, dtype);
}

Value widen(const Value& x) {
  return convert(x, compute_type(x.dtype()));
}

Value operator-(const Value& x) {
  return elementwise(ScalarOp::Neg, {x});
}

Value operator+(const Value& a, const Value& b) {
  return elementwise(ScalarOp::Add, {a, b});
}

Value operator-(const Value& a, const Value& b) {
  return elementwise(ScalarOp::Sub, {a, b});
}

Value operator*(const Value& a, const Value& b) {
  return elementwise(ScalarOp::Mul, {a, b});
}

Value operator/(const Value& a, const Value& b) {
  return elementwise(ScalarOp::Div, {a, b});
}

Value where(const Value& condition, const Value& if_true, const Value& if_false) {
  return elementwise(ScalarOp::Where, {condition, if_true, if_false});
}

}  // namespace castiron::ir
