#include "ir/builder.h"
#include "ir/taps.h"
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

Shape taps_of(const Value& weight) {
  return {weight.shape().begin() + 1, weight.shape().end() - 1};
}

// With one channel in each group there is nothing for a matmul to do: this is a sum over the taps.
Value depthwise(const Value& node, const ir::Convolution& options) {
  const Value x = ir::widen(node.input(0));
  // With the filters last, neighbouring channels read neighbouring weights.
  const Expr& filters = node.size(-1);
  const Shape taps = taps_of(node.input(1));
  const Value weight =
      ir::stored(ir::transpose(ir::reshape(node.input(1), {filters, element_count(taps)}), 0, 1));

  const auto product = [&](const Shape& domain, const Shape& tap) {
    const Shape at = coordinates_of(domain);
    const Expr& filter = at[node.rank() - 1];
    Shape index{at[0]};
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      const ir::Window& window = options.windows[axis];
      index.push_back(at[axis + 1] * window.stride + tap[axis] * window.dilation - window.pad_before);
    }
    index.push_back(floor_div(filter, floor_div(filters, options.groups)));
    return ir::reindex_or(x, domain, index, ir::constant(0.0, x.dtype())) *
           ir::widen(ir::reindex(weight, domain, {flatten(tap, taps), filter}));
  };
  return ir::reduce_taps(ir::ReduceOp::Sum, node.shape(), taps, product);
}

// A matmul for each group, over the unfolded windows.
Value unfolded(const Value& node, const ir::Convolution& options, const Value& bias, bool tf32) {
  const Value& weight = node.input(1);
  const Value windows =
      ir::unfold_windows(node.input(0), 1, taps_of(weight), options.windows, ir::constant(0.0, node.dtype()));
  const Value rows = as_rows(windows, weight, options.groups);
  const Value filters =
      ir::reshape(weight, {options.groups, floor_div(weight.size(0), options.groups), rows.size(2)});
  return ir::reshape(ir::transpose(ir::with_tf32(ir::matmul(rows, filters, bias), tf32), 0, 1), node.shape());
}

// A matmul gives what each pixel adds to every tap of its window, and the windows are then added up.
Value folded(const Value& node, const ir::Convolution& options, bool tf32) {
  const Value& x = node.input(0);
  const Value& weight = node.input(1);
  const Shape pixels(x.shape().begin(), x.shape().end() - 1);
  const Shape taps = taps_of(weight);
  const Expr groups = options.groups;
  const Expr filters = floor_div(weight.size(0), groups);
  const Expr& depth = weight.size(-1);

  const Value rows = ir::transpose(ir::reshape(x, {element_count(pixels), groups, depth}), 0, 1);
  const Value taps_first =
      ir::transpose(ir::reshape(weight, {groups, filters, element_count(taps), depth}), 1, 2);
  const Value columns = ir::reshape(taps_first, {groups, element_count(taps) * filters, depth});
  const Value products = ir::with_tf32(ir::matmul(rows, columns, {}, compute_type(x.dtype())), tf32);

  Shape shape = pixels;
  shape.push_back(weight.size(0));
  shape.insert(shape.end(), taps.begin(), taps.end());
  const Shape at = coordinates_of(shape);
  const Expr& filter = at[pixels.size()];
  const Expr pixel = flatten(std::span(at).first(pixels.size()), pixels);
  const Expr column = flatten(std::span(at).last(taps.size()), taps) * filters + mod(filter, max(filters, 1));
  const Value windows = ir::reindex(products, shape, {floor_div(filter, max(filters, 1)), pixel, column});
  return ir::fold_windows(windows, 1, options.windows, {node.shape().begin() + 1, node.shape().end() - 1});
}

Value unbiased(const Value& node, const ir::Convolution& options, bool tf32) {
  if (options.transposed) {
    return folded(node, options, tf32);
  }
  return node.input(1).size(-1) == 1 ? depthwise(node, options) : unfolded(node, options, {}, tf32);
}

Value decompose(const Value& node, const ir::Convolution& options, bool tf32) {
  const Value bias = node->inputs.size() > 2 ? node.input(2) : Value();
  if (options.groups == 1 && !options.transposed) {
    return unfolded(node, options, bias, tf32);
  }
  const Value sums = unbiased(node, options, tf32);
  return ir::convert(bias ? ir::widen(sums) + ir::widen(bias) : sums, node.dtype());
}

}  // namespace

ir::Graph decompose_convolutions(const ir::Graph& graph, const Capabilities& capabilities) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    const auto* options = node.as<ir::Convolution>();
    if (options == nullptr) {
      return node;
    }
    const bool can_lay_out = !options->transposed || capabilities.tile_filters.has_value();
    if (can_lay_out && capabilities.fuses_convolution(node)) {
      return node;
    }
    return decompose(node, *options, capabilities.allows_tf32(node));
  });
}

}  // namespace castiron
