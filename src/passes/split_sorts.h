#pragma once

#include <span>

#include "ir/graph.h"

namespace castiron {

/// A GPU gives each row of a sort one block. So where at `sizes` there are a few long rows, this sorts them
/// in pieces, and finds each element's place by searching the other pieces.
ir::Graph split_sorts(const ir::Graph& graph, std::span<const int64_t> sizes);

}  // namespace castiron
