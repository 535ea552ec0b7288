// Lowers the nodes of an exported graph one by one, and checks each result against what export recorded.
#pragma once

#include "import/call.h"

namespace castiron::aten {

/// Fails with a list of all the ops in `graph` and its subgraphs that have no lowering.
void check_operators_are_known(const exported::Graph& graph);

/// `scope` holds the graph's inputs, and receives every other name.
void lower_nodes(Scope& scope, Sizes& sizes);

}  // namespace castiron::aten
