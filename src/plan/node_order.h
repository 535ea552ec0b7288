// The order in which fusion sees a graph's nodes.
#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"

namespace castiron {

/// Puts each view right after its base, so that a copy of it can be made before the base is overwritten.
std::vector<ir::Value> with_views_early(const std::vector<ir::Value>& nodes);

/// The results that each run of a routine gives, under the one that comes first in `nodes`.
std::map<ir::Value, std::vector<ir::Value>> runs_of_routines(const std::vector<ir::Value>& nodes);

}  // namespace castiron
