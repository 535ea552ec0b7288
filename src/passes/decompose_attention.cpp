#include "ir/attention_scores.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

Value decompose(const Value& node, const ir::Attention& options) {
  const Value bias = node->inputs.size() > 3 ? node.input(3) : Value();
  const Value scores = ir::attention_scores(node.input(0), node.input(1), bias, options);
  return ir::convert(ir::mix_values(ir::softmax(scores, 3, /*safe=*/true), node.input(2)), node.dtype());
}

}  // namespace

ir::Graph decompose_attention(const ir::Graph& graph, const Capabilities& capabilities) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    const auto* options = node.as<ir::Attention>();
    return options == nullptr || capabilities.fuses_attention(node) ? node : decompose(node, *options);
  });
}

}  // namespace castiron
