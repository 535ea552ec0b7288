// The views that other families of ops build on.
#pragma once

#include "import/call.h"

namespace castiron::aten {

/// `shape` has as many elements as `x`.
View reshaping(const Tensor& x, const Shape& shape);

Tensor reshaped_view(const Tensor& x, const Shape& shape);
/// Axis `i` of the result is axis `order[i]` of `x`.
Tensor permuted(const Tensor& x, const std::vector<int>& order);
Tensor transposed(const Tensor& x, int first, int second);
/// Swaps the last two axes, if there are two.
Tensor matrix_transposed(const Tensor& x);
Tensor sliced(const Tensor& x, int axis, const Expr& start, const Expr& length, const Expr& step = 1);
/// A size of -1 keeps that of `x`.
Tensor expanded(const Tensor& x, Shape shape, Sizes& sizes);
/// Each vector along an axis of its own, and expanded along the others'.
std::vector<Tensor> meshgrid(std::vector<Tensor> vectors, Sizes& sizes);

/// The shape that torch.atleast_1d, atleast_2d or atleast_3d gives.
Shape shape_of_rank(Shape shape, int rank);

/// For an op on `self` that aliases or copies as strides decide; `aliases` says which it did in the export.
Tensor view_or_copy(const Call& call, View view, bool aliases);

}  // namespace castiron::aten
