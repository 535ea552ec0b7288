#include "cuda/compiler/routine_frames.h"

#include "base/error.h"

namespace castiron::cuda {

int shared_rows_bytes(const ir::Value& x, int rows) {
  constexpr int kPaddingBytes = 16;
  return rows * (width_of(x) * size_of(x.dtype()) + kPaddingBytes);
}

bool has_width(const ir::Value& x, int step, int most) {
  const Expr& width = x.size(-1);
  return width.constant() && provably_divisible(width, step) && provably_less_equal(width, most) &&
         element_count(x.shape()) != 0;
}

int width_of(const ir::Value& x) {
  return static_cast<int>(x.size(-1).offset());
}

KernelFrame frame_of_items(RoutineText& routine, std::string_view header, std::string_view function) {
  constexpr int kWarps = kBlockThreads / kWarpThreads;
  const Expr& items = routine.call().items;
  KernelFrame frame;
  frame.header = header;
  frame.statements = fmt::format(
      "const Int64 item = Int64{{blockIdx.x}} * {} + threadIdx.x / kWarpSize;\n"
      "wait_for_previous_kernel();\nif (item < {}) {{\n{}(call, item);\n}}\n",
      kWarps, routine.printer().index(items), function);
  frame.blocks = ceil_div(items, kWarps);
  frame.threads = kBlockThreads;
  return frame;
}

KernelFrame frame_on_warps(std::string_view header, std::string_view function, const Expr& blocks,
                           int shared_bytes) {
  KernelFrame frame;
  frame.header = header;
  frame.statements = fmt::format("{}(call);\n", function);
  frame.blocks = blocks;
  frame.threads = kBlockThreads;
  frame.shared_bytes = shared_bytes;
  return frame;
}

}  // namespace castiron::cuda
