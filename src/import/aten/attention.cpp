// Scaled dot-product attention, and the ops of PyTorch's kernels for it.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "import/aten/layers.h"
#include "import/aten/random.h"
#include "ir/attention_scores.h"
#include "ir/taps.h"

namespace castiron::aten {
namespace {

/// Which keys a query may see, beside what a mask says.
enum class Causality : uint8_t {
  None,
  FromFirstKey,  ///< Query `i` sees keys 0 to `i`.
  FromLastKey,   ///< The last query sees all keys, and each before it one fewer.
};

/// What the ops spell differently.
struct Form {
  std::string_view mask = "attn_mask";
  Causality causality = Causality::None;
  bool groups_queries = false;
  bool has_tokens_first = false;  ///< Operands are [batch, tokens, heads, width].
};

Causality if_causal(const Call& call, Causality causality = Causality::FromFirstKey) {
  return call.flag("is_causal") ? causality : Causality::None;
}

/// `x` broadcast to `batch` followed by `inner`, with `batch` then merged into one axis.
Value merge_batch(const Value& x, const Shape& batch, const Shape& inner, Sizes& sizes) {
  return ir::reshape(sizes.broadcast(x, splice(inner, 0, 0, batch)),
                     splice(inner, 0, 0, {element_count(batch)}));
}

/// One call, with its operands in the primitive's form.
class Attention {
 public:
  Attention(const Call& call, const Form& form) : form_(form) {
    read_operands(call);
    read_mask(call);
    read_scale(call);
    if (call.has("dropout_mask")) {
      fail("Castiron does not support a given 'dropout_mask'");
    }
    if (const double dropout = call.real("dropout_p", 0); dropout != 0) {
      thinned_weights_ = random_dropout(call, ir::softmax(scores(), 3, /*safe=*/true), dropout);
    }
  }

  Value output() const {
    const Value mixed = ir::convert(
        thinned_weights_ ? ir::mix_values(thinned_weights_, v_) : ir::attention(q_, k_, v_, bias_, options_),
        dtype_);
    return with_batch(form_.has_tokens_first ? mixed : ir::transpose(mixed, 1, 2));
  }

  /// [..., heads, queries, keys]
  Value weights() const {
    const Value all = thinned_weights_ ? thinned_weights_ : ir::softmax(scores(), 3, /*safe=*/true);
    return with_batch(ir::convert(all, dtype_));
  }

  /// [batch, heads, queries], in the compute type. A query that sees no key gives `if_blind`.
  Value log_sum_exp(double if_blind) const {
    const Value all = scores();
    const Value peak = ir::reduce(ReduceOp::Maximum, all, {3});
    const Value result = where(equal(peak, constant_like(peak, -kInfinity)), constant_like(peak, if_blind),
                               peak + log(sum(exp(all - peak), {3})));
    return without_axis(result, 3);
  }

  Expr queries() const { return q_.size(1); }
  Expr keys() const { return k_.size(1); }

 private:
  Value scores() const { return ir::attention_scores(q_, k_, bias_, options_); }

  /// Gives x[batch, a, b, c] the leading axes of the operands.
  Value with_batch(const Value& x) const {
    return ir::reshape(x, splice(x.shape(), 0, has_heads_ ? 1 : 2, batch_));
  }

  /// The argument `name` as [..., heads, tokens, width].
  Value operand(const Call& call, std::string_view name) {
    const Value x = call.value(name);
    require_rank(name, x.rank(), form_.has_tokens_first ? 4 : 2);
    require_float(name, x);
    if (x.dtype() != dtype_) {
      fail("'{}' is {}, but 'query' is {}", name, name_of(x.dtype()), name_of(dtype_));
    }
    if (x.rank() == 2) {
      return ir::reshape(x, splice(x.shape(), 0, 0, {1}));
    }
    has_heads_ = true;
    return form_.has_tokens_first ? ir::transpose(x, 1, 2) : x;
  }

  void read_operands(const Call& call) {
    Sizes& sizes = call.sizes();
    dtype_ = call.tensor("query").dtype();
    const Value q = operand(call, "query");
    const Value k = operand(call, "key");
    const Value v = operand(call, "value");
    for (const Value& x : {q, k, v}) {
      batch_ = sizes.broadcast_shapes(batch_, Shape(x.shape().begin(), x.shape().end() - 3));
    }
    Expr heads = q.size(-3);
    Expr kv_heads = sizes.broadcast_shapes({k.size(-3)}, {v.size(-3)}).front();
    if (form_.groups_queries) {
      sizes.require_equal(mod(heads, kv_heads), 0);
    } else {
      heads = sizes.broadcast_shapes({heads}, {kv_heads}).front();
      kv_heads = kv_heads == 1 ? kv_heads : heads;  // One shared head is a single group.
    }
    sizes.require_equal(k.size(-1), q.size(-1));
    sizes.require_equal(v.size(-2), k.size(-2));
    const auto tokens_first = [&](const Value& x, const Shape& inner) {
      return ir::transpose(merge_batch(x, batch_, inner, sizes), 1, 2);
    };
    q_ = tokens_first(q, {heads, q.size(-2), q.size(-1)});
    k_ = tokens_first(k, {kv_heads, k.size(-2), q.size(-1)});
    v_ = tokens_first(v, {kv_heads, k.size(-2), v.size(-1)});
  }

