// The experts' layers: castiron::grouped_linear, grouped_mlp, and the backward through its activation.
#include "base/error.h"
#include "import/aten/layers.h"
#include "import/fused/block_scaling.h"
#include "import/fused/expert_activations.h"
#include "import/fused/fused.h"
#include "ir/group_sums.h"
#include "ir/grouped_matmul.h"
#include "plan/grouped_epilogues.h"

namespace castiron::aten {
namespace {

/// What the operators share: tokens that are sorted by expert, and a recipe for their matmuls.
class Experts {
 public:
  Experts(const Call& call, const Value& tokens)
      : call_(&call),
        rows_(tokens.size(0)),
        dtype_(tokens.dtype()),
        groups_(Groups::of_counts(call.value("split_sizes"), rows_)),
        recipe_(call.has("recipe") ? &BlockFormat::named(call.text("recipe", "")) : nullptr) {}

  const Groups& groups() const { return groups_; }

  /// x[rows, k] and weight[experts, n, k] give [rows, n], in the compute type.
  Value project(const Value& x, const Value& given) const {
    const Value weight = call_->sizes().conform(given, {groups_.count(), given.size(1), x.size(1)});
    if (weight.dtype() != dtype_) {
      fail("the weights must be {}, as the tokens are, but are {}", name_of(dtype_), name_of(weight.dtype()));
    }
    if (recipe_ == nullptr) {
      return ir::matmul_by_row_groups(x, weight, groups_.ends(), compute_type(dtype_));
    }
    const auto [a, a_scale] = rounded(recipe_->has_global_scale ? ir::stored(groups_.masked(x, 0)) : x, 1);
    const auto [b, b_scale] = rounded_weight(weight);
    const Value product = ir::matmul_by_row_groups(a, b, groups_.ends(), DType::Float32);
    return ir::cast(a_scale ? product * (a_scale * b_scale) : product, compute_type(dtype_));
  }

  /// The bias `name` of each row's expert, [rows, n] in the compute type.
  Value bias(std::string_view name, const Expr& width) const {
    return ir::widen(groups_.rows_of(call_->sizes().conform(call_->value(name), {groups_.count(), width})));
  }

  /// `x`, plus that bias if there is one.
  Value biased(const Value& x, std::string_view name, bool is_weighted = false) const {
    if (!call_->has(name)) {
      return x;
    }
    const Value term = bias(name, x.size(1));
    return x + groups_.masked(is_weighted ? weighted(term) : term, 0);
  }

  /// Each row of `x` times its probability.
  Value weighted(const Value& x) const {
    if (!call_->has("probs")) {
      return x;
    }
    return x * along_axis(ir::cast(call_->sizes().conform(call_->value("probs"), {rows_}), x.dtype()), 0, 2);
  }

 private:
  /// `x` as the recipe's format holds it, in bfloat16 but for the global scale, and that scale.
  std::pair<Value, Value> rounded(const Value& x, int axis) const {
    const BlockLayout layout(x.shape(), axis, recipe_->block, /*is_swizzled=*/false);
    const Quantized quantized = quantize(x, *recipe_, layout);
    return {ir::convert(expand(quantized.elements, quantized.scales, *recipe_, layout), DType::BFloat16),
            quantized.global_scale};
  }

  /// A transposed weight is rounded where it lies, which saves moving it.
  std::pair<Value, Value> rounded_weight(const Value& weight) const {
    const Value flipped = ir::transpose(weight, 1, 2);
    if (flipped.as<ir::Reindex>() != nullptr) {
      return rounded(weight, 2);
    }
    const auto [values, scale] = rounded(flipped, 1);
    return {ir::transpose(values, 1, 2), scale};
  }

  const Call* call_;
  Expr rows_;
  DType dtype_;
  Groups groups_;
  const BlockFormat* recipe_;
};

/// Along each row. A matmul's epilogue can take the first round.
Value row_sums(const Value& x) {
  if (!provably_divisible(x.size(1), kSummedColumns)) {
    return sum_along(x, 1);
  }
  const Value runs = ir::reshape(x, {x.size(0), floor_div(x.size(1), kSummedColumns), kSummedColumns});
  return sum_along(ir::stored(sum_along(runs, 2)), 1);
}

Results grouped_linear(const Call& call) {
  const Value x = call.value("x");
  const Experts experts(call, x);
  return ir::stored(ir::convert(experts.biased(experts.project(x, call.value("weight")), "bias"), x.dtype()));
}

Results grouped_mlp(const Call& call) {
  const Value x = call.value("x");
  const Experts experts(call, x);
  // Rounded even where it is not stored, so that training and inference agree.
  Value inner = ir::cast(experts.biased(experts.project(x, call.value("w1")), "b1"), x.dtype());
  const bool keeps_inner = call.flag("keep_inner");
  inner = keeps_inner ? ir::stored(inner) : inner;
  const Value hidden = ir::convert(experts.weighted(ExpertActivation(call, inner).output()), x.dtype());
  const Value y = experts.biased(experts.project(hidden, call.value("w2")), "b2", call.flag("scale_bias"));
  return std::vector{ir::stored(ir::convert(y, x.dtype())), keeps_inner ? inner : ir::slice(inner, 0, 0, 0)};
}

/// Gives the gradient of `inner`, the second layer's input again, and the gradients of `probs` and of `b1`.
Results grouped_activation_backward(const Call& call) {
  const Value dy = call.value("dy");
  const Experts experts(call, dy);
  const Value inner = call.value("inner");
  const ExpertActivation activation(call, call.sizes().conform(inner, {dy.size(0), inner.size(1)}));
  const Value& hidden = activation.output();
  const Value d_hidden =
      call.sizes().conform(experts.project(dy, ir::transpose(call.value("w2"), 1, 2)), hidden.shape());

  Value d_probs = ir::constant(0.0, dy.dtype(), {0});
  if (call.has("probs")) {
    d_probs = row_sums(d_hidden * hidden);
    if (call.has("scaled_bias")) {
      d_probs = d_probs + sum_along(ir::widen(dy) * experts.bias("scaled_bias", dy.size(1)), 1);
    }
    d_probs = ir::cast(experts.groups().masked(d_probs, 0), call.value("probs").dtype());
  }
  const Value d_inner = activation.input_gradient(experts.weighted(d_hidden));
  const Value d_bias = call.flag("has_bias") ? ir::sum_groups_of_rows(d_inner, experts.groups().ends())
                                             : ir::constant(0.0, dy.dtype(), {0});
  return std::vector{d_inner, ir::convert(experts.weighted(hidden), dy.dtype()), d_probs, d_bias};
}

}  // namespace

void define_grouped_mlp(Operators& ops) {
  ops.define({"torch.ops.castiron.grouped_linear.default"}, grouped_linear);
  ops.define({"torch.ops.castiron.grouped_mlp.default"}, grouped_mlp);
  ops.define({"torch.ops.castiron.grouped_activation_backward.default"}, grouped_activation_backward);
}

}  // namespace castiron::aten
