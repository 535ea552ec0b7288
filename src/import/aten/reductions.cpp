// Reductions along axes.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// The arguments that all reductions share.
struct Reduction {
  Value x;  ///< `self`, at least 1-d, and cast to the argument "dtype" if there is one.
  std::vector<int> axes;
  Shape result_shape;

  /// `reduced` still has its axes.
  Value result(const Value& reduced, DType dtype) const {
    return ir::reshape(ir::convert(reduced, dtype), result_shape);
  }
  Value result(const Value& reduced) const { return result(reduced, x.dtype()); }
};

/// An absent or empty "dim" means all axes.
Reduction reduction_of(const Call& call) {
  const Value self = call.value("self");
  Reduction reduction;
  reduction.x = at_least_1d(ir::cast(self, call.dtype("dtype").value_or(self.dtype())));
  reduction.axes = call.axes("dim", self.rank());
  if (reduction.axes.empty()) {
    reduction.axes = axis_range(0, reduction.x.rank());
  }
  std::ranges::sort(reduction.axes);
  for (int axis = 0; axis < self.rank(); ++axis) {
    if (!std::ranges::binary_search(reduction.axes, axis)) {
      reduction.result_shape.push_back(self.size(axis));
    } else if (call.flag("keepdim")) {
      reduction.result_shape.emplace_back(1);
    }
  }
  return reduction;
}

/// Sums and products of integers and bools are int64, unless a dtype is given.
Value accumulate(const Call& call, ReduceOp op) {
  const Reduction reduction = reduction_of(call);
  const DType given = reduction.x.dtype();
  const Value wide = is_float(given) ? ir::widen(reduction.x) : ir::cast(reduction.x, DType::Int64);
  const DType dtype = is_float(given) || call.has("dtype") ? given : DType::Int64;
  return reduction.result(ir::reduce(op, wide, reduction.axes), dtype);
}

/// Unlike a sum, an extreme of no elements does not exist.
Value extreme_of(const Reduction& reduction, ReduceOp op, Sizes& sizes) {
  sizes.require_at_most(1, reduced_count(reduction.x, reduction.axes));
  return ir::reduce(op, reduction.x, reduction.axes);
}

Value extreme(const Call& call, ReduceOp op) {
  const Reduction reduction = reduction_of(call);
  return reduction.result(extreme_of(reduction, op, call.sizes()));
}

/// The extreme, and the first position at which it, or a NaN, occurs.
std::vector<Value> extreme_and_position(const Call& call, ReduceOp op) {
  Reduction reduction = reduction_of(call);
  // Both passes must see the same bits, which computing the input twice does not promise.
  reduction.x = ir::stored(reduction.x);
  const Value& x = reduction.x;
  const Value best = extreme_of(reduction, op, call.sizes());

  const Shape at = coordinates_of(x.shape());
  Expr position = 0;
  for (const int axis : reduction.axes) {
    position = position * x.size(axis) + at[axis];
  }
  const Value nowhere = ir::iota(reduced_count(x, reduction.axes));
  const Value candidates = where(equal(x, best) | is_nan(x), ir::iota(position, x.shape()), nowhere);
  return {reduction.result(best),
          reduction.result(ir::reduce(ReduceOp::Minimum, candidates, reduction.axes), DType::Int64)};
}

/// `any` and `all`. They give uint8 for uint8, and unlike the other reductions, take `dim=()` to mean no
/// axes.
Value reduce_truth(const Call& call, ReduceOp op) {
  const Value self = call.value("self");
  const DType dtype = self.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  if (call.has("dim") && call.shape("dim").empty()) {
    return ir::cast(truth(self), dtype);
  }
  const Reduction reduction = reduction_of(call);
  return reduction.result(ir::reduce(op, truth(reduction.x), reduction.axes), dtype);
}

enum class Spread : uint8_t { Variance, Deviation };

/// The spread, then the mean.
std::vector<Value> spread_and_mean(const Call& call, Spread kind) {
  const Reduction reduction = reduction_of(call);
  const Value x = ir::widen(reduction.x);
  const Value average = mean(x, reduction.axes);
  const Value correction = call.scalar("correction", x.dtype(), call.flag("unbiased", true) ? 1 : 0);
  const Value freedom =
      maximum(size_like(x, reduced_count(x, reduction.axes)) - correction, constant_like(x, 0));
  const Value variance = sum(power(x - average, 2), reduction.axes) / freedom;
  return {reduction.result(kind == Spread::Variance ? variance : sqrt(variance)), reduction.result(average)};
}

