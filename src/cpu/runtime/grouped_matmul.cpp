#include "cpu/runtime/grouped_matmul.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "runtime/sizes.h"

namespace castiron::cpu {
namespace {

void skip(MatmulOperand& operand, int64_t elements) {
  operand.byte_offset += elements * size_of(operand.dtype);
}

void keep_rows(MatmulOperand& operand, int64_t start, int64_t end) {
  skip(operand, start * (operand.row_major ? operand.leading : 1));
  operand.rows = end - start;
}

void keep_columns(MatmulOperand& operand, int64_t start, int64_t end) {
  skip(operand, start * (operand.row_major ? 1 : operand.leading));
  operand.columns = end - start;
}

}  // namespace

GroupedMatmul::GroupedMatmul(const MatmulStep& step, std::span<const int64_t> sizes, const LoadedCode& code,
                             dnnl::stream stream)
    : whole_(bind_matmul(step, sizes)),
      ends_(step.groups.value().ends.buffer),
      groups_(evaluate(step.groups.value().ends.shape.at(0), sizes)),
      cuts_depth_(step.groups.value().cuts_depth),
      code_(&code),
      stream_(std::move(stream)) {}

MatmulProblem GroupedMatmul::part(int64_t group, int64_t start, int64_t end) const {
  MatmulProblem part = whole_;
  part.batch = 1;
  if (cuts_depth_) {
    keep_columns(part.a, start, end);
    keep_columns(part.b, start, end);
    skip(part.out, group * part.out.batch_stride);
  } else {
    keep_rows(part.a, start, end);
    keep_rows(part.out, start, end);
    skip(part.b, group * part.b.batch_stride);
  }
  return part;
}

void GroupedMatmul::multiply(const MatmulProblem& problem, Addresses addresses) {
  if (problem.out.rows == 0) {
    return;
  }
  Matmul matmul(problem, *code_, stream_);
  size_t room = std::max(workspace_.size(), matmul.workspace_bytes() + kBufferAlignment);
  workspace_.resize(room);
  void* memory = workspace_.data();
  addresses.workspace =
      static_cast<std::byte*>(std::align(kBufferAlignment, matmul.workspace_bytes(), memory, room));
  matmul.run(addresses);
}

void GroupedMatmul::run(const Addresses& addresses) {
  const auto* ends = reinterpret_cast<const int64_t*>(addresses.of(ends_));
  const int64_t length = cuts_depth_ ? whole_.a.columns : whole_.a.rows;
  int64_t start = 0;
  for (int64_t group = 0; group < groups_; ++group) {
    const int64_t end = std::clamp(ends[group], start, length);
    multiply(part(group, start, end), addresses);
    start = end;
  }
  if (!cuts_depth_) {
    fill_with_bias(part(0, start, length), *code_, addresses, nullptr);
  }
}

}  // namespace castiron::cpu
