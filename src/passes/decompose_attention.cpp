#include <limits>

#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

// [batch, tokens, own heads, width] to [batch * heads, tokens, width], repeating grouped heads.
Value by_head(const Value& x, const Expr& heads) {
  const Shape shape{x.size(0), heads, x.size(1), x.size(3)};
  const Shape at = coordinates_of(shape);
  const Expr own_head = floor_div(at[1], floor_div(heads, x.size(2)));
  const Value repeated = ir::reindex(ir::widen(x), shape, {at[0], at[2], own_head, at[3]});
  return ir::reshape(repeated, {x.size(0) * heads, x.size(1), x.size(3)});
}

Value decompose(const Value& node, const ir::Attention& options) {
  const Expr& batch = node.size(0);
  const Expr& queries = node.size(1);
  const Expr& heads = node.size(2);
  const Value q = by_head(node.input(0), heads);
  const Value k = by_head(node.input(1), heads);
  const Value v = by_head(node.input(2), heads);
  const Expr& keys = k.size(1);
  const DType dtype = q.dtype();

  Value scores =
      ir::reshape(ir::matmul(q, k), {batch, heads, queries, keys}) * ir::constant(options.scale, dtype);
  if (node->inputs.size() > 3) {
    scores = scores + ir::convert(node.input(3), dtype);
  }
  if (options.causal) {
    const Shape square{queries, keys};
    const Shape at = coordinates_of(square);
    const Value visible =
        ir::elementwise(ir::ScalarOp::LessEqual, {ir::iota(at[1], square), ir::iota(at[0], square)});
    scores = ir::where(visible, scores, ir::constant(-std::numeric_limits<double>::infinity(), dtype));
  }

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
