#include <algorithm>

#include "ir/attention_scores.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

Value decompose(const Value& node, const ir::Attention& options, bool multiplies_halves) {
  const Value bias = node->inputs.size() > 3 ? node.input(3) : Value();
  const Value scores = ir::attention_scores(node.input(0), node.input(1), bias, options);
  const Value weights = ir::softmax(scores, 3, /*safe=*/true);
  if (!multiplies_halves) {
    return ir::convert(ir::mix_values(weights, node.input(2)), node.dtype());
  }
  // PyTorch's fused kernels round the weights too. Unscaled, those of a long row would be subnormal.
  const Value scale = ir::constant(0x1p14, weights.dtype());
  const Value mixed = ir::mix_values(ir::convert(weights * scale, node.dtype()), node.input(2));
  return ir::convert(mixed / scale, node.dtype());
}

}  // namespace

ir::Graph decompose_attention(const ir::Graph& graph, const Capabilities& capabilities) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    const auto* options = node.as<ir::Attention>();
    if (options == nullptr || capabilities.fuses_attention(node)) {
      return node;
    }
    const bool has_dtype = std::ranges::count(capabilities.library_matmul_dtypes, node.dtype()) > 0;
    return decompose(node, *options, has_dtype && is_half(node.dtype()));
  });
}

}  // namespace castiron
