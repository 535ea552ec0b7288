#include "import/fused/groups.h"

#include "ir/grouped_matmul.h"
#include "ir/scatter_apart.h"

namespace castiron::aten {
namespace {

Value within(const Value& integers, const Expr& most) {
  return minimum(maximum(ir::cast(integers, DType::Int64), ir::iota(0)), ir::iota(most));
}

}  // namespace

Groups Groups::of_counts(const Value& counts, const Expr& length) {
  return {ir::scan(ReduceOp::Sum, within(counts, length), 0), length};
}

Groups Groups::of_ends(const Value& ends, const Expr& length) {
  return {ir::scan(ReduceOp::Maximum, within(ends, length), 0), length};
}

Value Groups::bounds() const {
  return ir::concat({ir::iota(0, {1}), within(ends_, length_), ir::iota(length_, {1})}, 0);
}

Value Groups::masked(const Value& x, int axis) const {
  const Value is_in_a_group = less(counting(length_), ir::slice(ends_, 0, count() - 1, 1));
  return where(along_axis(is_in_a_group, axis, x.rank()), x, constant_like(x, 0));
}

Value Groups::rows_of(const Value& table) const {
  return take_clamped(table, 0, ir::stored(ir::group_of_each(ends_, length_)));
}

Value counting(const Expr& length) {
  return positions_along({length}, 0);
}

Value lookup(const Value& table, const Value& positions) {
  return ir::gather(table, positions.shape(), {positions});
}

Value take_clamped(const Value& x, int axis, const Value& positions) {
  const Shape shape = splice(x.shape(), axis, 1, positions.shape());
  if (x.size(axis) == 0) {
    return ir::constant(0.0, x.dtype(), shape);
  }
  const Shape at = coordinates_of(shape);
  std::vector<ir::GatherIndex> index(at.begin(), at.end());
  const Value valid = along_axis(within(positions, x.size(axis) - 1), axis, x.rank());
  index[axis] = valid;
  const Value taken = ir::gather(x, shape, index);
  // The builder's check cannot fail, and would cost a matmul's epilogue registers.
  return taken.as<ir::Gather>() != nullptr ? ir::rebuild(taken, {x, ir::broadcast(valid, shape)}) : taken;
}

Value along_axis(const Value& x, int axis, int rank) {
  return ir::reshape(x, splice(Shape(rank, 1), axis, 1, x.shape()));
}

Value sums_before(const Value& x) {
  return ir::pad(ir::scan(ReduceOp::Sum, x, 0), 0, 1, 0, constant_like(x, 0));
}

Value moved_to(const Value& x, const Value& places) {
  return ir::scatter_apart(ir::constant(0.0, x.dtype(), x.shape()), 0, along_axis(places, 0, x.rank()), x);
}

}  // namespace castiron::aten
