// Reductions along axes.
#include "import/aten/reductions.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// Sums and products of integers and bools are int64, unless a dtype is given.
Value accumulate(const Call& call, const Reduction& reduction, ReduceOp op) {
  const DType given = reduction.x.dtype();
  const DType dtype = is_float(given) || call.has("dtype") ? given : DType::Int64;
  return reduction.result(ir::reduce(op, summable(reduction.x), reduction.axes), dtype);
}

Value without_nans(const Value& x) {
  return where(is_nan(x), constant_like(x, 0), x);
}

Value nansum(const Call& call) {
  Reduction reduction = reduction_of(call);
  reduction.x = ir::cast(without_nans(at_least_1d(call.value("self"))), reduction.x.dtype());
  return accumulate(call, reduction, ReduceOp::Sum);
}

Value nanmean(const Call& call) {
  const Reduction reduction = reduction_of(call);
  const Value x = ir::widen(reduction.x);
  const Value count = sum(ir::cast(~is_nan(x), DType::Int64), reduction.axes);
  return reduction.result(sum(without_nans(x), reduction.axes) / ir::cast(count, x.dtype()));
}

Value count_nonzero(const Call& call) {
  const Reduction reduction = reduction_of(call);
  return reduction.result(sum(ir::cast(truth(reduction.x), DType::Int64), reduction.axes), DType::Int64);
}

/// Undoes a broadcast from "size".
Value sum_to_size(const Call& call) {
  const Value x = call.value("self");
  const Shape shape = call.shape("size");
  require_rank("self", x.rank(), static_cast<int>(shape.size()));
  const Shape padded = splice(shape, 0, 0, Shape(x.rank() - shape.size(), 1));
  std::vector<int> axes = axis_range(0, x.rank());
  std::erase_if(axes, [&](int axis) { return padded[axis] != 1; });
  const Value total = call.sizes().conform(sum(summable(x), axes), padded);
  return ir::reshape(ir::convert(total, call.result_record().dtype), shape);
}

Value extreme(const Call& call, ReduceOp op) {
  const Reduction reduction = reduction_of(call);
  return reduction.result(extreme_of(reduction.x, op, reduction.axes, call.sizes()));
}

std::vector<Value> extreme_and_position(const Call& call, ReduceOp op) {
  const Reduction reduction = reduction_of(call);
  // Both passes must see the same bits, which computing the input twice does not promise.
  const Value x = ir::stored(reduction.x);
  const Value best = extreme_of(x, op, reduction.axes, call.sizes());
  return {reduction.result(best), reduction.result(first_position_of(best, x, reduction.axes), DType::Int64)};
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
  const Value correction = call.scalar("correction", x.dtype(), call.flag("unbiased", true) ? 1 : 0);
  const Value spread = variance(x, reduction.axes, correction);
  return {reduction.result(kind == Spread::Variance ? spread : sqrt(spread)),
          reduction.result(mean(x, reduction.axes))};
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

Value Reduction::result(const Value& reduced, DType dtype) const {
  return ir::reshape(ir::convert(reduced, dtype), result_shape);
}

Reduction reduction_of(const Call& call) {
  const int rank = call.tensor("self").rank();
  const std::vector<int> axes = call.axes("dim", rank);
  return reduction_over(call, axes.empty() ? axis_range(0, std::max(rank, 1)) : axes);
}

Reduction reduction_over(const Call& call, std::vector<int> axes) {
  const Value self = call.value("self");
  std::ranges::sort(axes);
  const Shape result_shape = shape_without(self.shape(), axes, call.flag("keepdim"));
  return {at_least_1d(ir::cast(self, call.dtype("dtype").value_or(self.dtype()))), axes, result_shape};
}

Shape shape_without(const Shape& shape, const std::vector<int>& axes, bool leaves_ones) {
  Shape result;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      result.push_back(shape[axis]);
    } else if (leaves_ones) {
      result.emplace_back(1);
    }
  }
  return result;
}

