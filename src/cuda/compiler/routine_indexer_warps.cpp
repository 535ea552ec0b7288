// Instantiates the indexer's kernels on `mma.sync`, which serve any GPU.
#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/routine_slot_rounds.h"

namespace castiron::cuda {
namespace {

constexpr int kTileHeads = 64;

/// The Summer of src/cuda/kernels/head_sums_warps.cuh, if it takes these operands.
std::optional<std::string> summer_for(const RoutineText& routine) {
  constexpr int kWidest = 576;
  constexpr int kElementsInRegisters = 8192;
  const ir::Value& q = routine.operand("q");
  if (!is_half(q.dtype()) || !has_width(q, 32, kWidest)) {
    return std::nullopt;
  }
  const int64_t fitting =
      std::clamp(kElementsInRegisters / width_of(q), kRowsOfWarp, kTileHeads) / kRowsOfWarp;
  const int64_t groups = std::min(range_of(ceil_div(q.size(1), kRowsOfWarp)).upper, fitting);
  return fmt::format("OnTensorCores<{}>", groups * kRowsOfWarp);
}

}  // namespace

ir::Value recast_indexer_gradients(const ir::Value& result) {
  constexpr int kWidest = 128;
  constexpr int kProducts = 3;
  const ir::Value& k = ir::input_named(result, "k");
  const bool fits = is_half(k.dtype()) && has_width(k, 64, kWidest) &&
                    element_count(ir::input_named(result, "keys").shape()) != 0 &&
                    element_count(ir::input_named(result, "q").shape()) != 0;
  return fits ? in_slot_rounds(result, {"indexer_slot_gradients", "k", "grad_w", kTileHeads, kProducts})
              : result;
}

std::optional<KernelFrame> head_sums_on_warps(RoutineText& routine) {
  const std::optional<std::string> summer = summer_for(routine);
  if (!summer) {
    return std::nullopt;
  }
  return frame_of_items(routine, "head_sums_warps.cuh", fmt::format("{}<{}>", routine.call().name, *summer));
}

std::optional<KernelFrame> indexer_select_on_warps(RoutineText& routine) {
  constexpr int kWarps = 8;
  constexpr int kMostCapacity = 8192;
  const std::optional<std::string> summer = summer_for(routine);
  if (!summer) {
    return std::nullopt;
  }
  const int capacity = selector_capacity(routine, kMostCapacity);
  const int bytes = selector_bytes(capacity, DType::Float32);
  KernelFrame frame =
      frame_on_warps("indexer_warps.cuh",
                     fmt::format("indexer_select_on_warps<{}, {}, {}, {}>", bytes, kWarps, capacity, *summer),
                     ceil_div(routine.call().items, kWarps), bytes);
  frame.threads = kWarps * kWarpThreads;
  return frame;
}

std::optional<KernelFrame> indexer_slot_gradients_on_warps(RoutineText& routine) {
  constexpr int kEmptyMemberBytes = 16;
  const int bytes =
      shared_rows_bytes(routine.operand("q"), kTileHeads + kRowsOfWarp) + kTradedBytes + kEmptyMemberBytes;
  KernelFrame frame = frame_on_warps("slot_gradients_warps.cuh",
                                     fmt::format("slot_gradients_on_warps<{}, IndexerPairs>", bytes),
                                     head_tiles_of_round(routine), bytes);
  frame.blocks_at_once = 3;
  return frame;
}

}  // namespace castiron::cuda
