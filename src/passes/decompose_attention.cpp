#include "ir/attention_scores.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

Value decompose(const Value& node, const ir::Attention& options) {
  const Expr& batch = node.size(0);
  const Expr& queries = node.size(1);
  const Expr& heads = node.size(2);
  const Expr& keys = node.input(1).size(1);
  const Value bias = node->inputs.size() > 3 ? node.input(3) : Value();
  const Value scores = ir::attention_scores(node.input(0), node.input(1), bias, options);
  const Value v = ir::by_head(node.input(2), heads);
  const Value weights = ir::reshape(ir::softmax(scores, 3, /*safe=*/true), {batch * heads, queries, keys});
  const Value mixed =
      ir::reshape(ir::matmul(weights, ir::transpose(v, 1, 2)), {batch, heads, queries, node.size(3)});
  return ir::convert(ir::transpose(mixed, 1, 2), node.dtype());
}

}  // namespace

ir::Graph decompose_attention(const ir::Graph& graph, const Capabilities& capabilities) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    const auto* options = node.as<ir::Attention>();
    return options == nullptr || capabilities.fuses_attention(node) ? node : decompose(node, *options);
  });
}

}  // namespace castiron
