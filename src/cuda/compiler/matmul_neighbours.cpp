#include "cuda/compiler/matmul_neighbours.h"

#include <algorithm>
#include <ranges>

#include "base/switches.h"
#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

// A kernel does not end before DRAM has taken its requests, so more than this delays the next.
constexpr int64_t kMostPrefetchedBytes = 4 << 20;

bool is_product(const Group& group) {
  return group.anchor &&
         (group.anchor.as<ir::Matmul>() != nullptr || group.anchor.as<ir::Convolution>() != nullptr);
}

size_t position_of(const Group& group, const Schedule& schedule) {
  return &group - schedule.groups.data();
}

}  // namespace

std::string add_next_weight(KernelFrame& frame, const Group& group, const Schedule& schedule) {
  const auto later = std::span(schedule.groups).subspan(position_of(group, schedule) + 1);
  const auto next = std::ranges::find_if(later, is_product);
  const ir::Value& operand = ir::base_of((next != later.end() ? *next : group).anchor.input(1));
  const Buffer buffer = schedule.buffers.at(operand.node());

  int64_t bytes = 0;
  if (next != later.end() && buffer.space == Space::Weight && enabled("prefetch-weights")) {
    bytes =
        std::min(element_count(operand.shape()).offset() * size_of(operand.dtype()), kMostPrefetchedBytes);
  }
  frame.parameters += "const char* next_weight, Int64 next_bytes, ";
  frame.arguments.emplace_back(buffer);
  frame.arguments.emplace_back(Expr(bytes / kTensorAlignment * kTensorAlignment));
  return "{next_weight, int(next_bytes)}";
}

bool runs_backwards(const Group& group, const Schedule& schedule) {
  // Other kinds of step always run forwards.
  const auto earlier = std::views::reverse(std::span(schedule.groups).first(position_of(group, schedule)));
  const auto products_in_a_row = std::ranges::find_if_not(earlier, is_product) - earlier.begin();
  return products_in_a_row % 2 == 0 && enabled("alternate-directions");
}

}  // namespace castiron::cuda
