// Reads at positions that a tensor holds.
#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// A subscript as positions along an axis of `size`. Unlike other indices, a negative one counts from the
/// end.
Value positions_from(const Value& subscript, const Expr& size) {
  if (subscript.dtype() == DType::Bool || subscript.dtype() == DType::UInt8) {
    fail(
        "indexing with a mask gives a data-dependent size, which Castiron does not support. "
        "Use torch.where or masked_fill.");
  }
  const Value position = ir::cast(subscript, DType::Int64);
  return where(is_negative(position), position + ir::iota(size), position);
}

/// Replaces the axes of `x` from `first` on, one for each of `indices`, by the axes that those broadcast to.
Value take(const Value& x, int first, const std::vector<Value>& indices, Sizes& sizes) {
  Shape index_shape;
  for (const Value& index : indices) {
    index_shape = sizes.broadcast_shapes(index_shape, index.shape());
  }
  const int count = static_cast<int>(indices.size());
  const int trailing = x.rank() - first - count;
  const Shape shape = splice(x.shape(), first, count, index_shape);
  const Shape at = coordinates_of(shape);

  std::vector<ir::GatherIndex> reads(at.begin(), at.begin() + first);
  for (const Value& index : indices) {
    const Value aligned = sizes.align(index, index_shape);
    reads.emplace_back(ir::reshape(aligned, splice(aligned.shape(), aligned.rank(), 0, Shape(trailing, 1))));
  }
  reads.insert(reads.end(), at.end() - trailing, at.end());
  return ir::gather(x, shape, reads);
}

/// NumPy's advanced indexing. The index's axes stand where the indexed ones were if those are adjacent, and
/// otherwise come first.
Value index(const Call& call) {
  const Value x = call.value("self");
  const std::vector<Value> given = call.values("indices");
  require_rank("self", x.rank(), static_cast<int>(given.size()));
  std::vector<int> indexed;
  std::vector<int> others;
  std::vector<Value> indices;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis >= std::ssize(given) || !given[axis]) {
      others.push_back(axis);
      continue;
    }
    indexed.push_back(axis);
    indices.push_back(positions_from(given[axis], x.size(axis)));
  }
  if (indexed.empty()) {
    fail("at least one index must be a tensor");
  }
  if (indexed.back() - indexed.front() + 1 == std::ssize(indexed)) {
    return take(x, indexed.front(), indices, call.sizes());
  }
  indexed.insert(indexed.end(), others.begin(), others.end());
  return take(ir::permute(x, indexed), 0, indices, call.sizes());
}

Value index_select(const Call& call) {
  const Value x = call.value("self");
  const Value positions = at_least_1d(call.value("index"));
  const Value result = take(at_least_1d(x), call.axis("dim", x.rank()), {positions}, call.sizes());
  return x.rank() == 0 ? ir::reshape(call.sizes().conform(result, {1}), {}) : result;
}

Value gather(const Call& call) {
  const Value x = at_least_1d(call.value("self"));
  const Value positions = at_least_1d(call.value("index"));
  if (element_count(positions.shape()) == 0) {
    return ir::constant(0.0, x.dtype(),
                        positions.shape());  // PyTorch checks nothing else about such an index.
  }
  if (positions.rank() != x.rank()) {
    fail("'index' has {} axes, but 'self' has {}", positions.rank(), x.rank());
  }
  const int gathered_axis = call.axis("dim", x.rank());
  const Shape at = coordinates_of(positions.shape());
  std::vector<ir::GatherIndex> reads(at.begin(), at.end());
  reads[gathered_axis] = positions;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != gathered_axis) {
      call.sizes().require_at_most(positions.size(axis), x.size(axis));
    }
  }
  return ir::reshape(ir::gather(x, positions.shape(), reads), call.tensor("index").shape());
}

}  // namespace

void define_indexing(Operators& ops) {
  ops.define({"index.Tensor"}, index);
  ops.define({"index_select"}, index_select);
  ops.define({"gather"}, gather);
  // The other arguments only affect the gradient.
  ops.define({"embedding"}, [](const Call& call) {
    return take(call.value("weight"), 0, {call.value("indices")}, call.sizes());
  });
}

}  // namespace castiron::aten
