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

const std::vector<FasterKernel> kFasterKernels{
    {"compress", compress_kernel, false},
    {"compress_backward", compress_backward_kernel, false},
    {"count_keys", count_keys_kernel, false},
    {"top_k", top_k_kernel, false},
    {"indexer_scores", indexer_scores_kernel, true},
    {"indexer_select", indexer_select_kernel, true},
    {"block_sparse_attention", block_sparse_kernel, true},
    {"block_sparse_query_gradients", block_sparse_query_gradients_kernel, true},
    {"block_sparse_key_gradients", block_sparse_key_gradients_kernel, true},
    {"sparse_attention", sparse_attention_kernel, true},
    {"slot_gradients", slot_gradients_kernel, true},
    {"slot_terms", slot_terms_kernel, true},
    {"add_terms", add_terms_kernel, true},
};

KernelFrame portable_frame(RoutineText& routine) {
  constexpr int kWarps = 4;
  constexpr int kWarpSize = 32;
  const ir::RoutineCall& call = routine.call();
  CASTIRON_ASSERT(!call.header.empty());

  KernelFrame frame;
  frame.header = "team.cuh";
  frame.statements = fmt::format(
      "const Int64 item = Int64{{blockIdx.x}} * {} + threadIdx.x / kWarpSize;\n"
      "wait_for_previous_kernel();\nif (item < {}) {{\n{}(call, item);\n}}\n",
      kWarps, routine.printer().index(call.items), call.name);
  frame.blocks = ceil_div(call.items, kWarps);
  frame.threads = kWarps * kWarpSize;
  return frame;
}

KernelFrame choose_frame(RoutineText& routine, bool tuned) {
  const bool may_choose = enabled("tuned-routines") || routine.call().header.empty();
  for (const FasterKernel& kernel : kFasterKernels) {
    if (may_choose && kernel.routine == routine.call().name && (tuned || !kernel.needs_sm90)) {
      if (std::optional<KernelFrame> frame = kernel.frame(routine)) {
        return *frame;
      }
    }
  }
  return portable_frame(routine);
}

}  // namespace

GeneratedStep generate_routine(const Group& group, const Schedule& schedule, bool tuned) {
  RoutineText routine(group, schedule);
  KernelFrame frame = choose_frame(routine, tuned);
  frame.kind = routine.call().name;
  frame.definitions = routine.definitions() + frame.definitions;
  frame.statements = routine.declaration() + frame.statements;
  return assemble(frame, routine.printer());
}

}  // namespace castiron::cuda
