#include "cuda/compiler/matmul_prefetch.h"

#include <algorithm>

#include "base/error.h"
#include "base/switches.h"
#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

constexpr size_t kRanges = 2;
constexpr int64_t kMostBytes = 4 << 20;

struct WeightRange {
  Buffer buffer;
  int64_t bytes = 0;
};

bool is_product(const Group& group) {
  return group.anchor &&
         (group.anchor.as<ir::Matmul>() != nullptr || group.anchor.as<ir::Convolution>() != nullptr);
}

std::vector<WeightRange> later_weights(const Group& group, const Schedule& schedule) {
  std::vector<WeightRange> ranges;
  const std::span<const Group> later(&group + 1, schedule.groups.data() + schedule.groups.size());
  int64_t room = enabled("prefetch-weights") ? kMostBytes : 0;
  for (const Group& next : later) {
    if (room == 0 || ranges.size() == kRanges) {
      break;
    }
    if (!is_product(next)) {
      continue;
    }
    const ir::Value& weight = ir::base_of(next.anchor.input(1));
    const Buffer buffer = schedule.buffers.at(weight.node());
    if (buffer.space == Space::Weight) {
      const int64_t bytes = element_count(weight.shape()).offset() * size_of(weight.dtype());
      ranges.push_back({buffer, std::min(bytes / kTensorAlignment * kTensorAlignment, room)});
      room -= ranges.back().bytes;
    }
  }
  return ranges;
}

}  // namespace

std::string add_later_weights(KernelFrame& frame, const Group& group, const Schedule& schedule) {
  std::vector<WeightRange> ranges = later_weights(group, schedule);
  ranges.resize(kRanges, {schedule.buffers.at(ir::base_of(group.anchor.input(1)).node())});
  frame.parameters += "const char* later0, Int64 later_bytes0, const char* later1, Int64 later_bytes1, ";
  for (const WeightRange& range : ranges) {
    frame.arguments.emplace_back(range.buffer);
    frame.arguments.emplace_back(Expr(range.bytes));
  }
  return "{{{later0, later_bytes0}, {later1, later_bytes1}}}";
}

}  // namespace castiron::cuda
