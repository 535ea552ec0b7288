// The vocabulary that lets a lowering read like its definition. Operands share a dtype, and a C++ number
// takes the dtype of the value beside it.
#pragma once

#include <limits>
#include <vector>

#include "import/operators.h"
#include "ir/builder.h"

namespace castiron::aten {

using ir::ReduceOp;
using ir::ScalarOp;
using ir::where;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value constant_like(const Value& x, double number);
/// A size as a 0-d value of `x`'s dtype.
Value size_like(const Value& x, const Expr& size);

/// The formula that is one primitive, for table rows.
std::function<Value(const Value&)> unary_primitive(ScalarOp op);
std::function<Value(const Value&, const Value&)> binary_primitive(ScalarOp op);

Value operator+(const Value& a, double b);
Value operator+(double a, const Value& b);
Value operator-(const Value& a, double b);
Value operator-(double a, const Value& b);
Value operator*(const Value& a, double b);
Value operator*(double a, const Value& b);
Value operator/(const Value& a, double b);
Value operator/(double a, const Value& b);

// Logical on bools, bitwise on integers.
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator~(const Value& x);

// These have names because `==` and `<` on Values compare handles.
Value equal(const Value& a, const Value& b);
Value not_equal(const Value& a, const Value& b);
Value less(const Value& a, const Value& b);
Value less_equal(const Value& a, const Value& b);
Value is_negative(const Value& x);
Value is_positive(const Value& x);
Value is_zero(const Value& x);
Value is_nan(const Value& x);
/// `x != 0`, as a bool.
Value truth(const Value& x);

Value abs(const Value& x);
Value exp(const Value& x);
Value expm1(const Value& x);
Value log(const Value& x);
Value log1p(const Value& x);
Value sqrt(const Value& x);
Value rsqrt(const Value& x);
Value tanh(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);
Value floor(const Value& x);
Value sigmoid(const Value& x);
Value minimum(const Value& a, const Value& b);
Value maximum(const Value& a, const Value& b);
Value clamp(const Value& x, double low, double high);
/// Python's `//`.
Value floor_divide(const Value& a, const Value& b);
/// Measures from the nearer end, so that the weights 0 and 1 give the ends exactly.
Value lerp(const Value& start, const Value& end, const Value& weight);
/// With PyTorch's special cases, which are faster than Pow, and differ from it at -inf.
Value power(const Value& x, double exponent);

/// `x` times the argument `factor`, whose default is 1.
Value scaled(const Call& call, std::string_view factor, const Value& x);

// Reductions keep their axes, with size 1.
Value sum(const Value& x, const std::vector<int>& axes);
Value mean(const Value& x, const std::vector<int>& axes);
/// The number of elements that a reduction over `axes` combines.
Expr reduced_count(const Value& x, const std::vector<int>& axes);

/// `first`, `first + 1`, ... up to but not including `end`.
std::vector<int> axis_range(int first, int end);
/// `shape` with `count` sizes from `axis` on replaced by `sizes`.
Shape splice(Shape shape, int axis, int count, const Shape& sizes);
/// `x`, as 1-d if it is 0-d, for the ops that let a 0-d tensor have an axis.
Value at_least_1d(const Value& x);
/// `x` as 1-d.
Value flattened(const Value& x);
/// Each element's coordinate along `axis`, as int64.
Value positions_along(const Shape& shape, int axis);
/// The integer dtype that can hold the bits of another.
DType integer_of_size(int bytes);
/// Fails unless the tensor argument `name`, which has `rank` axes, has at least `needed`.
void require_rank(std::string_view name, int rank, int needed);

}  // namespace castiron::aten
