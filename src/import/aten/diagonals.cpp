// The diagonals and triangles of matrices.
#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/reductions.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

/// The diagonal of the last two axes that lies `offset` above the main one.
Tensor last_diagonal(const Tensor& x, int64_t offset) {
  const int row_axis = x.rank() - 2;
  const int64_t first_row = std::max<int64_t>(-offset, 0);
  const int64_t first_column = std::max<int64_t>(offset, 0);
  const Expr length = max(min(x.shape()[row_axis] - first_row, x.shape().back() - first_column), 0);
  const auto read = [=](const Value& base) {
    const Shape shape = splice(base.shape(), row_axis, 2, {length});
    const Shape at = coordinates_of(shape);
    return ir::reindex(base, shape,
                       splice(at, row_axis, 1, {at.back() + first_row, at.back() + first_column}));
  };
  const auto write_back = [=](const Value& base, const Value& update) {
    // Each row meets the diagonal at most once, so pad the update to one element a row.
    const Expr above = min(first_row, base.size(row_axis));
    const Value padded =
        ir::pad(update, row_axis, above, base.size(row_axis) - above - length, constant_like(base, 0));
    const Shape matrix{base.size(-2), base.size(-1)};
    const Shape at = coordinates_of(matrix);
    return where(is_zero(ir::iota(at[1] - at[0] - offset, matrix)),
                 ir::reshape(padded, splice(base.shape(), row_axis + 1, 1, {1})), base);
  };
  return x.view({.read = read, .write_back = write_back});
}

/// Follows the arguments "offset", "dim1" and "dim2", whose defaults differ between ops.
Tensor diagonal(const Call& call, const Tensor& x, int64_t default_rows) {
  require_rank("self", x.rank(), 2);
  const int rows = call.axis("dim1", x.rank(), default_rows);
  const int columns = call.axis("dim2", x.rank(), default_rows + 1);
  if (rows == columns) {
    fail("dim1 and dim2 are both axis {}", rows);
  }
  std::vector<int> order = axis_range(0, x.rank());
  std::erase_if(order, [&](int axis) { return axis == rows || axis == columns; });
  order.insert(order.end(), {rows, columns});
  return last_diagonal(permuted(x, order), call.integer("offset", 0));
}

/// Writes `contents` to `part`, a view, and returns the tensor that it views.
Value with_written(const Tensor& part, const Value& contents, Sizes& sizes) {
  part.write(sizes.broadcast(ir::cast(contents, part.dtype()), part.shape()));
  return part.storage().read();
}

Value diag_embed(const Call& call) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 1);
  const int rows = call.axis("dim1", x.rank() + 1, -2);
  const int columns = call.axis("dim2", x.rank() + 1, -1);
  const Expr side = x.size(-1) + std::abs(call.integer("offset", 0));
  Shape shape = splice(x.shape(), x.rank() - 1, 1, {});
  shape = splice(shape, std::min({rows, columns, x.rank() - 1}), 0, {side});
  shape = splice(shape, std::max(rows, columns), 0, {side});
  return with_written(diagonal(call, Tensor(ir::constant(0.0, x.dtype(), shape)), -2), x, call.sizes());
}

Value matrix_with_diagonal(const Value& vector, int64_t offset, Sizes& sizes) {
  const Expr side = vector.size(0) + std::abs(offset);
  const Tensor zeros(ir::constant(0.0, vector.dtype(), {side, side}));
  return with_written(last_diagonal(zeros, offset), vector, sizes);
}

Value diag(const Call& call) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 1);
  const int64_t offset = call.integer("diagonal", 0);
  return x.rank() == 1 ? matrix_with_diagonal(x, offset, call.sizes())
                       : last_diagonal(Tensor(x), offset).read();
}

/// With "wrap", the diagonal of a tall matrix starts again after each gap of one row.
Tensor fill_diagonal(const Call& call) {
  const Tensor self = call.tensor("self");
  require_rank("self", self.rank(), 2);
  const Shape at = coordinates_of(self.shape());
  const Expr row = call.flag("wrap") ? mod(at[0], self.shape()[1] + 1) : at[0];
  Value result = call.scalar("fill_value", self.dtype());
  for (int axis = 1; axis < self.rank(); ++axis) {
    result = where(is_zero(ir::iota(at[axis] - row, self.shape())), result, self.read());
  }
  self.write(result);
  return self;
}

Value trace(const Call& call) {
  const Tensor x = call.tensor("self");
  require_rank("self", x.rank(), 2);
  const Value total = sum(summable(last_diagonal(x, 0).read()), {0});
  return ir::reshape(is_float(x.dtype()) ? ir::convert(total, x.dtype()) : total, {});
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

/// The rows and the columns of a triangle's elements, in row-major order.
Value triangle_indices(const Call& call, int64_t side) {
  const Shape matrix{call.size("row"), call.size("col")};
  const Shape at = coordinates_of(matrix);
  const Value is_outside = is_negative(ir::iota(side * (at[1] - at[0] - call.size("offset", 0)), matrix));
  const Expr count = call.sizes().parse(call.result_record().sizes).at(1);
  const Value places = ir::slice(ir::argsort(flattened(is_outside), 0, false), 0, 0, count);
  const Value width = ir::iota(max(matrix[1], 1));
  const Value indices = where(is_zero(positions_along({2, 1}, 0)), places / width,
                              ir::elementwise(ScalarOp::Fmod, {places, width}));
  return ir::cast(indices, call.result_record().dtype);
}

}  // namespace

void define_diagonals(Operators& ops) {
  ops.view({"diagonal"}, [](const Call& call) { return diagonal(call, call.tensor("self"), 0); });
  ops.view({"linalg_diagonal"}, [](const Call& call) { return diagonal(call, call.tensor("A"), -2); });
  ops.define({"diagonal_scatter"}, [](const Call& call) {
    return with_written(diagonal(call, Tensor(call.value("self")), 0), call.value("src"), call.sizes());
  });
  ops.define({"diag_embed"}, diag_embed);
  ops.define({"diag"}, diag);
  ops.define({"diagflat"}, [](const Call& call) {
    return matrix_with_diagonal(flattened(call.value("self")), call.integer("offset", 0), call.sizes());
  });
  ops.define({"fill_diagonal_"}, fill_diagonal);
  ops.define({"trace"}, trace);

  ops.define({"tril"}, [](const Call& call) { return triangle(call, -1); });
  ops.define({"triu"}, [](const Call& call) { return triangle(call, 1); });
  ops.define({"tril_indices"}, [](const Call& call) { return triangle_indices(call, -1); });
  ops.define({"triu_indices"}, [](const Call& call) { return triangle_indices(call, 1); });
  ops.allow_any_dtype({"diagonal_scatter", "diag_embed", "diag", "diagflat", "tril", "triu"});
}

}  // namespace castiron::aten
