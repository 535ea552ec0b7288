#include <numeric>
#include <utility>

#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

// [filters, ...] with its first axis replaced by `sizes`.
Shape with_leading(Shape sizes, const Value& weight) {
  sizes.insert(sizes.end(), weight.shape().begin() + 1, weight.shape().end());
  return sizes;
}

Value tiled_weight(const Value& weight, int64_t groups, int64_t tile_filters) {
  const Expr filters = floor_div(weight.size(0), groups);
  const Expr tiles = ceil_div(filters, tile_filters);
  const Value padded = ir::pad(ir::reshape(weight, with_leading({groups, filters}, weight)), 1, 0,
                               tiles * tile_filters - filters, ir::constant(0.0, weight.dtype()));
  const Value split = ir::reshape(padded, with_leading({groups, tiles, tile_filters}, weight));
  std::vector<int> order(split.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + 2);
  order.push_back(2);
  const Value stored = ir::stored(ir::widen(ir::permute(split, order)));

  Shape index = coordinates_of(weight.shape());
  const Shape place = unflatten(index[0], Shape{groups, filters});
  index[0] = floor_div(place[1], tile_filters);
  index.insert(index.begin(), place[0]);
  index.push_back(mod(place[1], tile_filters));
  return ir::reindex(stored, weight.shape(), index);
}

// Adds the zeros that windows reach along `axis`, and changes `window` to match.
Value padded_along(const Value& x, int axis, const Expr& taps, bool transposed, ir::Window& window) {
  const auto settle = [&](Expr& padding) {
    if (!transposed) {
      return std::exchange(padding, 0);
    }
    // Further windows, of zeros, up to the last that touches the result. What they add to it is cropped.
    Expr windows = max(floor_div((taps - 1) * window.dilation - padding, window.stride), 0);
    padding = padding + windows * window.stride;
    return windows;
  };
  const Expr before = settle(window.pad_before);
  const Expr after = settle(window.pad_after);
  return ir::pad(x, axis, before, after, ir::constant(0.0, x.dtype()));
}

bool has_adjacent_channels(const Value& x) {
  const std::optional<ir::Strided> view = ir::as_strided(x);
  return view && (view->strides.back() == 1 || x.size(-1) == 1);
}

Value tile(const Value& node, int64_t tile_filters) {
  ir::Convolution options = *node.as<ir::Convolution>();
  options.tiled = true;
  const Value& weight = node.input(1);
  Value x = ir::widen(node.input(0));
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    x = padded_along(x, axis, weight.size(axis), options.transposed, options.windows[axis - 1]);
  }
  const Value sums(
      options, x.dtype(), node.shape(),
      {has_adjacent_channels(x) ? x : ir::stored(x), tiled_weight(weight, options.groups, tile_filters)});
  return ir::convert(node->inputs.size() > 2 ? sums + ir::widen(node.input(2)) : sums, node.dtype());
}

}  // namespace

ir::Graph tile_convolutions(const ir::Graph& graph, int64_t tile_filters) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    return node.as<ir::Convolution>() != nullptr ? tile(node, tile_filters) : node;
  });
}

}  // namespace castiron
