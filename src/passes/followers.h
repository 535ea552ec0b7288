// What is likely to end up in the same kernel as a value, or in the next.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace castiron {

/// `value`, and the first few nodes that are reached from it through elementwise ops and views.
std::vector<ir::Value> elementwise_followers(const ir::Value& value, const ir::Users& users);

/// Whether a reduction, such as a norm, follows within a few elementwise ops.
bool feeds_reduction(const ir::Value& value, const ir::Users& users);

}  // namespace castiron
