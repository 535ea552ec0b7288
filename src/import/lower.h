// Lowers the nodes of an exported graph one by one, and checks each result against what export recorded.
#pragma once

#include "import/call.h"

namespace castiron::aten {

/// Fails with a list of all the ops in the scope's graph and its subgraphs that can be neither lowered nor
/// run on the host.
void check_operators_are_known(const Scope& scope);

/// `scope` holds the graph's inputs, and receives every other name.
void lower_nodes(Scope& scope, Sizes& sizes);

/// The subgraph that is a node's argument at `position`.
const exported::Graph& subgraph_at(const Call& call, size_t position);

/// Lowers the graph of the empty `scope` on `inputs`, and returns those of its outputs that are not None.
std::vector<Object> lower_subgraph(Scope scope, const std::vector<Object>& inputs, Sizes& sizes);

}  // namespace castiron::aten
