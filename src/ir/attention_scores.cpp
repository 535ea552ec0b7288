#include "ir/attention_scores.h"

#include <limits>

#include "ir/builder.h"

namespace castiron::ir {
namespace {

// [batch, tokens, own heads, width] to [batch * heads, tokens, width], repeating grouped heads.
Value by_head(const Value& x, const Expr& heads) {
  const Shape shape{x.size(0), heads, x.size(1), x.size(3)};
  const Shape at = coordinates_of(shape);
  const Expr own_head = floor_div(at[1], max(floor_div(heads, max(x.size(2), 1)), 1));
  const Value repeated = reindex(x, shape, {at[0], at[2], own_head, at[3]});
  return reshape(repeated, {x.size(0) * heads, x.size(1), x.size(3)});
}

}  // namespace

Value attention_scores(const Value& q, const Value& k, const Value& bias, const Attention& options) {
  const Expr& heads = q.size(2);
  const Shape square{q.size(1), k.size(1)};
  const Value products = matmul(by_head(q, heads), by_head(k, heads), {}, compute_type(q.dtype()));
  const DType dtype = products.dtype();
  Value scores = reshape(products, {q.size(0), heads, square[0], square[1]}) * constant(options.scale, dtype);
  if (bias) {
    scores = scores + convert(bias, dtype);
  }
  if (!options.causal) {
    return scores;
  }
  const Shape at = coordinates_of(square);
  const Value visible = elementwise(ScalarOp::LessEqual, {iota(at[1], square), iota(at[0], square)});
  return where(visible, scores, constant(-std::numeric_limits<double>::infinity(), dtype));
}

Value mix_values(const Value& weights, const Value& v) {
  const Expr& heads = weights.size(1);
  const Value rows = reshape(weights, {weights.size(0) * heads, weights.size(2), weights.size(3)});
  const Value mixed =
      matmul(rows, transpose(by_head(convert(v, rows.dtype()), heads), 1, 2), {}, compute_type(v.dtype()));
  return transpose(reshape(mixed, {weights.size(0), heads, weights.size(2), v.size(3)}), 1, 2);
}

}  // namespace castiron::ir
