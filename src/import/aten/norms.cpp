// Norms of vectors and matrices.
#include <cmath>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/reductions.h"

namespace castiron::aten {
namespace {

Lowering vector_norm_of_order(std::string_view order_name) {
  return [order_name](const Call& call) {
    const Reduction reduction = reduction_of(call);
    return reduction.result(vector_norm(ir::widen(reduction.x), call.real(order_name, 2), reduction.axes));
  };
}

/// The argument "ord" is a number, or else a name if `is_named`.
Value matrix_norm(const Call& call, bool is_named) {
  const int rank = call.tensor("self").rank();
  require_rank("self", rank, 2);
  const std::vector<int> axes = call.has("dim") ? call.axes("dim", rank) : axis_range(rank - 2, rank);
  if (axes.size() != 2) {
    fail("a matrix norm needs two axes, but got {}", axes.size());
  }
  const Reduction reduction = reduction_over(call, axes);
  const Value x = ir::widen(reduction.x);
  if (is_named && call.text("ord", "fro") == "fro") {
    return reduction.result(vector_norm(x, 2, axes));
  }
  const double order = is_named ? 2 : call.real("ord");
  if (std::abs(order) != 1 && !std::isinf(order)) {
    fail("Castiron does not support the matrix norms that need singular values");
  }
  // The largest or smallest sum of a column, or for an infinite order, of a row.
  const int summed = std::isinf(order) ? 1 : 0;
  return reduction.result(
      vector_norm(vector_norm(x, 1, {axes[summed]}), order * kInfinity, {axes[1 - summed]}));
}

/// A matrix norm if it has an order and two axes.
Results linalg_norm(const Call& call) {
  if (call.has("ord") && reduction_of(call).axes.size() != 1) {
    return matrix_norm(call, false);
  }
  return vector_norm_of_order("ord")(call);
}

/// Scales each slice along "dim" down to a norm of at most "maxnorm".
Value renorm(const Call& call, const Value& x) {
  constexpr double kGuardAgainstZero = 1e-7;
  std::vector<int> axes = axis_range(0, x.rank());
  std::erase(axes, call.axis("dim", x.rank()));
  const Value norm = vector_norm(x, call.real("p"), axes);
  const Value limit = call.scalar("maxnorm", x.dtype());
  return x * where(less(limit, norm), limit / (norm + kGuardAgainstZero), constant_like(x, 1));
}

}  // namespace

Value vector_norm(const Value& x, double order, const std::vector<int>& axes) {
  if (order == kInfinity) {
    return maximum(ir::reduce(ReduceOp::Maximum, abs(x), axes), constant_like(x, 0));  // 0 for no elements.
  }
  if (order == -kInfinity) {
    return ir::reduce(ReduceOp::Minimum, abs(x), axes);
  }
  if (order == 0) {
    return sum(ir::cast(truth(x), x.dtype()), axes);
  }
  return power(sum(power(order == 2 ? x : abs(x), order), axes), 1 / order);
}

void define_norms(Operators& ops) {
  ops.define({"linalg_vector_norm"}, vector_norm_of_order("ord"));
  ops.define({"norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim_dtype",
              "frobenius_norm.dim"},
             vector_norm_of_order("p"));
  ops.define({"linalg_norm"}, linalg_norm);
  ops.define({"linalg_matrix_norm"}, [](const Call& call) { return matrix_norm(call, false); });
  ops.define({"linalg_matrix_norm.str_ord", "linalg_norm.ord_str"},
             [](const Call& call) { return matrix_norm(call, true); });
  ops.unary({"renorm"}, Promotion::Float, renorm);
}

}  // namespace castiron::aten
