// Instantiates src/cuda/kernels/compress.cuh, top_k.cuh and inverse_index.cuh, which need no tensor cores.
#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/routine_kernel.h"

namespace castiron::cuda {
namespace {

constexpr int kWarpSize = 32;

/// The rows are cut into parts. `parts_for` gets how many can be worked on at once.
std::optional<KernelFrame> compress_frame(RoutineText& routine, int threads_at_once,
                                          const std::function<Expr(int64_t)>& parts_for) {
  constexpr int64_t kTileWidth = 128;
  constexpr int64_t kSlicePlaces = 8;
  constexpr int64_t kMostSlices = 16;
  constexpr int kCrewsOfOneWarp = 4;
  constexpr int kBiasBytesOfThread = 128;

  const ir::Value& kv = routine.operand("kv");
  const int64_t overlap = routine.call().integer("kOverlap");
  const int64_t channels = kv.size(1).offset() / overlap;
  const int64_t slices = (routine.call().integer("kRatio") * overlap + kSlicePlaces - 1) / kSlicePlaces;
  if (!is_half(kv.dtype()) || channels % kTileWidth != 0 || slices > kMostSlices) {
    return std::nullopt;
  }
  const int crews = slices == 1 ? kCrewsOfOneWarp : 1;
  KernelFrame frame;
  frame.header = "compress.cuh";
  frame.threads = static_cast<int>(slices) * crews * kWarpSize;
  frame.blocks_at_once = threads_at_once / frame.threads;
  frame.shared_bytes = frame.threads * kBiasBytesOfThread;
  const int64_t tiles = channels / kTileWidth;
  const Expr parts = parts_for(std::max<int64_t>(kMultiprocessors * frame.blocks_at_once * crews / tiles, 1));
  frame.statements =
      fmt::format("{}_in_slices(call, {});\n", routine.call().name, routine.printer().index(parts));
  frame.blocks = ceil_div(parts * tiles, crews);
  return frame;
}

}  // namespace

std::optional<KernelFrame> compress_kernel(RoutineText& routine) {
  constexpr int kThreadsAtOnce = 512;
  const Expr rows = max(routine.operand("out").size(0), 1);
  return compress_frame(routine, kThreadsAtOnce, [&](int64_t at_once) { return min(rows, at_once); });
}

std::optional<KernelFrame> compress_backward_kernel(RoutineText& routine) {
  constexpr int kThreadsAtOnce = 512;
  return compress_frame(routine, kThreadsAtOnce,
                        [&](int64_t) { return routine.operand("grad_ape_parts").size(0); });
}

int selector_capacity(const RoutineText& routine, int most) {
  constexpr int64_t kSpare = 1024;
  constexpr int64_t kLeast = 4096;
  const int64_t k = evaluate(routine.operand("indices").size(1), routine.schedule().typical_sizes);
  return static_cast<int>(std::clamp<int64_t>(2 * k + kSpare, kLeast, most));
}

std::optional<KernelFrame> top_k_kernel(RoutineText& routine) {
  constexpr int kMostCapacity = 11264;  // Within the shared memory of every GPU.
  constexpr int kOtherBytes = 4608;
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
  frame.shared_bytes = capacity * (size_of(DType::Int32) + size_of(candidates.dtype())) + kOtherBytes;
  return frame;
}

std::optional<KernelFrame> count_keys_kernel(RoutineText& routine) {
  constexpr int kSharedBytes = 56 * 1024;  // Four blocks to an H100's multiprocessor.
  KernelFrame frame;
  frame.header = "inverse_index.cuh";
  frame.statements = fmt::format("count_keys_in_windows<{}>(call);\n",
                                 kSharedBytes / size_of(routine.operand("counts").dtype()));
  frame.blocks = routine.call().items;
  frame.threads = kWarpSize;
  frame.shared_bytes = kSharedBytes;
  return frame;
}

}  // namespace castiron::cuda
