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

/// An operand, with its tokens first.
struct TokenMatrix {
  Value values;
  // If it is quantised.
  Value data = {};
  Value scales = {};  ///< Plain and decoded.
  std::optional<BlockLayout> layout = {};

  ir::ScaledOperand scaled(const Value& starts) const {
    const int run = ir::scaled_run(data.dtype());
    return {data, ir::convert(layout.value().scales_of_runs(scales, run), DType::BFloat16),
            layout.value().first_runs(starts, run)};
  }
};

/// The argument `name`, whose tokens run along `axis`.
TokenMatrix operand(const Call& call, const std::string& name, int axis) {
  const auto tokens_first = [&](const Value& x) { return ir::transpose(x, 0, axis); };
  const auto in_order = [&](const Value& x) {
    return call.flag("ragged") ? from_ragged(x, Groups::of_ends(call.value("offsets"), x.size(0))) : x;
  };
  const Value data = tokens_first(call.value(name));
  if (!call.has("format")) {
    return {in_order(data)};
  }
  const BlockFormat& format = BlockFormat::named(call.text("format", ""));
  const Value elements = in_order(unpacked(data, 0, format));
  const bool is_swizzled = call.flag(name + "_swizzled");
  const Value ends = call.optional_value(call.flag("blocks_at_offsets") ? "offsets" : name + "_offsets");
  const BlockLayout layout(elements.shape(), 0, format.block, is_swizzled, ends);
  const Value stored = call.value(name + "_scales");
  const Value scales = layout.plain_form(is_swizzled ? stored : tokens_first(stored), call.sizes());
  return {ir::convert(expand(elements, scales, format, layout), DType::BFloat16),
          call.flag("ragged") ? packed(elements, 0, format) : data, decode_scale(scales, format), layout};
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
  const TokenMatrix a = operand(call, "a", 1);
  const TokenMatrix b = operand(call, "b", 0);
  Value sums = sums_over_tokens(call, a.values, b.values);
  // Blocks that start afresh at other offsets could change anywhere within a run.
  if (a.layout && !call.has("a_offsets") && !call.has("b_offsets")) {
    const Groups groups = Groups::of_ends(call.value("offsets"), a.values.size(0));
    const Value starts = ir::slice(groups.bounds(), 0, 0, groups.count());
    sums = ir::with_scaled_operands(sums, a.scaled(starts), b.scaled(starts),
                                    a.layout->origins(starts, ir::scaled_run(a.data.dtype())));
  }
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
