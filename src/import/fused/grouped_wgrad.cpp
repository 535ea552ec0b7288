// The gradients of the experts' weights and biases: sums over each expert's tokens.
#include "base/error.h"
#include "import/aten/layers.h"
#include "import/fused/block_scaling.h"
#include "import/fused/fused.h"
#include "ir/grouped_matmul.h"

namespace castiron::aten {
namespace {

/// `x` is [tokens, width], but its memory, in the order [width, tokens], holds one such matrix after another:
/// each expert's own.
Value from_ragged(const Value& x, const Groups& groups) {
  const Value bounds = ir::stored(groups.bounds());
  const Value group = ir::group_of_each(groups.ends(), x.size(0));
  const auto by_token = [](const Value& values) { return along_axis(ir::stored(values), 0, 2); };
  const Value start = lookup(bounds, group);
  const Value first = by_token(start * ir::iota(x.size(1) - 1) + counting(x.size(0)));
  const Value position = first + counting(x.size(1)) * by_token(lookup(bounds, group + 1) - start);
  return lookup(flattened(ir::transpose(x, 0, 1)), position);
}

/// The operand `name`, whose tokens run along `axis`, as [tokens, width].
Value operand(const Call& call, const std::string& name, int axis) {
  const BlockFormat* format = call.has("format") ? &BlockFormat::named(call.text("format", "")) : nullptr;
  const auto tokens_first = [&](const Value& x) { return ir::transpose(x, 0, axis); };
  Value x = tokens_first(call.value(name));
  x = format != nullptr ? unpacked(x, 0, *format) : x;
  if (call.flag("ragged")) {
    x = from_ragged(x, Groups::of_ends(call.value("offsets"), x.size(0)));
  }
  if (format == nullptr) {
    return x;
  }
  const bool is_swizzled = call.flag(name + "_swizzled");
  const BlockLayout layout(x.shape(), 0, format->block, is_swizzled, call.optional_value(name + "_offsets"));
  const Value scales = call.value(name + "_scales");
  const Value plain = layout.plain_form(is_swizzled ? scales : tokens_first(scales), call.sizes());
  return ir::convert(expand(x, plain, *format, layout), DType::BFloat16);
}

/// a[tokens, m] and b[tokens, n] give [experts, m, n], in the compute type.
Value sums_over_tokens(const Call& call, const Value& a, const Value& b) {
  if (a.dtype() != b.dtype()) {
    fail("'b' must be {}, as 'a' is, but is {}", name_of(a.dtype()), name_of(b.dtype()));
  }
  const Value columns = ir::transpose(call.sizes().conform(b, {a.size(0), b.size(1)}), 0, 1);
  return ir::matmul_by_depth_groups(ir::transpose(a, 0, 1), columns,
                                    Groups::of_ends(call.value("offsets"), a.size(0)).ends(),
                                    compute_type(a.dtype()));
}

Value weight_gradient(const Call& call) {
  const Value sums = sums_over_tokens(call, operand(call, "a", 1), operand(call, "b", 0));
  Value factor;
  for (const Value& given : call.values("factors")) {
    const Value each = ir::cast(call.sizes().broadcast(given, {sums.size(0)}), sums.dtype());
    factor = factor ? factor * each : each;
  }
  return factor ? sums * along_axis(factor, 0, 3) : sums;
}

/// `out` is one tensor for all the experts, or a matrix for each.
Results weight_gradient_into(const Call& call) {
  const std::vector<Tensor> outs = call.tensors("out");
  const bool accumulates = call.flag("accumulate");
  const bool is_dense = outs.size() == 1 && outs[0].rank() == 3;
  Value gradient = weight_gradient(call);
  if (!is_dense) {
    call.sizes().require_equal(gradient.size(0), std::ssize(outs));
  }
  for (int expert = 0; expert < std::ssize(outs); ++expert) {
    const Tensor& out = outs[expert];
    const Value own = is_dense ? gradient : without_axis(ir::slice(gradient, 0, expert, 1), 0);
    const Value update = ir::cast(call.sizes().conform(own, out.shape()), compute_type(out.dtype()));
    out.write(ir::convert(accumulates ? ir::widen(out.read()) + update : update, out.dtype()));
  }
  return {};
}

/// The sum of each expert's rows of `dy`, weighted by `probs` if there are any.
Results bias_gradient(const Call& call) {
  const Value dy = call.value("dy");
  const Shape column{dy.size(0), 1};
  Value weights = ir::constant(1.0, dy.dtype(), column);
  if (call.has("probs")) {
    // What rounding a probability to dy's dtype loses goes in a second column.
    const Value exact = ir::reshape(call.sizes().conform(call.value("probs"), {dy.size(0)}), column);
    const Value rounded = ir::cast(exact, dy.dtype());
    const Value lost = ir::widen(exact) - ir::cast(rounded, compute_type(exact.dtype()));
    weights = ir::concat({rounded, ir::cast(lost, dy.dtype())}, 1);
  }
  return ir::cast(sum_along(sums_over_tokens(call, weights, dy), 1), dy.dtype());
}

}  // namespace

void define_grouped_wgrad(Operators& ops) {
  ops.define({"torch.ops.castiron.grouped_wgrad.default"}, [](const Call& call) {
    return ir::stored(ir::convert(weight_gradient(call), call.result_record().dtype));
  });
  ops.define({"torch.ops.castiron.grouped_wgrad_into.default"}, weight_gradient_into);
  ops.allow_float8(
      {"torch.ops.castiron.grouped_wgrad.default", "torch.ops.castiron.grouped_wgrad_into.default"});
  ops.define({"torch.ops.castiron.grouped_bias_grad.default"}, bias_gradient);
}

}  // namespace castiron::aten
