// Fusion: decides which values are stored in memory, and gives each of those a group.
#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "plan/group.h"

namespace castiron {

struct Fusion {
  std::vector<Group> groups;  ///< In an order that can be run.
  /// Short reductions that are spelled out for each element, rather than shared along a row.
  std::unordered_set<const ir::Node*> unrolled;
};

/// Every result of the graph is stored.
Fusion fuse(const ir::Graph& graph, std::span<const int64_t> typical_sizes);

}  // namespace castiron
