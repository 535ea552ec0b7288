// Scaled dot-product attention.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// The argument `name` as [..., heads, tokens, width].
Value with_heads(const Call& call, std::string_view name) {
  const Value x = call.value(name);
  require_rank(name, x.rank(), 2);
  return x.rank() == 2 ? ir::reshape(x, splice(x.shape(), 0, 0, {1})) : x;
}

/// `x` broadcast to `batch` followed by `inner`, with `batch` then merged into one axis.
Value merge_batch(const Value& x, const Shape& batch, const Shape& inner, Sizes& sizes) {
  return ir::reshape(sizes.broadcast(x, splice(inner, 0, 0, batch)),
                     splice(inner, 0, 0, {element_count(batch)}));
}

Value additive_mask(const Value& mask) {
  if (mask.dtype() != DType::Bool) {
    return mask;
  }
  return where(mask, ir::constant(0.0, DType::Float32), ir::constant(-kInfinity, DType::Float32));
}

/// The primitive takes a constant scale. One that depends on the sizes goes into the queries instead, in the
/// compute type, because rounding them again would cost accuracy.
Value attend(const Call& call, const Value& q, const Value& k, const Value& v, const Value& bias) {
  const bool causal = call.flag("is_causal");
  const std::optional<int64_t> width = q.size(-1).constant();
  if (call.has("scale") ? call.is_constant("scale") : width.has_value()) {
    const double scale = call.real("scale", 1 / std::sqrt(static_cast<double>(width.value_or(1))));
    return ir::attention(q, k, v, bias, {.scale = scale, .causal = causal});
  }
  const Value queries = ir::widen(q);
  const Value scale =
      call.has("scale") ? call.scalar("scale", queries.dtype()) : rsqrt(size_like(queries, q.size(-1)));
  const Value mixed =
      ir::attention(queries * scale, ir::widen(k), ir::widen(v), bias, {.scale = 1, .causal = causal});
  return ir::convert(mixed, q.dtype());
}

Value scaled_dot_product_attention(const Call& call) {
  if (call.real("dropout_p", 0) != 0) {
    fail("Castiron does not support dropout in attention. Call eval() on the model, or pass dropout_p=0.");
  }
  Sizes& sizes = call.sizes();
  const Value q = with_heads(call, "query");
  const Value k = with_heads(call, "key");
  const Value v = with_heads(call, "value");

  Shape batch;
  for (const Value& x : {q, k, v}) {
    batch = sizes.broadcast_shapes(batch, Shape(x.shape().begin(), x.shape().end() - 3));
  }
  Expr heads = q.size(-3);
  Expr kv_heads = sizes.broadcast_shapes({k.size(-3)}, {v.size(-3)}).front();
  if (call.flag("enable_gqa")) {
    sizes.require_equal(mod(heads, kv_heads), 0);
  } else {
    heads = sizes.broadcast_shapes({heads}, {kv_heads}).front();
    kv_heads = kv_heads == 1 ? kv_heads : heads;  // One shared head is a single group.
  }
  const Expr& queries = q.size(-2);
  const Expr& keys = k.size(-2);
  sizes.require_equal(k.size(-1), q.size(-1));
  sizes.require_equal(v.size(-2), keys);

  const auto tokens_first = [&](const Value& x, const Shape& inner) {
    return ir::transpose(merge_batch(x, batch, inner, sizes), 1, 2);
  };
  Value bias;
  if (call.has("attn_mask")) {
    bias = merge_batch(additive_mask(call.value("attn_mask")), batch, {heads, queries, keys}, sizes);
  }
  const Value mixed = attend(call, tokens_first(q, {heads, queries, q.size(-1)}),
                             tokens_first(k, {kv_heads, keys, q.size(-1)}),
                             tokens_first(v, {kv_heads, keys, v.size(-1)}), bias);

  const bool has_heads =
      std::max({call.tensor("query").rank(), call.tensor("key").rank(), call.tensor("value").rank()}) > 2;
  const Shape inner = has_heads ? Shape{heads, queries, v.size(-1)} : Shape{queries, v.size(-1)};
  return ir::reshape(ir::transpose(mixed, 1, 2), splice(inner, 0, 0, batch));
}

}  // namespace

void define_attention(Operators& ops) {
  ops.define({"scaled_dot_product_attention"}, scaled_dot_product_attention);
}

}  // namespace castiron::aten
