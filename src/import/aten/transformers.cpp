// The fused ops of nn.MultiheadAttention's and nn.TransformerEncoderLayer's fast path.
#include <cmath>

#include "base/error.h"
#include "import/aten/layers.h"
#include "import/aten/matmuls.h"
#include "ir/attention_scores.h"

namespace castiron::aten {
namespace {

/// The argument "mask" as [batch, heads, queries, keys], each of which may be 1. What is not zero is hidden.
Value hidden_keys(const Call& call, const Shape& scores) {
  constexpr int64_t kKeyPadding = 1;
  Value mask = truth(call.value("mask"));
  if (mask.rank() == 2 && call.integer("mask_type", -1) == kKeyPadding) {
    mask = ir::reshape(mask, {mask.size(0), 1, 1, mask.size(1)});
  }
  const Value aligned = call.sizes().align(mask, scores);
  return ir::reshape(aligned, splice(aligned.shape(), 0, 0, Shape(4 - aligned.rank(), 1)));
}

struct Attended {
  Value output;   ///< [batch, queries, width]
  Value weights;  ///< [batch, heads, queries, keys], in the compute type.
};

/// Of three inputs of [batch, tokens, width]. Unlike in scaled_dot_product_attention, a query that sees no
/// key gives NaN.
Attended multi_head_attention(const Call& call, const std::array<Value, 3>& inputs, int64_t heads) {
  Sizes& sizes = call.sizes();
  const int64_t width = call.integer("embed_dim");
  if (heads < 1 || width % heads != 0) {
    fail("a width of {} does not divide into {} heads", width, heads);
  }
  const int64_t head_width = width / heads;
  const Value weight = sizes.conform(call.value("qkv_weight"), {3 * width, width});
  const Value bias = sizes.conform(call.value("qkv_bias"), {3 * width});
  require_rank("each input", std::min(inputs[0].rank(), inputs[1].rank()), 3);
  const auto projected = [&](int64_t part, const Expr& tokens) {
    const Value x = sizes.conform(inputs[part], {inputs[0].size(0), tokens, width});
    const Value y = project(x, ir::slice(weight, 0, part * width, width),
                            ir::slice(bias, 0, part * width, width), x.dtype(), sizes);
    return ir::reshape(y, {x.size(0), tokens, heads, head_width});
  };
  const Value q = projected(0, inputs[0].size(1));
  const Value k = projected(1, inputs[1].size(1));
  const Value v = projected(2, inputs[1].size(1));

  const ir::Attention options{.scale = 1 / std::sqrt(static_cast<double>(head_width))};
  const Value hidden =
      call.has("mask") ? hidden_keys(call, {q.size(0), heads, q.size(1), k.size(1)}) : Value();
  const Value mask = hidden ? additive_mask(~hidden) : Value();
  Value mixed = ir::attention(q, k, v, mask, options);
  if (hidden) {
    const Value sees_nothing = ir::transpose(ir::reduce(ReduceOp::Minimum, hidden, {3}), 1, 2);
    mixed = where(sees_nothing, constant_like(mixed, std::nan("")), mixed);
  }
  return {project(ir::reshape(mixed, {q.size(0), q.size(1), width}), call.value("proj_weight"),
                  call.value("proj_bias"), q.dtype(), sizes),
          ir::softmax(ir::attention_scores(q, k, mask, options), 3)};
}

Results native_multi_head_attention(const Call& call) {
  auto [output, weights] = multi_head_attention(
      call, {call.value("query"), call.value("key"), call.value("value")}, call.integer("num_head"));
  if (!call.flag("need_weights", true)) {
    return with_private_results(call, output);
  }
  if (call.flag("average_attn_weights", true)) {
    weights = without_axis(mean(weights, {1}), 1);
  }
  return std::vector{output, ir::convert(weights, output.dtype())};
}

Value encoder_layer(const Call& call) {
  Sizes& sizes = call.sizes();
  const Value source = call.value("src");
  const DType dtype = source.dtype();
  require_float("src", source);
  const auto norm = [&](const Value& x, int number) {
    const auto parameter = [&](std::string_view kind) {
      const Value value = call.value(fmt::format("norm_{}_{}", kind, number));
      return ir::convert(sizes.conform(value, {x.size(-1)}), compute_type(dtype));
    };
    const Value standard = standardize(ir::widen(x), {x.rank() - 1}, call.real("eps")).value;
    return ir::convert(standard * parameter("weight") + parameter("bias"), dtype);
  };
  const auto attend = [&](const Value& x) {
    return multi_head_attention(call, {x, x, x}, call.integer("num_heads")).output;
  };
  const auto feed_forward = [&](const Value& x) {
    const Value inner =
        ir::widen(project(x, call.value("ffn_weight_1"), call.value("ffn_bias_1"), dtype, sizes));
    const Value active = call.flag("use_gelu") ? gelu(inner) : maximum(inner, constant_like(inner, 0));
    return project(ir::convert(active, dtype), call.value("ffn_weight_2"), call.value("ffn_bias_2"), dtype,
                   sizes);
  };
  const auto residual = [&](const Value& x, int number, const auto& block) {
    const bool norm_first = call.flag("norm_first");
    const Value update = sizes.conform(block(norm_first ? norm(x, number) : x), x.shape());
    const Value added = ir::convert(ir::widen(x) + ir::widen(update), dtype);
    return norm_first ? added : norm(added, number);
  };
  require_rank("src", source.rank(), 3);
  return residual(residual(source, 1, attend), 2, feed_forward);
}

}  // namespace

void define_transformers(Operators& ops) {
  ops.define({"_native_multi_head_attention"}, native_multi_head_attention);
  ops.define({"_transformer_encoder_layer_fwd"}, encoder_layer);
}

}  // namespace castiron::aten
