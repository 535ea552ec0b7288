#include <unordered_set>

#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/followers.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

// The last of the elementwise ops that alone follow `matmul`, of those that take no more room than it does.
Value end_of_epilogue(const Value& matmul, const ir::Users& users) {
  Value end = matmul;
  for (Value value = matmul; users.at(value.node()).size() == 1;) {
    const Value user = users.at(value.node()).front();
    const bool is_elementwise = user && user.as<ir::Elementwise>() != nullptr;
    if (!is_elementwise && (!user || ir::without_reshape(user) != value)) {
      break;
    }
    value = user;
    if (is_elementwise && size_of(value.dtype()) <= size_of(matmul.dtype())) {
      end = value;
    }
  }
  return end;
}

}  // namespace

ir::Graph finish_in_epilogues(const ir::Graph& graph) {
  const ir::Users users = ir::users_of(graph);
  std::unordered_set<const ir::Node*> ends;
  for (const Value& node : ir::sorted_nodes(graph)) {
    if (const auto* matmul = node.as<ir::Matmul>(); matmul != nullptr && matmul->fused) {
      if (const Value end = end_of_epilogue(node, users); end != node && feeds_reduction(end, users)) {
        ends.insert(end.node());
      }
    }
  }
  return ir::rewrite(graph, [&](const Value& node, const Value& original) {
    return ends.contains(original.node()) ? ir::stored(node) : node;
  });
}

}  // namespace castiron
