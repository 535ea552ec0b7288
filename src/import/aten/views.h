// The views that other families of ops build on.
#pragma once

#include "import/call.h"

namespace castiron::aten {

/// `shape` has as many elements as `x`.
View reshaping(const Tensor& x, const Shape& shape);

/// For an op on `self` that aliases or copies as strides decide; `aliases` says which it did in the export.
Tensor view_or_copy(const Call& call, View view, bool aliases);

}  // namespace castiron::aten
