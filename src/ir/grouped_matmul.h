// Makes GroupedMatmul nodes. `ends` is as that primitive wants it, and results have `dtype`: the operands',
// or float32.
#pragma once

#include "ir/graph.h"

namespace castiron::ir {

/// a[m, k] and b[groups, n, k] give [m, n].
Value matmul_by_row_groups(const Value& a, const Value& b, const Value& ends, DType dtype);

/// a[m, k] and b[n, k] give [groups, m, n].
Value matmul_by_depth_groups(const Value& a, const Value& b, const Value& ends, DType dtype);

/// The group of each position in [0, length). One after the last group gets the number of groups.
Value group_of_each(const Value& ends, const Expr& length);

}  // namespace castiron::ir
