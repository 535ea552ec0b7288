#include "passes/split_sorts.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "ir/scatter_apart.h"

namespace castiron {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr int64_t kPieces = 32;
constexpr int64_t kLongestWholeRow = 8192;  // What a block sorts in shared memory.
constexpr int64_t kMostRows = 16;
constexpr int64_t kMostElements = int64_t{1} << 22;  // Each needs a count for every piece.

Value apply(ScalarOp op, const Value& a, const Value& b) {
  return ir::elementwise(op, {a, b});
}

// Strictly, with NaN as the greatest.
Value comes_before(const Value& a, const Value& b, bool descending) {
  if (descending) {
    return comes_before(b, a, false);
  }
  const Value less = apply(ScalarOp::Less, a, b);
  if (!is_float(a.dtype())) {
    return less;
  }
  return apply(ScalarOp::Or, less,
               apply(ScalarOp::And, apply(ScalarOp::Equal, a, a), apply(ScalarOp::NotEqual, b, b)));
}

Value last_possible_key(DType dtype, bool descending) {
  if (is_float(dtype) && !descending) {
    return ir::constant(std::numeric_limits<double>::quiet_NaN(), dtype);
  }
  return ir::constant(ir::identity_of(descending ? ir::ReduceOp::Maximum : ir::ReduceOp::Minimum, dtype),
                      dtype);
}

// From sorted[rows, pieces, length]: how many elements of each piece go before each element of the row, as
// [rows, pieces, pieces * length]. Neighbouring threads search one piece for nearly the same key.
Value counts_before(const Value& sorted, bool descending) {
  const Expr& length = sorted.size(2);
  const Shape shape{sorted.size(0), kPieces, kPieces, length};
  const Shape at = coordinates_of(shape);
  const Value own = ir::reindex(sorted, shape, {at[0], at[2], at[3]});
  const Value is_earlier_piece = apply(ScalarOp::Less, ir::iota(at[1], shape), ir::iota(at[2], shape));

  const int64_t longest = std::min<int64_t>(range_of(length).upper, std::numeric_limits<int32_t>::max());
  Value count = ir::iota(0, shape);
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(longest))); step > 0;
       step /= 2) {
    const Value tried = apply(ScalarOp::Minimum, count + ir::iota(step), ir::iota(length));
    const Value other = ir::gather(sorted, shape, {at[0], at[1], tried - ir::iota(1)});
    const Value goes_first =
        ir::where(is_earlier_piece, ir::elementwise(ScalarOp::Not, {comes_before(own, other, descending)}),
                  comes_before(other, own, descending));
    count = ir::where(goes_first, tried, count);
  }
  const Value is_own_piece = apply(ScalarOp::Equal, ir::iota(at[1], shape), ir::iota(at[2], shape));
  const Value counts = ir::cast(ir::where(is_own_piece, ir::iota(at[3], shape), count), DType::Int32);
  return ir::reshape(ir::stored(counts), {shape[0], kPieces, kPieces * length});
}

Value split(const Value& sort, bool descending) {
  const Value keys = sort.input(0).dtype() == DType::Bool ? ir::cast(sort.input(0), DType::UInt8)
                                                          : ir::widen(ir::stored(sort.input(0)));
  const Expr& length = keys.size(-1);
  const Expr rows = element_count(std::span(keys.shape()).first(keys.rank() - 1));
  const Shape pieces{rows, kPieces, ceil_div(length, kPieces)};
  const Shape whole{rows, kPieces * pieces[2]};
  const Shape at = coordinates_of(pieces);

  // The sort is stable, so the padding stays last.
  const Value padded = ir::pad(ir::reshape(keys, {rows, length}), 1, 0, whole[1] - length,
                               last_possible_key(keys.dtype(), descending));
  const Value unsorted = ir::stored(ir::reshape(padded, pieces));
  const Value order = ir::argsort(unsorted, 2, descending);
  const Value sorted = ir::stored(ir::gather(unsorted, pieces, {at[0], at[1], order}));
  const Value places =
      ir::reduce(ir::ReduceOp::Sum, ir::cast(counts_before(sorted, descending), DType::Int64), {1});
  const Value columns = ir::reshape(order + ir::iota(at[1] * pieces[2], pieces), whole);
  const Value merged = ir::scatter_apart(ir::iota(0, whole), 1, ir::reshape(places, whole), columns);
  return ir::reshape(ir::slice(merged, 1, 0, length), sort.shape());
}

}  // namespace

ir::Graph split_sorts(const ir::Graph& graph, std::span<const int64_t> sizes) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    const auto* sort = node.as<ir::Argsort>();
    if (sort == nullptr) {
      return node;
    }
    const int64_t length = evaluate(node.size(-1), sizes);
    const int64_t elements = evaluate(element_count(node.shape()), sizes);
    const bool pays = length > kLongestWholeRow && elements <= std::min(length * kMostRows, kMostElements);
    return pays && provably_less(0, node.size(-1)) ? split(node, sort->descending) : node;
  });
}

}  // namespace castiron
