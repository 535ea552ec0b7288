// Kernels for routines: the portable source with a warp for each item, or a faster one where there is one.
#pragma once

#include <optional>

#include "codegen/routine_text.h"
#include "cuda/compiler/routine_frames.h"

namespace castiron::cuda {

GeneratedStep generate_routine(const Group& group, const Schedule& schedule, bool tuned);

/// See Capabilities::recast_routine.
ir::Value recast_routine(const ir::Value& result, bool tuned);

// Each of these takes the results of its own routines.
ir::Value recast_compressor(const ir::Value& result);
ir::Value recast_indexer_gradients(const ir::Value& result);
ir::Value recast_sparse_gradients(const ir::Value& result, bool tuned);

/// A faster kernel for a routine, or nothing if it does not serve these operands. Its statements can use
/// `call`, as the portable source does.
using RoutineKernel = std::optional<KernelFrame>(RoutineText& routine);

// For any GPU.
RoutineKernel compress_kernel;
RoutineKernel compress_backward_kernel;
RoutineKernel top_k_kernel;
RoutineKernel count_keys_kernel;
RoutineKernel add_terms_kernel;
RoutineKernel head_sums_on_warps;
RoutineKernel indexer_select_on_warps;
RoutineKernel indexer_slot_gradients_on_warps;
RoutineKernel sparse_attention_on_warps;
RoutineKernel slot_gradients_on_warps;
RoutineKernel block_sparse_on_warps;
RoutineKernel block_sparse_gradients_on_warps;

// For sm_90.
RoutineKernel indexer_scores_on_warpgroups;
RoutineKernel indexer_select_on_warpgroups;
RoutineKernel sparse_attention_on_warpgroups;
RoutineKernel slot_gradients_on_warpgroups;
RoutineKernel block_sparse_on_warpgroups;
RoutineKernel block_sparse_gradients_on_warpgroups;

// For top_k.cuh's Selector, in a routine that has `indices`.
int selector_capacity(const RoutineText& routine, int most);
int selector_bytes(int capacity, DType dtype);

}  // namespace castiron::cuda
