#include <algorithm>
#include <bit>

#include "ir/builder.h"
#include "ir/typical_step.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

constexpr int64_t kShortestPiece = 8192;
constexpr int64_t kRowsWanted = 1024;
constexpr int64_t kFewestPieces = 8;  // Fewer would not repay the second kernel.
constexpr int64_t kVectorElements = 8;
// Rows that are columns in memory are reduced so many at a time.
constexpr int64_t kColumnsTogether = 32;

// If the rows are columns in memory, the axis along which they are neighbours.
std::optional<int> axis_of_neighbours(const Value& rows, std::span<const int64_t> sizes) {
  const auto* view = rows.as<ir::Reindex>();
  int axis = rows.rank() - 2;
  while (axis >= 0 && rows.size(axis) == 1) {
    --axis;
  }
  if (view == nullptr || axis < 0) {
    return std::nullopt;
  }
  const Expr position = flatten(view->index, rows.input(0).shape());
  const bool are_columns =
      ir::typical_step(position, axis, sizes) == 1 && ir::typical_step(position, rows.rank() - 1, sizes) > 1;
  return are_columns ? std::optional(axis) : std::nullopt;
}

Value split(const Value& reduce, ir::ReduceOp op, std::span<const int64_t> sizes) {
  const Value& rows = reduce.input(0);
  const Expr& length = rows.size(-1);
  if (evaluate(length, sizes) * kColumnsTogether < kShortestPiece * kFewestPieces) {
    return reduce;
  }
  const std::optional<int> neighbours = axis_of_neighbours(rows, sizes);
  const int64_t together =
      neighbours ? std::min(evaluate(rows.size(*neighbours), sizes), kColumnsTogether) : 1;
  const int64_t row_count = std::max<int64_t>(evaluate(element_count(reduce.shape()), sizes), 1);
  const int64_t most_pieces =
      std::min(evaluate(length, sizes) * together / kShortestPiece, kRowsWanted * together / row_count);
  if (most_pieces < kFewestPieces) {
    return reduce;
  }

  const auto pieces = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most_pieces)));
  const int64_t multiple = neighbours ? 1 : kVectorElements;
  const Expr piece = ceil_div(length, pieces * multiple) * multiple;
  const int axis = reduce.rank();
  const Value nothing = ir::constant(ir::identity_of(op, rows.dtype()), rows.dtype());
  Shape shape = reduce.shape();
  shape.insert(shape.end(), {pieces, piece});
  const Value cut = ir::reshape(ir::pad(rows, axis, 0, pieces * piece - length, nothing), shape);

  // Neighbours stay last in what the first round stores.
  const int axis_of_pieces = neighbours.value_or(axis);
  const Value partial = ir::stored(ir::reduce(op, ir::transpose(cut, axis_of_pieces, axis), {axis + 1}));
  return ir::reshape(ir::reduce(op, partial, {axis_of_pieces}), reduce.shape());
}

}  // namespace

ir::Graph split_reductions(const ir::Graph& graph, std::span<const int64_t> sizes) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    const auto* reduce = node.as<ir::Reduce>();
    return reduce != nullptr ? split(node, reduce->op, sizes) : node;
  });
}

}  // namespace castiron
