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

const ir::Value& stored_b(const Group& product) {
  return ir::base_of(product.anchor.input(1));
}

// Zero unless the group is a product with a weight.
int64_t weight_bytes(const Group& group, const Schedule& schedule) {
  if (!is_product(group) || schedule.buffers.at(stored_b(group).node()).space != Space::Weight) {
    return 0;
  }
  return element_count(stored_b(group).shape()).offset() * size_of(stored_b(group).dtype());
}

std::string add_prefetch(KernelFrame& frame, const Group& product, int64_t start, int64_t most_bytes,
                         const Schedule& schedule) {
  const int64_t bytes = enabled("prefetch-weights")
                            ? std::clamp<int64_t>(weight_bytes(product, schedule) - start, 0, most_bytes)
                            : 0;
  frame.parameters += "const char* next_weight, Int64 next_start, Int64 next_bytes, ";
  frame.arguments.emplace_back(schedule.buffers.at(stored_b(product).node()));
  frame.arguments.emplace_back(Expr(start));
  frame.arguments.emplace_back(Expr(bytes / kTensorAlignment * kTensorAlignment));
  return "{next_weight + next_start, int(next_bytes)}";
}

}  // namespace

std::string add_next_weight(KernelFrame& frame, const Group& group, const Schedule& schedule) {
  const auto later = std::span(schedule.groups).subspan(position_of(group, schedule) + 1);
  const auto next = std::ranges::find_if(later, is_product);
  return next != later.end() ? add_prefetch(frame, *next, 0, kMostPrefetchedBytes, schedule)
                             : add_prefetch(frame, group, 0, 0, schedule);
}

std::string add_next_long_weight(KernelFrame& frame, const Group& group, const Schedule& schedule) {
  // About what the kernel's queues hold, on all multiprocessors, before the previous kernel has ended.
  constexpr int64_t kQueuedBytes = 14 << 20;
  constexpr int64_t kShareBytes = 5 << 20;
  constexpr int64_t kMostShares = 3;  // More would not stay in L2.
  const auto is_long = [&](const Group& other) { return weight_bytes(other, schedule) > kQueuedBytes; };

  const auto later = std::span(schedule.groups).subspan(position_of(group, schedule));
  const auto next = std::ranges::find_if(later, is_long);
  const auto shares = std::count_if(later.begin(), next, is_product);
  if (next == later.end() || shares == 0 || shares > kMostShares) {
    return add_prefetch(frame, group, 0, 0, schedule);
  }
  return add_prefetch(frame, *next, kQueuedBytes + (shares - 1) * kShareBytes, kShareBytes, schedule);
}

bool runs_backwards(const Group& group, const Schedule& schedule) {
  // Other kinds of step always run forwards.
  const auto earlier = std::views::reverse(std::span(schedule.groups).first(position_of(group, schedule)));
  const auto products_in_a_row = std::ranges::find_if_not(earlier, is_product) - earlier.begin();
  return products_in_a_row % 2 == 0 && enabled("alternate-directions");
}

}  // namespace castiron::cuda
