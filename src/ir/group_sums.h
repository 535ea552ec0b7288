// The sum of each group's rows, in a form whose first round a grouped matmul's epilogue can take.
//
// That round sums each *band* of 16 rows, counted from the group's start. The band of group g that starts at
// row r has slot g + r / 16, which no other has. The second round adds up each group's slots.
#pragma once

#include "ir/graph.h"

namespace castiron::ir {

/// x[rows, n] gives [groups, n]. `ends` is as GroupedMatmul wants it.
Value sum_groups_of_rows(const Value& x, const Value& ends);

/// Whether `node` is the first round: [slots, n] in the compute type, from the inputs "x" and "ends".
bool sums_bands(const Value& node);

}  // namespace castiron::ir
