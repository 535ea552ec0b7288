#include "import/aten/formulas.h"

#include "base/error.h"

namespace castiron::aten {

Value constant_like(const Value& x, double number) {
  return ir::constant(number, x.dtype());
}

Value size_like(const Value& x, const Expr& size) {
  return ir::cast(ir::iota(size), x.dtype());
}

std::function<Value(const Value&)> unary_primitive(ScalarOp op) {
  return [op](const Value& x) { return ir::elementwise(op, {x}); };
}

std::function<Value(const Value&, const Value&)> binary_primitive(ScalarOp op) {
  return [op](const Value& a, const Value& b) { return ir::elementwise(op, {a, b}); };
}

Value operator+(const Value& a, double b) {
  return a + constant_like(a, b);
}

Value operator+(double a, const Value& b) {
  return constant_like(b, a) + b;
}

Value operator-(const Value& a, double b) {
  return a - constant_like(a, b);
}

Value operator-(double a, const Value& b) {
  return constant_like(b, a) - b;
}

Value operator*(const Value& a, double b) {
  return a * constant_like(a, b);
}

Value operator*(double a, const Value& b) {
  return constant_like(b, a) * b;
}

Value operator/(const Value& a, double b) {
  return a / constant_like(a, b);
}

Value operator/(double a, const Value& b) {
  return constant_like(b, a) / b;
}

Value operator&(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::And, {a, b});
}

Value operator|(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::Or, {a, b});
}

Value operator^(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::Xor, {a, b});
}

Value operator~(const Value& x) {
  return ir::elementwise(ScalarOp::Not, {x});
}

Value equal(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::Equal, {a, b});
}

Value not_equal(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::NotEqual, {a, b});
}

Value less(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::Less, {a, b});
}

Value less_equal(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::LessEqual, {a, b});
}

Value is_negative(const Value& x) {
  return less(x, constant_like(x, 0));
}

Value is_positive(const Value& x) {
  return less(constant_like(x, 0), x);
}

Value is_zero(const Value& x) {
  return equal(x, constant_like(x, 0));
}

Value is_nan(const Value& x) {
  return not_equal(x, x);
}

Value truth(const Value& x) {
  return x.dtype() == DType::Bool ? x : not_equal(x, constant_like(x, 0));
}

Value abs(const Value& x) {
  return ir::elementwise(ScalarOp::Abs, {x});
}

Value exp(const Value& x) {
  return ir::elementwise(ScalarOp::Exp, {x});
}

Value expm1(const Value& x) {
  return ir::elementwise(ScalarOp::Expm1, {x});
}

Value log(const Value& x) {
  return ir::elementwise(ScalarOp::Log, {x});
}

Value log1p(const Value& x) {
  return ir::elementwise(ScalarOp::Log1p, {x});
}

Value sqrt(const Value& x) {
  return ir::elementwise(ScalarOp::Sqrt, {x});
}

Value rsqrt(const Value& x) {
  return ir::elementwise(ScalarOp::Rsqrt, {x});
}

Value tanh(const Value& x) {
  return ir::elementwise(ScalarOp::Tanh, {x});
}

Value sin(const Value& x) {
  return ir::elementwise(ScalarOp::Sin, {x});
}

Value cos(const Value& x) {
  return ir::elementwise(ScalarOp::Cos, {x});
}

Value floor(const Value& x) {
  return ir::elementwise(ScalarOp::Floor, {x});
}

Value sigmoid(const Value& x) {
  return 1 / (1 + exp(-x));
}

Value minimum(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::Minimum, {a, b});
}

Value maximum(const Value& a, const Value& b) {
  return ir::elementwise(ScalarOp::Maximum, {a, b});
}

Value clamp(const Value& x, double low, double high) {
  return minimum(maximum(x, constant_like(x, low)), constant_like(x, high));
}

Value power(const Value& x, double exponent) {
  if (exponent == 1) {
    return x;
  }
  if (exponent == 2) {
    return x * x;
  }
  if (exponent == 3) {
    return x * x * x;
  }
  if (exponent == 0.5) {
    return sqrt(x);
  }
  if (exponent == -0.5) {
    return rsqrt(x);
  }
  if (exponent == -1 || exponent == -2) {
    return 1 / power(x, -exponent);
  }
  return ir::elementwise(ScalarOp::Pow, {x, constant_like(x, exponent)});
}

Value scaled(const Call& call, std::string_view factor, const Value& x) {
  const bool is_one = !call.has(factor) || (call.is_constant(factor) && call.real(factor) == 1);
  return is_one ? x : call.scalar(factor, x.dtype()) * x;
}

Value sum(const Value& x, const std::vector<int>& axes) {
  return ir::reduce(ReduceOp::Sum, x, axes);
}

Value mean(const Value& x, const std::vector<int>& axes) {
  return sum(x, axes) / size_like(x, reduced_count(x, axes));
}

Expr reduced_count(const Value& x, const std::vector<int>& axes) {
  Expr count = 1;
  for (const int axis : axes) {
    count = count * x.size(axis);
  }
  return count;
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes;
  for (int axis = first; axis < end; ++axis) {
    axes.push_back(axis);
  }
  return axes;
}

Shape splice(Shape shape, int axis, int count, const Shape& sizes) {
  CASTIRON_ASSERT(axis >= 0 && count >= 0 && axis + count <= std::ssize(shape));
  const auto position = shape.erase(shape.begin() + axis, shape.begin() + axis + count);
  shape.insert(position, sizes.begin(), sizes.end());
  return shape;
}

Value at_least_1d(const Value& x) {
  return x.rank() == 0 ? ir::reshape(x, {1}) : x;
}

Value flattened(const Value& x) {
  return ir::reshape(x, {element_count(x.shape())});
}

Value positions_along(const Shape& shape, int axis) {
  return ir::iota(coordinates_of(shape).at(axis), shape);
}

DType integer_of_size(int bytes) {
  switch (bytes) {
    case 1: return DType::UInt8;
    case 2: return DType::Int16;
    case 4: return DType::Int32;
    default: return DType::Int64;
  }
}

void require_rank(std::string_view name, int rank, int needed) {
  if (rank < needed) {
    fail("'{}' must have at least {} axes, but has {}", name, needed, rank);
  }
}

}  // namespace castiron::aten
