// Instantiates src/cuda/kernels/compress.cuh.
#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/routine_kernel.h"

namespace castiron::cuda {
namespace {

constexpr int64_t kTileWidth = 128;
constexpr int64_t kSlicePlaces = 8;
constexpr int kMostBounds = 256;
constexpr int kThreadsAtOnce = 384;  // Each then has 168 registers.

int64_t channels_of(const ir::Value& result) {
  return width_of(ir::input_named(result, "kv")) / ir::call_of(result).integer("kOverlap");
}

int64_t slices_of(const ir::RoutineCall& call) {
  return (call.integer("kRatio") * call.integer("kOverlap") + kSlicePlaces - 1) / kSlicePlaces;
}

bool fits(const ir::Value& result) {
  constexpr int64_t kMostSlices = 16;
  const ir::RoutineCall& call = ir::call_of(result);
  const bool has_whole_slices = call.integer("kRatio") % kSlicePlaces == 0;
  return is_half(ir::input_named(result, "kv").dtype()) && channels_of(result) % kTileWidth == 0 &&
         slices_of(call) <= (has_whole_slices ? kMostSlices : 1);
}

bool finds_starts(const ir::Value& result) {
  return fits(result) && provably_less_equal(ir::input_named(result, "bounds").size(0), kMostBounds);
}

/// The rows are cut into parts. `parts_for` gets how many can be worked on at once.
std::optional<KernelFrame> compress_frame(RoutineText& routine,
                                          const std::function<Expr(int64_t)>& parts_for) {
  constexpr int kCrewsOfOneWarp = 4;
  constexpr int kBiasBytesOfThread = 128;
  const ir::Value& result = routine.operand(routine.call().results.front().name);
  if (!fits(result)) {
    return std::nullopt;
  }
  const int64_t slices = slices_of(routine.call());
  const int crews = slices == 1 ? kCrewsOfOneWarp : 1;
  KernelFrame frame;
  frame.header = "compress.cuh";
  frame.threads = static_cast<int>(slices) * crews * kWarpThreads;
  frame.blocks_at_once = std::max(kThreadsAtOnce / frame.threads, 1);
  frame.shared_bytes = frame.threads * kBiasBytesOfThread;
  const int64_t tiles = channels_of(result) / kTileWidth;
  const Expr parts = parts_for(std::max<int64_t>(kMultiprocessors * frame.blocks_at_once * crews / tiles, 1));
  const std::string call =
      finds_starts(result) ? fmt::format("find_starts<{}>(call, status)", kMostBounds) : "call";
  frame.statements = fmt::format("wait_for_previous_kernel();\n{}_in_slices({}, {});\n", routine.call().name,
                                 call, routine.printer().index(parts));
  frame.blocks = ceil_div(parts * tiles, crews);
  return frame;
}

}  // namespace

ir::Value recast_compressor(const ir::Value& result) {
  if (!finds_starts(result)) {
    return result;
  }
  std::vector<ir::RoutineInput> inputs = ir::inputs_of(result);
  std::erase_if(inputs, [](const ir::RoutineInput& input) { return input.name.ends_with("_starts"); });
  return ir::call_routine(ir::call_of(result), inputs).at(result.as<ir::Routine>()->result);
}

std::optional<KernelFrame> compress_kernel(RoutineText& routine) {
  const Expr rows = max(routine.operand("out").size(0), 1);
  return compress_frame(routine, [&](int64_t at_once) { return min(rows, at_once); });
}

std::optional<KernelFrame> compress_backward_kernel(RoutineText& routine) {
  return compress_frame(routine, [&](int64_t) { return routine.operand("grad_ape_parts").size(0); });
}

}  // namespace castiron::cuda
