#include "cuda/compiler/routine_sm90.h"

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/wgmma_text.h"

namespace castiron::cuda {
namespace {

// As in routine_sm90.cuh, which checks that a kernel's memory fits.
constexpr int kSharedBytesOfOneBlock = 227 * 1024;
constexpr int kSharedBytesOfTwoBlocks = 113 * 1024;

constexpr std::string_view kWgmma = R"(template <>
struct Wgmma<{element}, {width}> {{
static __forceinline__ void of_tiles(float* sums, UInt64 a, UInt64 b, int accumulate) {{
{of_tiles}
}}
static __forceinline__ void of_transposed_tiles(float* sums, UInt64 a, UInt64 b, int accumulate) {{
{of_transposed_tiles}
}}
static __forceinline__ void of_fragments(float* sums, const UInt32* a, UInt64 b) {{
{of_fragments}
}}
}};
)";

}  // namespace

WarpgroupFrame::WarpgroupFrame(RoutineText& routine, std::string_view header, DType dtype)
    : routine_(routine), dtype_(dtype) {
  frame_.header = header;
  frame_.threads = 3 * kWarpgroupThreads;
  frame_.shared_bytes = kSharedBytesOfOneBlock;
}

void WarpgroupFrame::share_multiprocessor(int threads) {
  frame_.threads = threads;
  frame_.blocks_at_once = 2;
  frame_.shared_bytes = kSharedBytesOfTwoBlocks;
}

int WarpgroupFrame::most_blocks() const {
  return kMultiprocessors * frame_.blocks_at_once;
}

std::string WarpgroupFrame::add_map(View view, const std::vector<int>& box) {
  for (Expr& size : view.shape) {
    size = max(size, 1);  // A map has no empty axis. Nothing is read from a tensor that has one.
  }
  std::string name = fmt::format("map{}", frame_.arguments.size());
  frame_.parameters += fmt::format("const __grid_constant__ TensorMap {}, ", name);
  frame_.arguments.emplace_back(TensorMap{view, box});
  return name;
}

void WarpgroupFrame::pass_heads(const View& view, int tokens) {
  passed_ += fmt::format(", {{{}, true, true}}", add_map(view, {1, tokens, 1, kPanelWidth}));
}

void WarpgroupFrame::pass_rows(std::string_view operand, const Shape& shape, int tokens) {
  View view = routine_.view_of(operand);
  view.shape = {shape[0], shape[1], 1, shape[2]};
  view.strides = dense_strides(view.shape);
  pass_heads(view, tokens);
}

void WarpgroupFrame::pass_map(const View& view, const std::vector<int>& box) {
  passed_ += ", " + add_map(view, box);
}

void WarpgroupFrame::pass_size(const Expr& size) {
  passed_ += ", " + routine_.printer().index(size);
}

KernelFrame WarpgroupFrame::finish(std::string_view function, const std::set<int>& widths,
                                   const Expr& blocks) {
  for (const int width : widths) {
    frame_.definitions +=
        fmt::format(kWgmma, fmt::arg("element", storage_type(dtype_)), fmt::arg("width", width),
                    fmt::arg("of_tiles", wgmma_of_tiles(dtype_, width)),
                    fmt::arg("of_transposed_tiles",
                             wgmma_of_tiles(dtype_, width, /*transposes_a=*/true, /*transposes_b=*/true)),
                    fmt::arg("of_fragments", wgmma_of_fragments(dtype_, width)));
  }
  frame_.statements = fmt::format("{}(call{});\n", function, passed_);
  frame_.blocks = blocks;
  return frame_;
}

}  // namespace castiron::cuda
