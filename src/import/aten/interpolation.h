// Weighted sums of neighbouring pixels, for resizing and grid sampling.
#pragma once

#include <vector>

#include "import/call.h"

namespace castiron::aten {

/// One neighbour along one axis. Its tensors broadcast to the result.
struct Neighbour {
  Value position;     ///< Whole numbers within the axis.
  Value weight = {};  ///< In the compute type. A lone neighbour needs none.
  Value exists = {};  ///< If given, the neighbour counts as zero where this is false.
};

using Neighbours = std::vector<Neighbour>;

/// Blends x[batch, channels, positions...] into `shape`, given the neighbours along each of its spatial axes.
Value blend(const Value& x, const Shape& shape, const std::vector<Neighbours>& neighbours);

/// The two and the four neighbours of a real position. They may lie outside the axis.
Neighbours linear_neighbours(const Value& position);
Neighbours cubic_neighbours(const Value& position);

/// Keys' cubic kernel with the parameter `a`, for distances up to 1 and from 1 to 2.
Value near_cubic(const Value& distance, double a);
Value far_cubic(const Value& distance, double a);

/// `position`, limited to an axis of `size`. NaN gives 0.
Value clamp_to_axis(const Value& position, const Expr& size);

}  // namespace castiron::aten
