// Which views a kernel can read in place.
#pragma once

#include "ir/graph.h"

namespace castiron {

/// Whether every row along the last axis is contiguous and starts where a 16-byte load can.
bool has_aligned_rows(const ir::Value& operand);

/// What `size` lacks of the next multiple.
Expr padding_to(const Expr& size, int64_t multiple);

}  // namespace castiron
