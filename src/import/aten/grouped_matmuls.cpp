// torch._grouped_mm, with which mixtures of experts multiply each group of rows by its own matrix.
#include "base/error.h"
#include "import/aten/layers.h"
#include "import/aten/matmuls.h"

namespace castiron::aten {
namespace {

Value counting(const Expr& length) {
  return positions_along({length}, 0);
}

Value lookup(const Value& table, const Value& positions) {
  return ir::gather(table, positions.shape(), {positions});
}

/// Where each group starts, given where each ends.
Value starts_of(const Value& ends) {
  return ir::pad(ends, 0, 1, -1, constant_like(ends, 0));
}

/// The group of each position in [0, length). Those beyond the last group count to it.
Value group_of_each(const Expr& length, const Value& ends) {
  const Value passed = ir::cast(less_equal(ends, ir::reshape(counting(length), {length, 1})), DType::Int64);
  return minimum(sum_along(passed, 1), ir::iota(ends.size(0) - 1));
}

/// a[rows, k] and b[groups, k, n] give [rows, n].
///
/// The groups' sizes are only known at run time. So each is cut into tiles of the average size, of which
/// there are at most two for each group, and a batched matmul takes every tile with a copy of its group's
/// matrix. Rows beyond the last group are zero.
Value grouped_rows(const Value& a, const Value& b, const Value& ends, Sizes& sizes) {
  const Expr& rows = a.size(0);
  const Expr tile_rows = max(ceil_div(rows, b.size(0)), 1);
  const Expr tiles = min(rows, 2 * b.size(0));
  const Value height = ir::iota(tile_rows);
  const Value starts = starts_of(ends);
  const Value tile_ends = ir::scan(ReduceOp::Sum, (ends - starts + height - 1) / height, 0);
  // Row r of a group sits at r + shift among the rows of all the tiles.
  const Value shifts = starts_of(tile_ends) * height - starts;
  const auto within = [](const Value& position, const Expr& size) {
    return minimum(maximum(position, constant_like(position, 0)), ir::iota(size - 1));
  };

  const Value group = ir::reshape(group_of_each(tiles, tile_ends), {tiles, 1, 1});
  const Value slot = ir::reshape(counting(tiles * tile_rows), {tiles, tile_rows, 1});
  const Shape left{tiles, tile_rows, a.size(1)};
  const Shape right{tiles, b.size(2), b.size(1)};
  const Shape at = coordinates_of(right);
  const Value matrices = ir::stored(ir::gather(b, right, {group, at[2], at[1]}));
  const Value tiled =
      ir::gather(a, left, {within(slot - lookup(shifts, group), rows), coordinates_of(left)[2]});
  const Value products = matmul(tiled, ir::transpose(matrices, 1, 2), a.dtype(), sizes);

  const Value place = within(counting(rows) + lookup(shifts, group_of_each(rows, ends)), tiles * tile_rows);
  const Shape shape{rows, b.size(2)};
  const Value result = ir::gather(ir::reshape(products, {tiles * tile_rows, shape[1]}), shape,
                                  {ir::reshape(place, {rows, 1}), coordinates_of(shape)[1]});
  const Value is_in_a_group = less(positions_along({rows, 1}, 0), ir::slice(ends, 0, ends.size(0) - 1, 1));
  return where(is_in_a_group, result, constant_like(result, 0));
}

/// a[m, k] and b[k, n], with the groups along k, give [groups, m, n].
Value grouped_depth(const Value& a, const Value& given, const Value& ends, Sizes& sizes) {
  const Value b = sizes.conform(given, {a.size(1), given.size(1)});
  const auto by_group = [&](const Value& x) { return ir::reshape(x, {ends.size(0), 1, 1}); };
  const auto own_part = [&](const Value& rows) {
    const Value k = counting(a.size(1));
    return where(less_equal(by_group(starts_of(ends)), k) & less(k, by_group(ends)), rows,
                 constant_like(rows, 0));
  };
  return matmul(own_part(a), ir::transpose(own_part(ir::transpose(b, 0, 1)), 1, 2), a.dtype(), sizes);
}

Value grouped_matmul(const Call& call, const Value& a, const Value& b) {
  Sizes& sizes = call.sizes();
  require_rank("each operand", std::min(a.rank(), b.rank()), 2);
  if (call.has("bias") || call.dtype("out_dtype").value_or(a.dtype()) != a.dtype()) {
    fail("like PyTorch, Castiron supports neither a bias nor another dtype for the result");
  }
  if (a.rank() > 2 && b.rank() > 2) {
    return matmul(a, b, a.dtype(), sizes);
  }
  const Value ends = flattened(ir::cast(call.value("offs"), DType::Int64));
  sizes.require_at_most(1, ends.size(0));
  if (a.rank() == 2 && b.rank() == 2) {
    return grouped_depth(a, b, ends, sizes);
  }
  const auto matrices = [&](const Value& x) {
    return sizes.conform(x, {ends.size(0), x.size(1), x.size(2)});
  };
  if (a.rank() == 2) {
    return grouped_rows(a, matrices(b), ends, sizes);
  }
  return ir::transpose(grouped_rows(ir::transpose(b, 0, 1), ir::transpose(matrices(a), 1, 2), ends, sizes), 0,
                       1);
}

}  // namespace

void define_grouped_matmuls(Operators& ops) {
  ops.define({"_grouped_mm"},
             [](const Call& call) { return grouped_matmul(call, call.value("self"), call.value("mat2")); });
  // What Hugging Face's experts export instead, unless they are bfloat16.
  ops.define({"torch.ops.transformers.grouped_mm_fallback.default"}, [](const Call& call) {
    return grouped_matmul(call, call.value("input"), call.value("weight"));
  });
}

}  // namespace castiron::aten
