// The `autocast` option. For the autocast regions that a model itself has, see autocast.h.
#pragma once

#include "import/options.h"
#include "ir/graph.h"

namespace castiron {

/// Gives float32 matmuls, convolutions and attentions half-precision operands and results. All other
/// arithmetic, and the dtypes of inputs, weights and outputs, stay as they are.
ir::Graph with_mixed_precision(const ir::Graph& graph, const Autocast& options);

}  // namespace castiron
