// Instantiates the kernels of block-sparse attention.
#include <array>

#include "base/error.h"
#include "cuda/compiler/routine_sm90.h"

namespace castiron::cuda {
namespace {

constexpr int kStepTokens = 64;

bool fits(const RoutineText& routine) {
  constexpr int kWidest = 128;
  const int64_t block_size = routine.call().integer("kBlockSize");
  return is_half(routine.operand("q").dtype()) && has_width(routine.operand("q"), 16, kWidest) &&
         has_width(routine.operand("v"), 16, kWidest) &&
         (block_size == kWarpgroupRows || block_size == 2 * kWarpgroupRows) &&
         element_count(routine.operand("key_ends").shape()) != 0;
}

bool owns_keys(const RoutineText& routine) {
  return routine.call().name == "block_sparse_key_gradients";
}

int block_size_of(const RoutineText& routine) {
  return static_cast<int>(routine.call().integer("kBlockSize"));
}

View tokens_first(const RoutineText& routine, std::string_view operand) {
  View view = routine.view_of(operand);
  if (routine.call().integer("kTokensFirst") == 0) {
    std::swap(view.shape[1], view.shape[2]);
    std::swap(view.strides[1], view.strides[2]);
  }
  return view;
}

/// Over all batches and heads.
Expr tiles_of(const RoutineText& routine, std::string_view operand, int tokens) {
  const Shape shape = tokens_first(routine, operand).shape;
  return shape[0] * shape[2] * ceil_div(shape[1], tokens);
}

/// Of a step's keys and values in the kernels on warps.
int step_bytes(const RoutineText& routine) {
  return shared_rows_bytes(routine.operand("k"), kStepTokens) +
         shared_rows_bytes(routine.operand("v"), kStepTokens);
}

class BlockSparseFrame : public WarpgroupFrame {
 public:
  /// `producer_threads` is for blocks of 64, which have one consumer.
  BlockSparseFrame(RoutineText& routine, std::string_view header, int producer_threads)
      : WarpgroupFrame(routine, header, routine.operand("q").dtype()), routine_(routine) {
    if (block_size_of(routine) == kWarpgroupRows) {
      share_multiprocessor(kWarpgroupThreads + producer_threads);
    }
  }

  void pass(std::string_view operand, int tokens) { pass_heads(tokens_first(routine_, operand), tokens); }

  std::set<int> widths() const {
    return {kWarpgroupRows, block_size_of(routine_), width_of(routine_.operand("q")),
            width_of(routine_.operand("v"))};
  }

 private:
  const RoutineText& routine_;
};

}  // namespace

std::optional<KernelFrame> block_sparse_on_warpgroups(RoutineText& routine) {
  if (!fits(routine)) {
    return std::nullopt;
  }
  BlockSparseFrame frame(routine, "block_sparse_sm90.cuh", kWarpThreads);
  for (const std::string_view operand : {"q", "k", "v"}) {
    frame.pass(operand, block_size_of(routine));
  }
  frame.pass("out", kRowsOfWarp);
  return frame.finish("block_sparse_on_warpgroups", frame.widths(),
                      min(tiles_of(routine, "q", block_size_of(routine)), frame.most_blocks()));
}

std::optional<KernelFrame> block_sparse_gradients_on_warpgroups(RoutineText& routine) {
  if (!fits(routine)) {
    return std::nullopt;
  }
  BlockSparseFrame frame(routine, "block_sparse_backward_sm90.cuh", kWarpgroupThreads);
  const int block_size = block_size_of(routine);
  std::array<std::string_view, 2> owned{"q", "grad_out"};
  std::array<std::string_view, 2> streamed{"k", "v"};
  if (owns_keys(routine)) {
    std::swap(owned, streamed);
  }
  for (const std::string_view operand : owned) {
    frame.pass(operand, block_size);
  }
  for (const std::string_view operand : streamed) {
    frame.pass(operand, owns_keys(routine) ? kWarpgroupRows : block_size);
  }
  return frame.finish(fmt::format("block_sparse_gradients_on_warpgroups<{}>", owns_keys(routine)),
                      frame.widths(), tiles_of(routine, owned[0], block_size));
}

std::optional<KernelFrame> block_sparse_on_warps(RoutineText& routine) {
  if (!fits(routine)) {
    return std::nullopt;
  }
  const int bytes = shared_rows_bytes(routine.operand("q"), block_size_of(routine)) + step_bytes(routine);
  return frame_on_warps("block_sparse_warps.cuh", fmt::format("block_sparse_on_warps<{}>", bytes),
                        tiles_of(routine, "q", block_size_of(routine)), bytes);
}

std::optional<KernelFrame> block_sparse_gradients_on_warps(RoutineText& routine) {
  if (!fits(routine)) {
    return std::nullopt;
  }
  const int bytes = 2 * step_bytes(routine) + kStepTokens * kStatisticsBytes;
  return frame_on_warps("block_sparse_warps.cuh",
                        fmt::format("block_sparse_gradients_on_warps<{}, {}>", bytes, owns_keys(routine)),
                        tiles_of(routine, owns_keys(routine) ? "k" : "q", kStepTokens), bytes);
}

}  // namespace castiron::cuda
