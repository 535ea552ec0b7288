// The epilogue of a grouped matmul's kernel. Unlike a plain matmul's it may store several values, as training
// needs: an activation's input beside its output, or the gradients of a gate and its partner.
#pragma once

#include "plan/schedule.h"

namespace castiron {

/// An epilogue can also sum each run of so many columns.
constexpr int kSummedColumns = 32;

/// The column of a matmul that is part 0 or 1 of a pair, where the parts alternate in runs.
Expr column_of_pair(const Expr& pair, int part, int64_t run);

/// The axes of a member of such an epilogue: its value's, and the summed columns if it has any. Its
/// `anchor_position` is in these, and counts pairs if it has half as many elements as the matmul.
Shape domain_of(const Group& member);

/// Takes into each fused grouped matmul, as siblings, the later loops that need of its result only the
/// element, pair or run at their own place. What only they read is no longer stored.
void merge_grouped_epilogues(Schedule& schedule);

}  // namespace castiron
