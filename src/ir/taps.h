// Sums and extremes over a few neighbouring elements, as pooling and depthwise convolution take them.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace castiron::ir {

/// `holds`, a condition on `coordinates_of(shape)` and the sizes, as a bool tensor.
Value mask(const Expr& holds, const Shape& shape);

/// Like `reindex`, but gives `fill`, a 0-d value, where `index` leaves `x` or `wanted` does not hold.
/// Unlike padding and then reindexing, this never makes a padded copy.
Value reindex_or(const Value& x, const Shape& shape, const Shape& index, const Value& fill,
                 const Expr& wanted = 1);

/// One tap's contribution, as a tensor of shape `domain`. That begins with the result's axes, and `tap` has
/// an expression of `coordinates_of(domain)` for each axis of the taps.
using TapTerm = std::function<Value(const Shape& domain, const Shape& tap)>;

/// Combines `term` over all of `taps`, giving `shape`. A small static window is written out tap by tap, so
/// that it fuses like any elementwise op, and `keep_channels_last` can move through it; any other is a
/// reduction.
Value reduce_taps(ReduceOp op, const Shape& shape, const Shape& taps, const TapTerm& term);

/// The reverse of `unfold_windows`, which adds up what overlaps: the axes from `first_axis` on become
/// `image`, and those of the taps go. Each pixel looks for the windows that cover it.
Value fold_windows(const Value& x, int first_axis, const std::vector<Window>& windows, const Shape& image);

}  // namespace castiron::ir
