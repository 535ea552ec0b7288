// Takes work on weights out of the call. The compiler never sees a weight's values, so what it cannot avoid
// becomes a graph that the target runs whenever weights are loaded.
#pragma once

#include <cstdint>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"
#include "runtime/program.h"

namespace castiron {

using NodeSet = std::unordered_set<const ir::Node*>;

/// The nodes that depend neither on the call's tensors nor on its sizes.
NodeSet constant_nodes(const ir::Graph& graph);

struct HoistedProgram {
  ir::Graph main;
  ir::Graph prepare;  ///< Only writes, to the Weight buffers that are computed.

  // As in Program.
  std::vector<int64_t> weight_bytes;
  std::vector<int64_t> state_bytes;
  std::vector<View> placements;
};

/// A constant that only permutes and joins weights with no other use needs no work at all: the weights are
/// placed inside it.
HoistedProgram hoist_constants(const ir::Graph& graph, const Signature& signature);

}  // namespace castiron
