#include <limits>

#include "base/switches.h"
#include "ir/flip.h"
#include "ir/index_analysis.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::ScalarOp;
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

// Comparing all pairs of positions is quicker than sorting a short line.
bool has_short_lines(const Value& positions, int axis) {
  constexpr int64_t kMostPairs = int64_t{1} << 26;
  return provably_less_equal(element_count(positions.shape()) * positions.size(axis), kMostPairs) &&
         enabled("redirect-scatters");
}

// Whether a later element of the line has the same position.
Value is_overwritten(const Value& positions, int axis) {
  Shape pairs = positions.shape();
  pairs.push_back(positions.size(axis));
  const Shape at = coordinates_of(pairs);
  const Shape own(at.begin(), at.end() - 1);
  Shape other = own;
  other[axis] = at.back();

  const Value is_same = ir::elementwise(
      ScalarOp::Equal, {ir::reindex(positions, pairs, own), ir::reindex(positions, pairs, other)});
  const Value is_later =
      ir::elementwise(ScalarOp::Less, {ir::iota(at[axis], pairs), ir::iota(at.back(), pairs)});
  const Value overwrites = ir::elementwise(ScalarOp::And, {is_same, is_later});
  return ir::reshape(ir::reduce(ir::ReduceOp::Maximum, overwrites, {positions.rank()}), positions.shape());
}

// Sends each element that would be overwritten anyway to the position of the next one that would not. Then
// those that meet are side by side, though no element has moved.
Value redirected(const Value& positions, int axis) {
  constexpr int64_t kPositionLimit = int64_t{1} << 48;
  const auto integer = [](int64_t value) { return ir::constant(value, DType::Int64); };
  const Value place = ir::iota(coordinates_of(positions.shape())[axis], positions.shape());
  const Value keys = ir::where(is_overwritten(positions, axis), integer(std::numeric_limits<int64_t>::max()),
                               place * integer(kPositionLimit) + positions);
  const Value next_kept = ir::flip(ir::scan(ir::ReduceOp::Minimum, ir::flip(keys, axis), axis), axis);
  return ir::elementwise(ScalarOp::And, {next_kept, integer(kPositionLimit - 1)});
}

// A histogram. Sorted, each bin would be one thread's long chain of additions.
bool counts_into_few_bins(const Value& node, const ir::Scatter& scatter) {
  constexpr int64_t kMostBins = 512;
  return scatter.combine == ir::ReduceOp::Sum && node.dtype() == DType::Int64 && node.rank() == 1 &&
         provably_less_equal(node.size(0), kMostBins);
}

Value sum_for_each_bin(const Value& node) {
  const Value bins = ir::iota(Expr::variable(0, node.size(0)), {node.size(0), 1});
  const Value belongs = ir::elementwise(ScalarOp::Equal, {bins, ir::stored(node.input(2))});
  const Value terms = ir::where(belongs, ir::stored(node.input(1)), ir::iota(0));
  return node.input(0) + ir::reshape(ir::reduce(ir::ReduceOp::Sum, terms, {1}), node.shape());
}

Value sorted(const Value& node, ir::Scatter scatter) {
  if (counts_into_few_bins(node, scatter)) {
    return sum_for_each_bin(node);
  }
  scatter.repeats = ir::Scatter::Repeats::Adjacent;
  std::vector<Value> inputs = node->inputs;
  const Value positions = without_broadcast(inputs[2]);
  const bool varies = ir::varies_along(inputs[2], scatter.axis);
  if (varies && !scatter.combine && has_short_lines(positions, scatter.axis)) {
    // The updates keep their order, so the kernel can compute them as it goes.
    inputs[2] = ir::broadcast(redirected(positions, scatter.axis), inputs[2].shape());
  } else if (varies) {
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
