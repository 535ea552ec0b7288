// Constant folding, for scalars and sizes only. Work on weights runs on the target, in the prepare plan.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace castiron::ir {

/// A simpler value equal to `op` on `operands`, which share a shape; or an empty one.
Value fold(ScalarOp op, const std::vector<Value>& operands, DType result);

}  // namespace castiron::ir
