// Fusion: decides which values are stored in memory. Each of those gets a group, which becomes one step and
// recomputes everything between its value and the stored ones behind it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace castiron {

/// A group with reductions works row by row. Its first `rank` axes pick the row; the others, if they have
/// more than one element, run along it.
struct Rows {
  int rank = 0;
  Expr length;

  bool operator==(const Rows&) const = default;
};

struct Group {
  ir::Value value;
  ir::Value
      destination;  ///< The stored node that it fills: `value`, or a concatenation that this is part of.
  Expr position;    ///< Of each element of `value` within `destination`.

  std::optional<Rows> rows;
  /// The matmul or attention that the group is built around. `value` is the epilogue of a fused matmul, and
  /// otherwise the anchor itself.
  ir::Value anchor;
  Expr anchor_position;  ///< Of the matmul's element that each element of `value` reads; one-to-one.

  std::vector<ir::Value> reads;      ///< The sources and stored nodes that it reads.
  std::vector<std::string> origins;  ///< Of the nodes that it computes, last first.
};

/// The groups in an order that can be run. Every result of the graph is stored.
std::vector<Group> fuse(const ir::Graph& graph);

}  // namespace castiron
