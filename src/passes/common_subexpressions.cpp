#include <algorithm>
#include <map>
#include <tuple>

#include "passes/passes.h"

namespace castiron {

ir::Graph eliminate_common_subexpressions(const ir::Graph& graph) {
  // Sources are many and have no inputs to tell them apart, so their buffer is part of the key.
  using Key = std::tuple<std::vector<ir::Value>, Buffer, DType, Shape>;
  std::map<Key, std::vector<ir::Value>> seen;

  return ir::rewrite(graph, [&](const ir::Value& node, const ir::Value&) {
    const auto* source = node.as<ir::Source>();
    const Key key{node->inputs, source != nullptr ? source->buffer : Buffer{}, node.dtype(), node.shape()};
    std::vector<ir::Value>& candidates = seen[key];
    const auto twin =
        std::ranges::find_if(candidates, [&](const ir::Value& other) { return other->op == node->op; });
    return twin != candidates.end() ? *twin : candidates.emplace_back(node);
  });
}

}  // namespace castiron
