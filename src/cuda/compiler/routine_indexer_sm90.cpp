// Instantiates src/cuda/kernels/indexer_sm90.cuh.
#include <bit>

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/routine_sm90.h"

namespace castiron::cuda {
namespace {

constexpr int kProductColumns = 256;

bool fits(const RoutineText& routine) {
  constexpr int kWidest = 128;
  const ir::Value& q = routine.operand("q");
  const ir::Value& w = routine.operand("w");
  return is_half(q.dtype()) && has_width(q, 16, kWidest) && has_width(routine.operand("k"), 16, kWidest) &&
         has_width(w, 16, kProductColumns / 2) && std::has_single_bit(static_cast<unsigned>(width_of(w)));
}

Expr query_tiles(const RoutineText& routine) {
  const ir::Value& w = routine.operand("w");
  return ceil_div(w.size(0), 2 * kProductColumns / width_of(w));
}

KernelFrame indexer_frame(RoutineText& routine, int capacity, const Expr& piece_columns, const Expr& tiles) {
  const ir::Value& q = routine.operand("q");
  WarpgroupFrame frame(routine, "indexer_sm90.cuh", q.dtype());
  frame.pass_rows("q", {1, q.size(0) * q.size(1), q.size(2)}, kProductColumns);
  frame.pass_rows("k", {1, routine.operand("k").size(0), q.size(2)}, kWarpgroupRows);
  frame.pass_size(piece_columns);
  return frame.finish(fmt::format("indexer_on_warpgroups<{}>", capacity), {kProductColumns},
                      min(tiles, frame.most_blocks()));
}

}  // namespace

std::optional<KernelFrame> indexer_scores_on_warpgroups(RoutineText& routine) {
  constexpr int kTilesPerBlock = 4;
  constexpr int kFewestSteps = 4;
  constexpr int kMostSteps = 64;
  if (!fits(routine)) {
    return std::nullopt;
  }
  const Expr& columns = routine.operand("scores").size(1);
  const Expr all_steps = query_tiles(routine) * ceil_div(columns, kWarpgroupRows);
  const Expr steps =
      min(max(ceil_div(all_steps, kTilesPerBlock * kMultiprocessors), kFewestSteps), kMostSteps);
  const Expr piece_columns = steps * kWarpgroupRows;
  return indexer_frame(routine, 0, piece_columns, query_tiles(routine) * ceil_div(columns, piece_columns));
}

std::optional<KernelFrame> indexer_select_on_warpgroups(RoutineText& routine) {
  constexpr int kMostCapacity = 5888;  // What the queries and keys leave of shared memory.
  if (!fits(routine)) {
    return std::nullopt;
  }
  // The lowering's workspace has a row for each query of each block's tile.
  return indexer_frame(routine, selector_capacity(routine, kMostCapacity), routine.operand("scores").size(1),
                       query_tiles(routine));
}

}  // namespace castiron::cuda
