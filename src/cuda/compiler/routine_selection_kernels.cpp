// Instantiates src/cuda/kernels/top_k.cuh and inverse_index.cuh, which need no tensor cores.
#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/routine_kernel.h"

namespace castiron::cuda {

int selector_capacity(const RoutineText& routine, int most) {
  constexpr int64_t kSpare = 1024;
  constexpr int64_t kLeast = 4096;
  const int64_t k = evaluate(routine.operand("indices").size(1), routine.schedule().typical_sizes);
  return static_cast<int>(std::clamp<int64_t>(2 * k + kSpare, kLeast, most));
}

int selector_bytes(int capacity, DType dtype) {
  constexpr int kOtherBytes = 4608;
  return capacity * (size_of(DType::Int32) + size_of(dtype)) + kOtherBytes;
}

std::optional<KernelFrame> top_k_kernel(RoutineText& routine) {
  constexpr int kMostCapacity = 11264;  // Within the shared memory of every GPU.
  constexpr int kThreadsAtOnce = 1024;
  constexpr int kThreadsForManyRows = 256;

  const ir::Value& candidates = routine.operand("candidates");
  if (compute_type(candidates.dtype()) != DType::Float32) {
    return std::nullopt;
  }
  const bool has_few_rows = provably_less_equal(candidates.size(0), kMultiprocessors);
  const int capacity = has_few_rows ? kMostCapacity : selector_capacity(routine, kMostCapacity);
  KernelFrame frame;
  frame.header = "top_k.cuh";
  frame.threads = has_few_rows ? kThreadsAtOnce : kThreadsForManyRows;
  frame.statements = fmt::format("top_k_by_block<{}, {}>(call);\n", frame.threads, capacity);
  frame.blocks = candidates.size(0);
  frame.blocks_at_once = kThreadsAtOnce / frame.threads;
  frame.shared_bytes = selector_bytes(capacity, candidates.dtype());
  return frame;
}

std::optional<KernelFrame> count_keys_kernel(RoutineText& routine) {
  constexpr int kSharedBytes = 56 * 1024;  // Four blocks to an H100's multiprocessor.
  KernelFrame frame;
  frame.header = "inverse_index.cuh";
  frame.statements = fmt::format("count_keys_in_windows<{}>(call);\n",
                                 kSharedBytes / size_of(routine.operand("counts").dtype()));
  frame.blocks = routine.call().items;
  frame.threads = kWarpThreads;
  frame.shared_bytes = kSharedBytes;
  return frame;
}

}  // namespace castiron::cuda
