// Distances and angles between vectors.
#include "base/error.h"
#include "import/aten/indexing.h"
#include "import/aten/layers.h"
#include "import/aten/matmuls.h"

namespace castiron::aten {
namespace {

/// PyTorch takes Euclidean distances through a matmul when either side has more rows than this.
constexpr int64_t kMostDirectRows = 25;

/// |a - b|^2 = |a|^2 + |b|^2 - 2 a.b
Value euclidean_by_matmul(const Value& a, const Value& b, Sizes& sizes) {
  const Value columns = ir::transpose(b, b.rank() - 2, b.rank() - 1);
  const Value product = matmul(a, columns, compute_type(a.dtype()), sizes);
  const auto squared_length = [&](const Value& x, int axis) {
    return sizes.align(sum(power(ir::widen(x), 2), {axis}), product.shape());
  };
  const Value squared = squared_length(a, a.rank() - 1) + squared_length(columns, b.rank() - 2) - 2 * product;
  return ir::convert(sqrt(maximum(squared, constant_like(squared, 0))), a.dtype());
}

/// Between each row of x1[..., m, k] and each of x2[..., n, k].
Value cross_distances(const Call& call, bool by_matmul) {
  const Value a = call.value("x1");
  const Value b = call.value("x2");
  require_rank("each operand", std::min(a.rank(), b.rank()), 2);
  Sizes& sizes = call.sizes();
  sizes.require_equal(a.size(-1), b.size(-1));
  const double order = call.real("p", 2);
  const int64_t mode = call.integer("compute_mode", 0);  // 1 asks for a matmul, and 2 for none.
  const bool is_large = sizes.example(max(a.size(-2), b.size(-2))) > kMostDirectRows;
  if (by_matmul || (order == 2 && (mode == 1 || (mode == 0 && is_large)))) {
    return euclidean_by_matmul(a, b, sizes);
  }
  const Promoted operands = promote({{ir::reshape(a, splice(a.shape(), a.rank() - 1, 0, {1}))},
                                     {ir::reshape(b, splice(b.shape(), b.rank() - 2, 0, {1}))}},
                                    Promotion::Float, sizes);
  return operands.result(row_norms(operands.values[0] - operands.values[1], order));
}

/// Between rows i < j of one matrix, in row-major order.
Value pair_distances(const Call& call) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 2);
  const Expr pairs = floor_div(x.size(0) * (x.size(0) - 1), 2);
  // Counted from the end, pair k lies in the last row but r, where r (r + 1) / 2 <= k < (r + 1) (r + 2) / 2.
  const Value from_end = ir::cast(ir::iota(pairs - 1 - Expr::variable(0, pairs), {pairs}), DType::Float64);
  const Value r = floor((sqrt(8 * from_end + 1) - 1) / 2);
  const Value last = size_like(r, x.size(0) - 1);
  const auto row = [&](const Value& position) { return ir::widen(take(x, 0, {position}, call.sizes())); };
  const Value difference = row(last - 1 - r) - row(last - (from_end - r * (r + 1) / 2));
  return ir::convert(row_norms(difference, call.real("p", 2)), x.dtype());
}

Value pairwise_distance(const Call& call) {
  const Promoted operands = call.promote({"x1", "x2"}, Promotion::Arithmetic);
  const Value difference = as_float(operands.values[0] - operands.values[1]) + call.real("eps", 1e-6);
  const Value norms = ir::convert(row_norms(difference, call.real("p", 2)), call.result_record().dtype);
  const bool keeps_axis = call.flag("keepdim") && difference.rank() > 0;
  return keeps_axis ? ir::reshape(norms, splice(norms.shape(), norms.rank(), 0, {1})) : norms;
}

Value distance(const Call& call) {
  const Promoted operands = call.promote({"self", "other"}, Promotion::Float);
  return operands.result(row_norms(flattened(operands.values[0] - operands.values[1]), call.real("p", 2)));
}

Value cosine_similarity(const Call& call) {
  const Promoted operands = call.promote({"x1", "x2"}, Promotion::Float);
  const Shape shape = ir::broadcast_shapes(operands.values[0].shape(), operands.values[1].shape());
  const int axis = call.axis("dim", static_cast<int>(shape.size()), 1);
  const auto unit = [&](const Value& operand) {
    const Value x = at_least_1d(ir::broadcast(operand, shape));
    return x / maximum(sqrt(sum(x * x, {axis})), call.scalar("eps", x.dtype(), 1e-8));
  };
  return operands.result(sum_along(unit(operands.values[0]) * unit(operands.values[1]), axis));
}

/// Without a "dim", `cross` takes the first axis of size 3, and `linalg_cross` the last axis.
Value cross_product(const Call& call, bool finds_axis) {
  const Promoted operands = call.promote({"self", "other"}, Promotion::Arithmetic);
  const Shape shape = ir::broadcast_shapes(operands.values[0].shape(), operands.values[1].shape());
  require_rank("self", static_cast<int>(shape.size()), 1);
  int axis = call.axis("dim", static_cast<int>(shape.size()), -1);
  if (finds_axis && !call.has("dim")) {
    const Shape own = call.tensor("self").shape();
    for (axis = 0; axis + 1 < std::ssize(own) && call.sizes().example(own[axis]) != 3; ++axis) {
      call.sizes().require(1 - is_equal(own[axis], 3), call.sizes().text(own[axis]) + " != 3");
    }
  }
  call.sizes().require_equal(shape[axis], 3);
  const auto rotated = [&](int operand, int64_t steps) {
    Shape index = coordinates_of(shape);
    index[axis] = mod(index[axis] + steps, 3);
    return ir::reindex(ir::broadcast(operands.values[operand], shape), shape, index);
  };
  return operands.result(rotated(0, 1) * rotated(1, 2) - rotated(0, 2) * rotated(1, 1));
}

}  // namespace

void define_distances(Operators& ops) {
  ops.define({"cdist", "_cdist_forward"},
             [](const Call& call) { return cross_distances(call, /*by_matmul=*/false); });
  ops.define({"_euclidean_dist"}, [](const Call& call) { return cross_distances(call, /*by_matmul=*/true); });
  ops.define({"pdist", "_pdist_forward"}, pair_distances);
  ops.define({"pairwise_distance"}, pairwise_distance);
  ops.define({"dist"}, distance);
  ops.define({"cosine_similarity"}, cosine_similarity);
  ops.define({"cross"}, [](const Call& call) { return cross_product(call, /*finds_axis=*/true); });
  ops.define({"linalg_cross"}, [](const Call& call) { return cross_product(call, /*finds_axis=*/false); });
}

}  // namespace castiron::aten
