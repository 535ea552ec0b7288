#include <algorithm>
#include <bit>

#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

constexpr int64_t kShortestPiece = 8192;
constexpr int64_t kRowsWanted = 1024;
constexpr int64_t kFewestPieces = 8;  // Fewer would not repay the second kernel.
constexpr int64_t kVectorElements = 8;

Value split(const Value& reduce, ir::ReduceOp op) {
  const Value& rows = reduce.input(0);
  const int64_t length = rows.size(-1).constant().value_or(0);
  const int64_t row_count = std::max<int64_t>(range_of(element_count(reduce.shape())).upper, 1);
  const int64_t most_pieces = std::min(length / kShortestPiece, kRowsWanted / row_count);
  if (most_pieces < kFewestPieces) {
    return reduce;
  }

  const auto pieces = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most_pieces)));
  const Expr piece = ceil_div(length, pieces * kVectorElements) * kVectorElements;
  const int axis = reduce.rank();
  const Value nothing = ir::constant(ir::identity_of(op, rows.dtype()), rows.dtype());
  Shape shape = reduce.shape();
  shape.insert(shape.end(), {pieces, piece});
  const Value cut = ir::reshape(ir::pad(rows, axis, 0, pieces * piece - length, nothing), shape);
  return ir::reshape(ir::reduce(op, ir::stored(ir::reduce(op, cut, {axis + 1})), {axis}), reduce.shape());
}

}  // namespace

ir::Graph split_reductions(const ir::Graph& graph) {
  return ir::rewrite(graph, [](const Value& node, const Value&) {
    const auto* reduce = node.as<ir::Reduce>();
    return reduce != nullptr ? split(node, reduce->op) : node;
  });
}

}  // namespace castiron
