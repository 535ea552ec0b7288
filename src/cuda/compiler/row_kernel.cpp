// Scans and sorts give each row a block.
#include <algorithm>
#include <bit>

#include "codegen/row_operation.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

GeneratedStep generate_row_operation(const Group& group, const Schedule& schedule) {
  constexpr uint64_t kFewestThreads = 32;
  constexpr uint64_t kMostThreads = 1024;
  constexpr int64_t kMostSharedItems = 8192;

  RowOperation operation(group, schedule);
  const bool sorts = group.anchor.as<ir::Argsort>() != nullptr;
  const auto typical_length = static_cast<uint64_t>(evaluate(operation.length(), schedule.typical_sizes));

  KernelFrame frame;
  frame.kind = operation.kind();
  frame.header = "rows.cuh";
  frame.statements = "const Index row = blockIdx.x;\nwait_for_previous_kernel();\n" + operation.statements();
  frame.blocks = operation.rows();
  frame.threads = static_cast<int>(
      std::clamp(std::bit_ceil(typical_length / (sorts ? 2 : 1)), kFewestThreads, kMostThreads));
  if (sorts) {
    const int64_t items = std::min(range_of(operation.length()).upper, kMostSharedItems);
    frame.shared_bytes = static_cast<int>(items) * size_of(DType::Int64);
  }
  return assemble(frame, operation.printer());
}

}  // namespace castiron::cuda