Value vector_norm(const Call& call, double order) {
  Reduction reduction = reduction_of(call);
  const Value x = ir::widen(reduction.x);
  if (std::isinf(order)) {
    reduction.x = abs(reduction.x);
    return reduction.result(
        extreme_of(reduction, order > 0 ? ReduceOp::Maximum : ReduceOp::Minimum, call.sizes()));
  }
  if (order == 0) {
    return reduction.result(sum(ir::cast(truth(reduction.x), x.dtype()), reduction.axes));
  }
  return reduction.result(power(sum(power(order == 2 ? x : abs(x), order), reduction.axes), 1 / order));
}

/// Unlike the vector norms, this is a matrix norm when it has an order and two axes.
Value linalg_norm(const Call& call) {
  if (call.has("ord") && reduction_of(call).axes.size() != 1) {
    fail("Castiron supports vector norms and the default norm of a matrix, but no other matrix norms");
  }
  return vector_norm(call, call.real("ord", 2));
}

Value logsumexp(const Call& call) {
  const Reduction reduction = reduction_of(call);
  const Promoted operands = promote({{reduction.x}}, Promotion::Float, call.sizes());
  const Value& x = operands.values[0];
  const Value peak = ir::reduce(ReduceOp::Maximum, x, reduction.axes);
  const Value shift = where(equal(abs(peak), constant_like(x, kInfinity)), constant_like(x, 0), peak);
  return reduction.result(log(sum(exp(x - shift), reduction.axes)) + shift, operands.dtype);
}

}  // namespace

void define_reductions(Operators& ops) {
  using enum ReduceOp;
  ops.define({"sum", "sum.dim_IntList"}, [](const Call& call) { return accumulate(call, Sum); });
  ops.define({"prod", "prod.dim_int"}, [](const Call& call) { return accumulate(call, Product); });
  ops.define({"mean", "mean.dim"}, [](const Call& call) {
    const Reduction reduction = reduction_of(call);
    return reduction.result(mean(ir::widen(reduction.x), reduction.axes));
  });
  ops.define({"logsumexp"}, logsumexp);

  ops.define({"amax", "max"}, [](const Call& call) { return extreme(call, Maximum); });
  ops.define({"amin", "min"}, [](const Call& call) { return extreme(call, Minimum); });
  ops.define({"max.dim"}, [](const Call& call) { return extreme_and_position(call, Maximum); });
  ops.define({"min.dim"}, [](const Call& call) { return extreme_and_position(call, Minimum); });
  ops.define({"argmax"}, [](const Call& call) { return extreme_and_position(call, Maximum).back(); });
  ops.define({"argmin"}, [](const Call& call) { return extreme_and_position(call, Minimum).back(); });
  ops.define({"any", "any.dim", "any.dims"}, [](const Call& call) { return reduce_truth(call, Maximum); });
  ops.define({"all", "all.dim", "all.dims"}, [](const Call& call) { return reduce_truth(call, Minimum); });

  ops.define({"var", "var.dim", "var.correction"},
             [](const Call& call) { return spread_and_mean(call, Spread::Variance).front(); });
  ops.define({"std", "std.dim", "std.correction"},
             [](const Call& call) { return spread_and_mean(call, Spread::Deviation).front(); });
  ops.define({"var_mean", "var_mean.dim", "var_mean.correction"},
             [](const Call& call) { return spread_and_mean(call, Spread::Variance); });
  ops.define({"std_mean", "std_mean.dim", "std_mean.correction"},
             [](const Call& call) { return spread_and_mean(call, Spread::Deviation); });

  ops.define({"linalg_vector_norm"}, [](const Call& call) { return vector_norm(call, call.real("ord", 2)); });
  ops.define({"norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim_dtype"},
             [](const Call& call) { return vector_norm(call, call.real("p", 2)); });
  ops.define({"linalg_norm"}, linalg_norm);
}

}  // namespace castiron::aten
