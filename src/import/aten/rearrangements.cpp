// Ops that copy elements to places that follow from their coordinates.
#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// The argument "tensors", in their common dtype.
std::vector<Value> promoted_parts(const Call& call) {
  std::vector<Value> parts = call.values("tensors");
  std::vector<Operand> operands;
  for (const Value& part : parts) {
    if (!part) {
      fail("'tensors' holds None");
    }
    operands.push_back({at_least_1d(part)});  // Here a 0-d tensor counts as much as any other.
  }
  const DType dtype = result_type(operands);
  for (Value& part : parts) {
    part = ir::convert(part, dtype);
  }
  return parts;
}

Value join(std::vector<Value> parts, int axis, Sizes& sizes) {
  const Shape first = parts.front().shape();
  for (Value& part : parts) {
    require_rank("tensors", part.rank(), axis + 1);
    part = sizes.conform(part, splice(first, axis, 1, {part.size(axis)}));
  }
  return ir::concat(parts, axis);
}

Value cat(const Call& call) {
  std::vector<Value> parts = promoted_parts(call);
  // For historical reasons a tensor of shape [0] joins tensors of any shape.
  Value first = parts.front();
  std::erase_if(parts, [](const Value& part) { return part.shape() == Shape{0}; });
  if (parts.empty()) {
    return first;
  }
  return join(parts, call.axis("dim", parts.front().rank(), 0), call.sizes());
}

Value stack(const Call& call) {
  std::vector<Value> parts = promoted_parts(call);
  const Shape shape = parts.front().shape();
  const int axis = call.axis("dim", parts.front().rank() + 1, 0);
  for (Value& part : parts) {
    part = ir::reshape(call.sizes().conform(part, shape), splice(shape, axis, 0, {1}));
  }
  return ir::concat(parts, axis);
}

Shape with_leading_ones(const Shape& shape, size_t rank) {
  return splice(shape, 0, 0, Shape(rank - std::min(rank, shape.size()), 1));
}

Value tile(const Value& x, const Shape& given_counts, Sizes& sizes) {
  const Shape counts = with_leading_ones(given_counts, x.rank());
  const Shape block = with_leading_ones(x.shape(), counts.size());
  Shape spaced;  // An axis of size 1 before each of the block's.
  Shape repeated;
  Shape shape;
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    sizes.require_at_most(0, counts[axis]);
    spaced.insert(spaced.end(), {1, block[axis]});
    repeated.insert(repeated.end(), {counts[axis], block[axis]});
    shape.push_back(counts[axis] * block[axis]);
  }
  return ir::reshape(ir::broadcast(ir::reshape(x, spaced), repeated), shape);
}

/// The argument `self`, flattened if the op was given no axis.
Value self_or_flattened(const Call& call, bool has_axis) {
  const Value x = call.value("self");
  return has_axis ? at_least_1d(x) : ir::reshape(x, {element_count(x.shape())});
}

Value repeat_interleave(const Call& call) {
  const Value x = self_or_flattened(call, call.has("dim"));
  const int axis = call.axis("dim", x.rank(), 0);
  const Expr count = call.size("repeats");
  call.sizes().require_at_most(0, count);
  const Value spaced = ir::reshape(x, splice(x.shape(), axis + 1, 0, {1}));
  const Value repeated = ir::broadcast(spaced, splice(x.shape(), axis + 1, 0, {count}));
  return ir::reshape(repeated, splice(x.shape(), axis, 1, {x.size(axis) * count}));
}

Value flip(const Call& call) {
  const Value x = at_least_1d(call.value("self"));
  Shape index = coordinates_of(x.shape());
  for (const int axis : call.axes("dims", x.rank())) {
    index[axis] = x.size(axis) - 1 - index[axis];
  }
  return ir::reshape(ir::reindex(x, x.shape(), index), call.tensor("self").shape());
}

Value roll(const Call& call) {
  const std::vector<int> given_axes = call.axes("dims", call.tensor("self").rank());
  const Value x = self_or_flattened(call, !given_axes.empty());
  const std::vector<int> axes = given_axes.empty() ? std::vector{0} : given_axes;
  const Shape shifts = call.shape("shifts");
  if (shifts.size() != axes.size()) {
    fail("got {} shifts for {} axes", shifts.size(), axes.size());
  }
  Shape index = coordinates_of(x.shape());
  for (size_t i = 0; i < axes.size(); ++i) {
    index[axes[i]] = mod(index[axes[i]] - shifts[i], max(x.size(axes[i]), 1));
  }
  return ir::reshape(ir::reindex(x, x.shape(), index), call.tensor("self").shape());
}

/// Keeps the elements on the argument "diagonal" and above it (`side` 1) or below it (`side` -1).
Value triangle(const Call& call, int64_t side) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 2);
  const Shape matrix{x.size(-2), x.size(-1)};
  const Shape at = coordinates_of(matrix);
  const Value distance = ir::iota(side * (at[1] - at[0] - call.size("diagonal", 0)), matrix);
  return where(is_negative(distance), constant_like(x, 0), x);
}

}  // namespace

void define_rearrangements(Operators& ops) {
  ops.define({"cat", "concat", "concatenate"}, cat);
  ops.define({"stack"}, stack);
  ops.define({"repeat"},
             [](const Call& call) { return tile(call.value("self"), call.shape("repeats"), call.sizes()); });
  ops.define({"tile"},
             [](const Call& call) { return tile(call.value("self"), call.shape("dims"), call.sizes()); });
  ops.define({"repeat_interleave.self_int"}, repeat_interleave);
  ops.define({"flip"}, flip);
  ops.define({"roll"}, roll);
  ops.define({"tril"}, [](const Call& call) { return triangle(call, -1); });
  ops.define({"triu"}, [](const Call& call) { return triangle(call, 1); });
}

}  // namespace castiron::aten
