// A graph as an ordered list of groups, with a buffer for everything that they read and write.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "plan/fusion.h"
#include "runtime/program.h"

namespace castiron {

struct Schedule {
  std::vector<Group> groups;
  std::unordered_map<const ir::Node*, Buffer> buffers;  ///< Of the sources and stored nodes.
  std::unordered_set<const ir::Node*> unrolled;         ///< See Fusion.
  std::vector<Expr> scratch_bytes;
  std::vector<int64_t> typical_sizes;  ///< Of the size symbols: what choices are tuned for.
  /// Spread over all the sizes that the plan serves, smallest first. Empty if the typical ones say it all.
  std::vector<std::vector<int64_t>> sample_sizes;

  std::optional<Buffer> buffer_of(const ir::Value& value) const;
  /// A matmul's or attention's operand or result, where it lies in memory.
  View view_of(const ir::Value& value) const;
};

Schedule schedule(const ir::Graph& graph, std::span<const int64_t> typical_sizes);

}  // namespace castiron
