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

DType result_type(ScalarOp op, DType operand) {
  if (op == ScalarOp::Complex) {
    CASTIRON_ASSERT(operand == DType::Float32 || operand == DType::Float64);
    return operand == DType::Float32 ? DType::Complex64 : DType::Complex128;
  }
  const bool takes_apart = op == ScalarOp::Real || op == ScalarOp::Imag;
  CASTIRON_ASSERT(op == ScalarOp::Where || takes_apart == is_complex(operand));
  if (takes_apart) {
    return real_type(operand);
  }
  return facts_of(op).gives_bool ? DType::Bool : operand;
}

Value cast_complex(const Value& x, DType dtype) {
  const Value real = is_complex(x.dtype()) ? elementwise(ScalarOp::Real, {x}) : x;
  const Value imaginary = is_complex(x.dtype()) ? elementwise(ScalarOp::Imag, {x}) : constant(0.0, x.dtype());
  if (is_complex(dtype)) {
    return elementwise(ScalarOp::Complex, {cast(real, real_type(dtype)), cast(imaginary, real_type(dtype))});
  }
  return dtype == DType::Bool ? elementwise(ScalarOp::Or, {cast(real, dtype), cast(imaginary, dtype)})
                              : cast(real, dtype);
}

}  // namespace

Value elementwise(ScalarOp op, std::vector<Value> operands) {
  CASTIRON_ASSERT(std::ssize(operands) == facts_of(op).arity && op > ScalarOp::Bitcast);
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
  return make_elementwise(op, std::move(operands), result_type(op, dtype));
}

Value cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) {
    return x;
  }
  if (is_complex(x.dtype()) || is_complex(dtype)) {
    return cast_complex(x, dtype);
  }
  if (compute_type(x.dtype()) == dtype) {
    return widen(x);
  }
  return make_elementwise(ScalarOp::Cast, {x}, dtype);
}

Value convert(const Value& x, DType dtype) {
  if (is_widening(x) && x.input(0).dtype() == dtype) {
    return x.input(0);
  }
  const bool widens = x.dtype() != dtype && compute_type(x.dtype()) == dtype;
  const bool narrows = x.dtype() == DType::Float32 && is_half(dtype);
  return widens || narrows ? make_elementwise(ScalarOp::Convert, {x}, dtype) : cast(x, dtype);
}

Value bitcast(const Value& x, DType dtype) {
  CASTIRON_ASSERT(size_of(x.dtype()) == size_of(dtype) && !is_complex(x.dtype()) && !is_complex(dtype));
  return x.dtype() == dtype ? x : make_elementwise(ScalarOp::Bitcast, {x}, dtype);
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