Value variance(const Value& x, const std::vector<int>& axes, const Value& correction) {
  const Value freedom = maximum(size_like(x, reduced_count(x, axes)) - correction, constant_like(x, 0));
  // That of no elements is NaN, even with a negative correction.
  const Value has_elements = size_like(x, min(reduced_count(x, axes), 1));
  return sum(power(x - mean(x, axes), 2), axes) / (freedom * has_elements);
}

Value summable(const Value& x) {
  return is_float(x.dtype()) ? ir::widen(x) : ir::cast(x, DType::Int64);
}

Value extreme_of(const Value& x, ReduceOp op, const std::vector<int>& axes, Sizes& sizes) {
  sizes.require_at_most(1, reduced_count(x, axes));
  return ir::reduce(op, x, axes);
}

Value first_position_of(const Value& best, const Value& x, const std::vector<int>& axes) {
  const Shape at = coordinates_of(x.shape());
  Expr position = 0;
  for (const int axis : axes) {
    position = position * x.size(axis) + at[axis];
  }
  const Value nowhere = ir::iota(reduced_count(x, axes));
  const Value candidates = where(equal(x, best) | is_nan(x), ir::iota(position, x.shape()), nowhere);
  return ir::reduce(ReduceOp::Minimum, candidates, axes);
}

void define_reductions(Operators& ops) {
  using enum ReduceOp;
  ops.define({"sum", "sum.dim_IntList"},
             [](const Call& call) { return accumulate(call, reduction_of(call), Sum); });
  ops.define({"prod", "prod.dim_int"},
             [](const Call& call) { return accumulate(call, reduction_of(call), Product); });
  ops.define({"mean", "mean.dim"}, [](const Call& call) {
    const Reduction reduction = reduction_of(call);
    return reduction.result(mean(ir::widen(reduction.x), reduction.axes));
  });
  ops.define({"nansum"}, nansum);
  ops.define({"nanmean"}, nanmean);
  ops.define({"count_nonzero", "count_nonzero.dim_IntList"}, count_nonzero);
  ops.define({"sum_to_size"}, sum_to_size);
  ops.define({"logsumexp", "special_logsumexp"}, logsumexp);

  ops.define({"amax", "max"}, [](const Call& call) { return extreme(call, Maximum); });
  ops.define({"amin", "min"}, [](const Call& call) { return extreme(call, Minimum); });
  ops.define({"aminmax", "_aminmax", "_aminmax.dim"},
             [](const Call& call) { return std::vector{extreme(call, Minimum), extreme(call, Maximum)}; });
  ops.define({"max.dim"}, [](const Call& call) { return extreme_and_position(call, Maximum); });
  ops.define({"min.dim"}, [](const Call& call) { return extreme_and_position(call, Minimum); });
  ops.define({"argmax"}, [](const Call& call) { return extreme_and_position(call, Maximum).back(); });
  ops.define({"argmin"}, [](const Call& call) { return extreme_and_position(call, Minimum).back(); });
  ops.define({"any", "any.dim", "any.dims", "_is_any_true"},
             [](const Call& call) { return reduce_truth(call, Maximum); });
  ops.define({"all", "all.dim", "all.dims", "_is_all_true"},
             [](const Call& call) { return reduce_truth(call, Minimum); });

  ops.define({"var", "var.dim", "var.correction"},
             [](const Call& call) { return spread_and_mean(call, Spread::Variance).front(); });
  ops.define({"std", "std.dim", "std.correction"},
             [](const Call& call) { return spread_and_mean(call, Spread::Deviation).front(); });
  ops.define({"var_mean", "var_mean.dim", "var_mean.correction"},
             [](const Call& call) { return spread_and_mean(call, Spread::Variance); });
  ops.define({"std_mean", "std_mean.dim", "std_mean.correction"},
             [](const Call& call) { return spread_and_mean(call, Spread::Deviation); });
}

}  // namespace castiron::aten
