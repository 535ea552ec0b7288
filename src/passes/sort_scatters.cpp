#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

// `x` with size 1 along each axis that it is known not to vary along.
Value without_broadcast(const Value& x) {
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = ir::varies_along(x, axis) ? shape[axis] : 1;
  }
  return ir::reindex(x, shape, coordinates_of(shape));
}

Value reordered(const Value& x, int axis, const Value& order) {
  const Shape coordinates = coordinates_of(x.shape());
  std::vector<ir::GatherIndex> index(coordinates.begin(), coordinates.end());
  index[axis] = order;
  return ir::gather(x, x.shape(), index);
}

Value sorted(const Value& node, ir::Scatter scatter) {
  scatter.repeats = ir::Scatter::Repeats::Adjacent;
  std::vector<Value> inputs = node->inputs;
  if (ir::varies_along(inputs[2], scatter.axis)) {
    const Value positions = without_broadcast(inputs[2]);
    const Value order = ir::argsort(positions, scatter.axis, /*descending=*/false);
    inputs[1] = reordered(inputs[1], scatter.axis, order);
    inputs[2] = ir::broadcast(reordered(positions, scatter.axis, order), inputs[2].shape());
  }
  return {scatter, node.dtype(), node.shape(), inputs};
}

}  // namespace

ir::Graph sort_scatters(const ir::Graph& graph) {
  return ir::rewrite(graph, [](const Value& node, const Value&) {
    const auto* scatter = node.as<ir::Scatter>();
    const bool is_unordered = scatter != nullptr && scatter->repeats == ir::Scatter::Repeats::Anywhere;
    return is_unordered ? sorted(node, *scatter) : node;
  });
}

}  // namespace castiron
