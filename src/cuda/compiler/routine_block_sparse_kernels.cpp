// Instantiates src/cuda/kernels/block_sparse_sm90.cuh and block_sparse_backward_sm90.cuh.
#include "base/error.h"
#include "cuda/compiler/routine_sm90.h"

namespace castiron::cuda {
namespace {

class BlockSparseFrame : public WarpgroupFrame {
 public:
  static bool fits(const RoutineText& routine) {
    constexpr int kWidest = 128;
    const int64_t block_size = routine.call().integer("kBlockSize");
    return is_half(routine.operand("q").dtype()) && has_width(routine.operand("q"), 16, kWidest) &&
           has_width(routine.operand("v"), 16, kWidest) &&
           (block_size == kWarpgroupRows || block_size == 2 * kWarpgroupRows) &&
           element_count(routine.operand("key_ends").shape()) != 0;
  }

  /// `producer_threads` is for blocks of 64, which have one consumer.
  BlockSparseFrame(RoutineText& routine, std::string_view header, int producer_threads)
      : WarpgroupFrame(routine, header, routine.operand("q").dtype()), routine_(routine) {
    if (block_size() == kWarpgroupRows) {
      share_multiprocessor(kWarpgroupThreads + producer_threads);
    }
  }

  int block_size() const { return static_cast<int>(routine_.call().integer("kBlockSize")); }

  void pass(std::string_view operand, int tokens) { pass_heads(tokens_first(operand), tokens); }

  /// Over all batches and heads.
  Expr blocks_of(std::string_view operand) const {
    const Shape shape = tokens_first(operand).shape;
    return shape[0] * shape[2] * ceil_div(shape[1], block_size());
  }

  std::set<int> widths() const {
    return {kWarpgroupRows, block_size(), width_of(routine_.operand("q")), width_of(routine_.operand("v"))};
  }

 private:
  View tokens_first(std::string_view operand) const {
    View view = routine_.view_of(operand);
    if (routine_.call().integer("kTokensFirst") == 0) {
      std::swap(view.shape[1], view.shape[2]);
      std::swap(view.strides[1], view.strides[2]);
    }
    return view;
  }

  const RoutineText& routine_;
};

std::optional<KernelFrame> gradients_frame(RoutineText& routine, bool owns_keys) {
  if (!BlockSparseFrame::fits(routine)) {
    return std::nullopt;
  }
  BlockSparseFrame frame(routine, "block_sparse_backward_sm90.cuh", kWarpgroupThreads);
  const std::vector<std::string_view> of_queries{"q", "grad_out"};
  const std::vector<std::string_view> of_keys{"k", "v"};
  for (const std::string_view owned : owns_keys ? of_keys : of_queries) {
    frame.pass(owned, frame.block_size());
  }
  for (const std::string_view streamed : owns_keys ? of_queries : of_keys) {
    frame.pass(streamed, owns_keys ? kWarpgroupRows : frame.block_size());
  }
  return frame.finish(fmt::format("block_sparse_gradients<{}>", owns_keys), frame.widths(),
                      frame.blocks_of(owns_keys ? "k" : "q"));
}

}  // namespace

std::optional<KernelFrame> block_sparse_kernel(RoutineText& routine) {
  constexpr int kWarpSize = 32;
  if (!BlockSparseFrame::fits(routine)) {
    return std::nullopt;
  }
  BlockSparseFrame frame(routine, "block_sparse_sm90.cuh", kWarpSize);
  for (const std::string_view operand : {"q", "k", "v"}) {
    frame.pass(operand, frame.block_size());
  }
  frame.pass("out", kRowsOfWarp);
  return frame.finish("block_sparse_on_warpgroups", frame.widths(),
                      min(frame.blocks_of("q"), frame.most_blocks()));
}

std::optional<KernelFrame> block_sparse_query_gradients_kernel(RoutineText& routine) {
  return gradients_frame(routine, /*owns_keys=*/false);
}

std::optional<KernelFrame> block_sparse_key_gradients_kernel(RoutineText& routine) {
  return gradients_frame(routine, /*owns_keys=*/true);
}

}  // namespace castiron::cuda
