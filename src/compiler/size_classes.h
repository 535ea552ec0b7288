// No one plan suits both 16 tokens and 16,000, so an engine with dynamic sizes holds a few.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace castiron {

struct SizeClass {
  Expr condition = 1;
  std::vector<int64_t> typical_sizes;
  std::vector<std::vector<int64_t>> sample_sizes;  ///< See Schedule.
};

/// Classes by the row count of the largest fused matmul or convolution, smallest first. Each is tuned for its
/// most rows. Without rows that vary there is a single class, at the export's example.
std::vector<SizeClass> size_classes(const ir::Graph& graph, const std::vector<SizeSymbol>& symbols);

}  // namespace castiron
