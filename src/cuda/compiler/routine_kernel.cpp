#include "cuda/compiler/routine_kernel.h"

#include "base/error.h"
#include "base/switches.h"

namespace castiron::cuda {
namespace {

struct FasterKernel {
  std::string_view routine;
  RoutineKernel* frame;
  bool needs_sm90;
};

// The first that serves the operands is taken.
const std::vector<FasterKernel> kFasterKernels{
    {"compress", compress_kernel, false},
    {"compress_backward", compress_backward_kernel, false},
    {"count_keys", count_keys_kernel, false},
    {"top_k", top_k_kernel, false},
    {"indexer_scores", indexer_scores_on_warpgroups, true},
    {"indexer_scores", head_sums_on_warps, false},
    {"indexer_select", indexer_select_on_warpgroups, true},
    {"indexer_select", indexer_select_on_warps, false},
    {"indexer_slot_scores", head_sums_on_warps, false},
    {"indexer_slot_gradients", indexer_slot_gradients_on_warps, false},
    {"sparse_attention", sparse_attention_on_warpgroups, true},
    {"sparse_attention", sparse_attention_on_warps, false},
    {"sparse_attention_weights", head_sums_on_warps, false},
    {"slot_gradients_on_warpgroups", slot_gradients_on_warpgroups, true},
    {"slot_gradients_on_warps", slot_gradients_on_warps, false},
    {"add_terms", add_terms_kernel, false},
    {"block_sparse_attention", block_sparse_on_warpgroups, true},
    {"block_sparse_attention", block_sparse_on_warps, false},
    {"block_sparse_query_gradients", block_sparse_gradients_on_warpgroups, true},
    {"block_sparse_query_gradients", block_sparse_gradients_on_warps, false},
    {"block_sparse_key_gradients", block_sparse_gradients_on_warpgroups, true},
    {"block_sparse_key_gradients", block_sparse_gradients_on_warps, false},
};

KernelFrame choose_frame(RoutineText& routine, bool tuned) {
  const bool may_choose = enabled("tuned-routines");
  for (const FasterKernel& kernel : kFasterKernels) {
    if (may_choose && kernel.routine == routine.call().name && (tuned || !kernel.needs_sm90)) {
      if (std::optional<KernelFrame> frame = kernel.frame(routine)) {
        return *frame;
      }
    }
  }
  CASTIRON_ASSERT(!routine.call().header.empty());
  return frame_of_items(routine, "team.cuh", routine.call().name);
}

}  // namespace

ir::Value recast_routine(const ir::Value& result, bool tuned) {
  const std::string& name = ir::call_of(result).name;
  if (name == "compress" || name == "compress_backward") {
    return recast_compressor(result);
  }
  if (name == "indexer_query_gradients" || name == "indexer_key_gradients") {
    return recast_indexer_gradients(result);
  }
  if (name == "sparse_attention_query_gradients" || name == "sparse_attention_key_gradients") {
    return recast_sparse_gradients(result, tuned);
  }
  return result;
}

GeneratedStep generate_routine(const Group& group, const Schedule& schedule, bool tuned) {
  RoutineText routine(group, schedule);
  KernelFrame frame = choose_frame(routine, tuned);
  frame.kind = routine.call().name;
  frame.definitions = routine.definitions() + frame.definitions;
  frame.statements = routine.declaration() + frame.statements;
  return assemble(frame, routine.printer());
}

}  // namespace castiron::cuda