  void read_mask(const Call& call) {
    const Shape square{queries(), keys()};
    if (call.has(form_.mask)) {
      const Shape inner = splice(square, 0, 0, {q_.size(2)});
      bias_ = merge_batch(additive_mask(call.value(form_.mask)), batch_, inner, call.sizes());
    }
    if (form_.causality == Causality::FromLastKey && queries() != keys()) {
      const Shape at = coordinates_of(square);
      const Value visible = ir::mask(1 - is_less(at[0] + keys() - queries(), at[1]), square);
      bias_ = bias_ ? where(visible, bias_, constant_like(bias_, -kInfinity)) : additive_mask(visible);
    } else {
      options_.causal = form_.causality != Causality::None;
    }
  }

  /// The primitive takes a constant scale. One that depends on the sizes goes into the queries instead, in
  /// the compute type, because rounding them again would cost accuracy.
  void read_scale(const Call& call) {
    const std::optional<int64_t> width = q_.size(-1).constant();
    if (call.has("scale") ? call.is_constant("scale") : width.has_value()) {
      const int64_t terms = std::max<int64_t>(width.value_or(1), 1);
      options_.scale = call.real("scale", 1 / std::sqrt(static_cast<double>(terms)));
      return;
    }
    q_ = ir::widen(q_);
    q_ = q_ * (call.has("scale") ? call.scalar("scale", q_.dtype()) : rsqrt(size_like(q_, q_.size(-1))));
    k_ = ir::widen(k_);
    v_ = ir::widen(v_);
  }

  Form form_;
  DType dtype_ = DType::Float32;
  Shape batch_;
  bool has_heads_ = false;
  Value q_;
  Value k_;
  Value v_;
  Value bias_;
  Value thinned_weights_;  ///< Only with dropout.
  ir::Attention options_;
};

Attention general_attention(const Call& call) {
  return {call, {.causality = if_causal(call), .groups_queries = call.flag("enable_gqa")}};
}

std::vector<Value> math_attention(const Call& call) {
  if (call.has("attn_mask") && call.tensor("attn_mask").dtype() == DType::Bool) {
    fail("this op takes only an additive mask");
  }
  const Attention attention = general_attention(call);
  return {attention.output(), attention.weights()};
}

std::vector<Value> cpu_flash_attention(const Call& call) {
  const Attention attention(call, {.causality = if_causal(call), .groups_queries = true});
  return {attention.output(), attention.log_sum_exp(0)};
}

/// The results of the flash and cuDNN ops.
Results with_lengths(const Call& call, const Attention& attention, const Value& log_sum_exp) {
  constexpr size_t kQueriesPosition = 4;
  Results results = std::vector{attention.output()};
  if (log_sum_exp) {
    results.objects.emplace_back(Tensor(log_sum_exp));
  }
  results = with_private_results(call, results, kQueriesPosition);
  results.objects.insert(results.objects.end(), {attention.queries(), attention.keys()});
  return with_private_results(call, results);
}

Results flash_attention(const Call& call) {
  const Attention attention(call,
                            {.causality = if_causal(call, Causality::FromLastKey), .groups_queries = true});
  return with_lengths(call, attention, attention.log_sum_exp(kInfinity));
}

Results cudnn_attention(const Call& call) {
  const Attention attention(call,
                            {.mask = "attn_bias", .causality = if_causal(call), .groups_queries = true});
  const Value sums = attention.log_sum_exp(-kInfinity);
  const Value column = ir::reshape(sums, splice(sums.shape(), 3, 0, {1}));
  return with_lengths(call, attention, call.flag("compute_log_sumexp") ? column : Value());
}

Results efficient_attention(const Call& call, const Form& form) {
  const Attention attention(call, form);
  std::vector<Value> results{attention.output()};
  if (call.flag("compute_log_sumexp")) {
    constexpr int64_t kAlignment = 32;
    const Value sums = attention.log_sum_exp(0);
    results.push_back(
        ir::pad(sums, 2, 0, mod(-attention.queries(), kAlignment), constant_like(sums, kInfinity)));
  }
  return with_private_results(call, results);
}

/// What torch.nn.attention.bias calls.
Results efficient_attention_forward(const Call& call) {
  const int64_t mask_type = call.integer("custom_mask_type");
  if (call.has("cu_seqlens_q") || call.has("seqlen_k") || call.has("window_size") || mask_type < 0 ||
      mask_type > 2) {
    fail("Castiron supports neither packed sequences nor windows in this op");
  }
  return efficient_attention(
      call, {.mask = "bias", .causality = static_cast<Causality>(mask_type), .has_tokens_first = true});
}

}  // namespace

void define_attention(Operators& ops) {
  ops.define({"scaled_dot_product_attention"},
             [](const Call& call) { return general_attention(call).output(); });
  ops.define({"_scaled_dot_product_attention_math"}, math_attention);
  ops.define({"_scaled_dot_product_flash_attention_for_cpu"}, cpu_flash_attention);
  ops.define({"_scaled_dot_product_flash_attention"}, flash_attention);
  ops.define({"_scaled_dot_product_cudnn_attention"}, cudnn_attention);
  ops.define({"_scaled_dot_product_efficient_attention"}, [](const Call& call) {
    return efficient_attention(call, {.mask = "attn_bias", .causality = if_causal(call)});
  });
  ops.define({"_efficient_attention_forward"}, efficient_attention_forward);
}

}  // namespace castiron::aten
