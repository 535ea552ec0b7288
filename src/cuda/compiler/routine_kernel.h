// Kernels for routines: the portable source with a warp for each item, or a faster one where there is one.
#pragma once

#include <optional>

#include "codegen/routine_text.h"
#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

GeneratedStep generate_routine(const Group& group, const Schedule& schedule, bool tuned);

/// A faster kernel for a routine, or nothing if it does not serve these operands. Its statements can use
/// `call`, as the portable source does.
using RoutineKernel = std::optional<KernelFrame>(RoutineText& routine);

// For any GPU.
RoutineKernel compress_kernel;
RoutineKernel compress_backward_kernel;
RoutineKernel top_k_kernel;
RoutineKernel count_keys_kernel;

/// The kCapacity of top_k.cuh's Selector for a routine that has `indices`.
int selector_capacity(const RoutineText& routine, int most);

// For sm_90.
RoutineKernel indexer_scores_kernel;
RoutineKernel indexer_select_kernel;
RoutineKernel block_sparse_kernel;
RoutineKernel block_sparse_query_gradients_kernel;
RoutineKernel block_sparse_key_gradients_kernel;
RoutineKernel sparse_attention_kernel;
RoutineKernel slot_gradients_kernel;
RoutineKernel slot_terms_kernel;
RoutineKernel add_terms_kernel;

/// Gives the gradients of sparse attention from the last three of those. See Capabilities::recast_routine.
ir::Value recast_sparse_gradients(const ir::Value& result);

}  // namespace castiron::cuda
