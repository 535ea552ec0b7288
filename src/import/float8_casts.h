#pragma once

#include <string_view>

#include "ir/graph.h"

namespace castiron {

/// From 2.13 on, PyTorch's cast to float8_e4m3fn saturates where it used to give NaN. This makes the graph's
/// casts behave as those of the release that wrote `graph_json`, which has already been read once.
ir::Graph with_float8_casts_of_release(const ir::Graph& graph, std::string_view graph_json);

}  // namespace castiron
