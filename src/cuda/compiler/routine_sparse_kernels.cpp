// Instantiates the kernels of sparse attention.
#include "base/error.h"
#include "cuda/compiler/routine_slot_rounds.h"
#include "cuda/compiler/routine_sm90.h"

namespace castiron::cuda {
namespace {

using ir::Value;

constexpr int kWidestValues = 512;
constexpr int kHeadsOnWarps = 32;

/// `values` is any operand that is as wide as the values.
bool fits_warps(const Value& result, const Value& values) {
  return is_half(values.dtype()) && has_width(values, kPanelWidth, kWidestValues) &&
         has_width(ir::input_named(result, "kv"), kPanelWidth, kWidestValues + kPanelWidth) &&
         element_count(ir::input_named(result, "keys").shape()) != 0;
}

bool fits_warpgroups(const Value& result, const Value& values) {
  return fits_warps(result, values) && width_of(values) % (2 * kPanelWidth) == 0 &&
         width_of(ir::input_named(result, "kv")) <= width_of(values) + kPanelWidth;
}

}  // namespace

Value recast_sparse_gradients(const Value& result, bool tuned) {
  constexpr int kProducts = 5;
  const Value& grad_out = ir::input_named(result, "grad_out");
  if (tuned && fits_warpgroups(result, grad_out)) {
    return in_slot_rounds(result, {"slot_gradients_on_warpgroups", "kv", "means", kWarpgroupRows, kProducts});
  }
  return fits_warps(result, grad_out)
             ? in_slot_rounds(result, {"slot_gradients_on_warps", "kv", "means", kHeadsOnWarps, kProducts})
             : result;
}

std::optional<KernelFrame> sparse_attention_on_warpgroups(RoutineText& routine) {
  const Value& q = routine.operand("q");
  const Value& out = routine.operand("out");
  if (!fits_warpgroups(out, out)) {
    return std::nullopt;
  }
  WarpgroupFrame frame(routine, "sparse_attention_sm90.cuh", q.dtype());
  frame.pass_rows("q", q.shape(), kWarpgroupRows);
  return frame.finish("sparse_attention_on_warpgroups", {kWarpgroupRows, width_of(out) / 2},
                      min(q.size(0) * ceil_div(q.size(1), kWarpgroupRows), frame.most_blocks()));
}

std::optional<KernelFrame> slot_gradients_on_warpgroups(RoutineText& routine) {
  const Value& q = routine.operand("q");
  const Value& grad_out = routine.operand("grad_out");
  WarpgroupFrame frame(routine, "sparse_backward_sm90.cuh", q.dtype());
  frame.pass_rows("q", q.shape(), kWarpgroupRows);
  frame.pass_rows("grad_out", grad_out.shape(), kWarpgroupRows);
  return frame.finish("slot_gradients_on_warpgroups", {kPanelWidth, 2 * kPanelWidth, width_of(grad_out) / 2},
                      min(head_tiles_of_round(routine), frame.most_blocks()));
}

std::optional<KernelFrame> sparse_attention_on_warps(RoutineText& routine) {
  constexpr int kSlots = 32;
  const Value& q = routine.operand("q");
  const Value& out = routine.operand("out");
  if (!fits_warps(out, out)) {
    return std::nullopt;
  }
  const int bytes = shared_rows_bytes(q, kHeadsOnWarps + kSlots) + kTradedBytes;
  return frame_on_warps("sparse_attention_warps.cuh", fmt::format("sparse_attention_on_warps<{}>", bytes),
                        q.size(0) * ceil_div(q.size(1), kHeadsOnWarps), bytes);
}

std::optional<KernelFrame> slot_gradients_on_warps(RoutineText& routine) {
  const int bytes = shared_rows_bytes(routine.operand("q"), kHeadsOnWarps + kRowsOfWarp) +
                    shared_rows_bytes(routine.operand("grad_out"), kHeadsOnWarps) + kTradedBytes +
                    kHeadsOnWarps * kStatisticsBytes;
  return frame_on_warps("slot_gradients_warps.cuh",
                        fmt::format("slot_gradients_on_warps<{}, AttentionPairs>", bytes),
                        head_tiles_of_round(routine), bytes);
}

}  // namespace castiron::cuda
