#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

// [batch, places..., channels, taps...] to [groups, all places, taps * channels of a group].
Value as_rows(const Value& windows, const Value& weight, int64_t groups) {
  const int channel_axis = weight.rank() - 1;
  const Expr places = element_count(std::span(windows.shape()).first(channel_axis));
  const Expr taps = element_count(std::span(windows.shape()).subspan(channel_axis + 1));
  const Value grouped = ir::reshape(windows, {places, groups, weight.size(-1), taps});
  return ir::reshape(ir::permute(grouped, {1, 0, 3, 2}), {groups, places, taps * weight.size(-1)});
}

// With one channel in each group there is nothing for a matmul to do: this is a sum over the taps.
Value depthwise(const Value& rows, const Value& filters) {
  const Shape shape{rows.size(1), rows.size(0), filters.size(1), rows.size(2)};
  const Shape at = coordinates_of(shape);
  const Value terms = ir::widen(ir::reindex(rows, shape, {at[1], at[0], at[3]})) * ir::widen(filters);
  return ir::reduce(ir::ReduceOp::Sum, terms, {3});
}

Value decompose(const Value& node, const ir::Convolution& options) {
  const Value& weight = node.input(1);
  const Value bias = node->inputs.size() > 2 ? node.input(2) : Value();
  const Shape taps(weight.shape().begin() + 1, weight.shape().end() - 1);
  const Value windows =
      ir::unfold_windows(node.input(0), 1, taps, options.windows, ir::constant(0.0, node.dtype()));
  const Value rows = as_rows(windows, weight, options.groups);
  const Value filters =
      ir::reshape(weight, {options.groups, floor_div(weight.size(0), options.groups), rows.size(2)});
  if (options.groups == 1) {
    return ir::reshape(ir::matmul(rows, filters, bias), node.shape());
  }

  const Value sums =
      weight.size(-1) == 1 ? depthwise(rows, filters) : ir::transpose(ir::matmul(rows, filters), 0, 1);
  const Value result = ir::reshape(sums, node.shape());
  return ir::convert(bias ? ir::widen(result) + ir::widen(bias) : result, node.dtype());
}

}  // namespace

ir::Graph decompose_convolutions(const ir::Graph& graph) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    const auto* options = node.as<ir::Convolution>();
    return options != nullptr ? decompose(node, *options) : node;
  });
}

}  // namespace castiron
