// Scans and sorts give each row a block, or a scan of many short rows a thread.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "codegen/row_operation.h"
#include "cuda/compiler/loop.h"

namespace castiron::cuda {
namespace {

constexpr std::string_view kThreadOfRow = R"(const Index row = Index(blockIdx.x) * {} + Index(threadIdx.x);
wait_for_previous_kernel();
if (row < {}) {{
{}}}
)";

}  // namespace

GeneratedStep generate_row_operation(const Group& group, const Schedule& schedule) {
  constexpr uint64_t kFewestThreads = 32;
  constexpr uint64_t kMostThreads = 1024;
  constexpr uint64_t kLongestForNetwork = 512;  // As rows.cuh has it.
  constexpr int64_t kMostSharedItems = 8192;

  RowOperation operation(group, schedule);
  const bool sorts = group.anchor.as<ir::Argsort>() != nullptr;
  const auto typical_length = static_cast<uint64_t>(evaluate(operation.length(), schedule.typical_sizes));

  KernelFrame frame;
  frame.kind = operation.kind();
  frame.header = "rows.cuh";
  if (!sorts && provably_less_equal(operation.length(), kWarp) &&
      evaluate(operation.rows(), schedule.typical_sizes) >= kManyRows) {
    frame.threads = kBlockThreads;
    frame.blocks = ceil_div(operation.rows(), kBlockThreads);
    frame.statements = fmt::format(kThreadOfRow, kBlockThreads, operation.printer().index(operation.rows()),
                                   operation.statements(/*is_alone=*/true));
    return assemble(frame, operation.printer());
  }

  frame.statements = "const Index row = blockIdx.x;\nwait_for_previous_kernel();\n" +
                     operation.statements(/*is_alone=*/false);
  frame.blocks = operation.rows();
  frame.threads = static_cast<int>(
      std::clamp(std::bit_ceil(typical_length / (sorts && typical_length <= kLongestForNetwork ? 2 : 4)),
                 kFewestThreads, kMostThreads));
  if (sorts) {
    const int64_t items = std::min(range_of(operation.length()).upper, kMostSharedItems);
    frame.shared_bytes = static_cast<int>(items) * size_of(DType::Int64);
  }
  return assemble(frame, operation.printer());
}

}  // namespace castiron::cuda
