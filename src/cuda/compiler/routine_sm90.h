// Builds the frame of a kernel that is written against src/cuda/kernels/routine_sm90.cuh.
#pragma once

#include <set>
#include <string>

#include "cuda/compiler/routine_kernel.h"

namespace castiron::cuda {

constexpr int kWarpgroupThreads = 128;
constexpr int kWarpgroupRows = 64;
constexpr int kPanelWidth = 64;

class WarpgroupFrame {
 public:
  /// It starts with two consumers and a producer, and all the shared memory of a multiprocessor.
  WarpgroupFrame(RoutineText& routine, std::string_view header, DType dtype);

  /// Lets two blocks of so many threads share a multiprocessor.
  void share_multiprocessor(int threads);
  int most_blocks() const;

  /// Passes a HeadsMap of a view of [batch, tokens, heads, width], whose box is a panel of so many tokens.
  void pass_heads(const View& view, int tokens);
  /// The same for a dense operand of [batch, tokens, width], which `shape` may regroup.
  void pass_rows(std::string_view operand, const Shape& shape, int tokens);
  /// Passes the TensorMap itself.
  void pass_map(const View& view, const std::vector<int>& box);
  void pass_size(const Expr& size);

  /// `widths` are those of the wgmmas that `function` uses. It is called with `call` and all that was passed.
  KernelFrame finish(std::string_view function, const std::set<int>& widths, const Expr& blocks);

 private:
  std::string add_map(View view, const std::vector<int>& box);

  RoutineText& routine_;
  DType dtype_;
  KernelFrame frame_;
  std::string passed_;
};

}  // namespace castiron::cuda
