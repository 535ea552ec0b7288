// The epilogue of a grouped matmul's kernel. Unlike a plain matmul's it may store several values, as training
// needs: an activation's input beside its output, or the gradients of a gate and its partner.
#pragma once

#include "plan/schedule.h"

namespace castiron {

/// A thread of an epilogue has so many neighbouring columns, if they divide the matmul's.
constexpr int kChunkColumns = 8;

/// An epilogue can also sum each run of so many columns.
constexpr int kSummedColumns = 32;

/// The column of a matmul that is part 0 or 1 of a pair, where the parts alternate in runs.
Expr column_of_pair(const Expr& pair, int part, int64_t run);

/// Whether a member is the first round of ir/group_sums.h, on what others store. It is not a loop.
bool sums_bands(const Group& member);

/// The axes of any other member of such an epilogue: its value's, and the summed columns if it has any. Its
/// `anchor_position` is in these, and counts pairs if it has half as many elements as the matmul.
Shape domain_of(const Group& member);

/// Takes into each fused grouped matmul, as siblings, the later loops that need of its result only the
/// element, pair or run at their own place, and the sums of bands. What only they read is no longer stored.
void merge_grouped_epilogues(Schedule& schedule);

}  // namespace castiron
