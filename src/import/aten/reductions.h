// What the families that reduce axes share.
#pragma once

#include <vector>

#include "import/call.h"

namespace castiron::aten {

/// The arguments "self", "dim", "keepdim" and "dtype".
struct Reduction {
  Value x;                ///< `self`, at least 1-d, and cast to "dtype" if there is one.
  std::vector<int> axes;  ///< Ascending.
  Shape result_shape;

  /// `reduced` still has its axes.
  Value result(const Value& reduced, DType dtype) const;
  Value result(const Value& reduced) const { return result(reduced, x.dtype()); }
};

/// An absent or empty "dim" means all axes.
Reduction reduction_of(const Call& call);
Reduction reduction_over(const Call& call, std::vector<int> axes);

/// The shape that reducing `axes` leaves.
Shape shape_without(const Shape& shape, const std::vector<int>& axes, bool leaves_ones = false);

/// Divides by the count less `correction`, and keeps `axes`.
Value variance(const Value& x, const std::vector<int>& axes, const Value& correction);
/// `x` in the type that its sums and products are computed in.
Value summable(const Value& x);
/// Unlike a sum, an extreme of no elements does not exist.
Value extreme_of(const Value& x, ir::ReduceOp op, const std::vector<int>& axes, Sizes& sizes);
/// The first position in `axes`, taken as one, at which the extreme `best`, or a NaN, occurs in `x`.
Value first_position_of(const Value& best, const Value& x, const std::vector<int>& axes);
/// Of any order. `x` has a compute type, and the result keeps `axes`.
Value vector_norm(const Value& x, double order, const std::vector<int>& axes);

}  // namespace castiron::aten
