// Reads at positions that a tensor holds, for the other families to build on.
#pragma once

#include <vector>

#include "import/call.h"

namespace castiron::aten {

/// Replaces the axes of `x` from `first` on, one for each of `indices`, by the axes that those broadcast to.
Value take(const Value& x, int first, const std::vector<Value>& indices, Sizes& sizes);
/// torch.gather. Along the other axes, `positions` is no larger than `x`.
Value gather_along(const Value& x, int axis, const Value& positions);
/// As int64, with the negative ones counted from the end of an axis of `size`.
Value wrap_negative(const Value& positions, const Expr& size);

bool is_mask(const Value& subscript);

/// The tensors in a subscript such as `x[:, i, j]`.
struct Subscripts {
  std::vector<int> axes;         ///< Ascending.
  std::vector<Value> positions;  ///< For each of `axes`. They can be broadcast to `shape`.
  Shape shape;

  /// If so, `shape` stands where `axes` were in the selection. Otherwise it comes first.
  bool are_adjacent() const { return axes.back() - axes.front() + 1 == std::ssize(axes); }
};

/// `given` has a null Value for each axis that is taken whole.
Subscripts subscripts_of(const Call& call, const Value& x, const std::vector<Value>& given);

}  // namespace castiron::aten
