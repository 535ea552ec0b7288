// Sorting, and the statistics that pick from a sorted axis. Every sort is stable, so ties go to the first.
#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/indexing.h"
#include "import/aten/reductions.h"
#include "import/fused/top_k.h"

namespace castiron::aten {
namespace {

/// An axis of `x`, and the positions that sort it.
struct Sorted {
  Value x;
  int axis = 0;
  Value order;

  const Expr& length() const { return x.size(axis); }
  Value values() const { return gather_along(x, axis, order); }
  /// The elements that have `ranks` in the sorted order, and their positions.
  std::vector<Value> at(const Value& ranks) const {
    const Value positions = gather_along(order, axis, ranks);
    return {gather_along(x, axis, positions), positions};
  }
  /// A value for each row.
  Value per_row(const Value& value) const { return ir::broadcast(value, splice(x.shape(), axis, 1, {1})); }
  Value nan_count() const { return sum(ir::cast(is_nan(x), DType::Int64), {axis}); }
};

Sorted sort(const Value& x, int axis, bool descending = false) {
  return {x, axis, ir::argsort(x, axis, descending)};
}

std::vector<Value> reshaped(std::vector<Value> values, const Shape& shape) {
  for (Value& value : values) {
    value = ir::reshape(value, shape);
  }
  return values;
}

std::vector<Value> sort_self(const Call& call, int64_t default_axis = -1) {
  const Value self = call.value("self");
  const Sorted sorted =
      sort(at_least_1d(self), call.axis("dim", self.rank(), default_axis), call.flag("descending"));
  return reshaped({sorted.values(), sorted.order}, self.shape());
}

/// Whether selecting the greatest, and sorting only those, beats sorting the row.
bool is_worth_selecting(const Value& x, int axis, const Expr& count) {
  constexpr int64_t kLongestSortedRow = 512;
  const Expr& length = x.size(axis);
  return is_float(x.dtype()) && !provably_less_equal(length, max(kLongestSortedRow, count * 2)) &&
         provably_less_equal(length, std::numeric_limits<int32_t>::max());
}

Value positions_of_greatest(const Value& x, int axis, const Expr& count) {
  const int last = x.rank() - 1;
  const Value rows = ir::transpose(x, axis, last);
  const Shape leading = splice(rows.shape(), last, 1, {});
  const TopK best = top_k(ir::reshape(rows, {element_count(leading), x.size(axis)}), count);
  const Value positions = gather_along(best.indices, 1, ir::argsort(best.values, 1, /*descending=*/true));
  return ir::transpose(ir::reshape(ir::cast(positions, DType::Int64), splice(leading, last, 0, {count})),
                       axis, last);
}

std::vector<Value> topk(const Call& call) {
  const Value self = call.value("self");
  const Value x = at_least_1d(self);
  const int axis = call.axis("dim", self.rank(), -1);
  const Expr count = self.rank() == 0 ? 1 : call.size("k");
  call.sizes().require_at_most(0, count);
  call.sizes().require_at_most(count, x.size(axis));
  const bool largest = call.flag("largest", true);

  Value positions;
  if (count == 1 && largest) {
    const Value row = ir::stored(x);
    positions = first_position_of(ir::reduce(ReduceOp::Maximum, row, {axis}), row, {axis});
  } else if (largest && is_worth_selecting(x, axis, count)) {
    positions = positions_of_greatest(x, axis, count);
  } else {
    positions = ir::slice(ir::argsort(x, axis, largest), axis, 0, count);
  }
  return reshaped({gather_along(x, axis, positions), positions},
                  self.rank() == 0 ? Shape{} : positions.shape());
}

/// Picks the element of each row whose rank `rank_of` gives. The rows lie along "dim", by default the last.
Lowering pick(const std::function<Value(const Call&, const Sorted&)>& rank_of) {
  return [rank_of](const Call& call) {
    const int axis = call.axis("dim", call.tensor("self").rank(), -1);
    const Reduction reduction = reduction_over(call, {axis});
    const Sorted sorted = sort(reduction.x, axis);
    call.sizes().require_at_most(1, sorted.length());
    return reshaped(sorted.at(sorted.per_row(rank_of(call, sorted))), reduction.result_shape);
  };
}

Value rank_of_kth(const Call& call, const Sorted& sorted) {
  const Expr k = call.size("k");
  call.sizes().require_at_most(1, k);
  call.sizes().require_at_most(k, sorted.length());
  return ir::iota(k - 1);
}

/// The lower of two middles, or the first NaN.
Value rank_of_median(const Call& /*call*/, const Sorted& sorted) {
  const Value nans = sorted.nan_count();
  return where(is_zero(nans), ir::iota(floor_div(sorted.length() - 1, 2)), ir::iota(sorted.length()) - nans);
}

Value rank_of_nanmedian(const Call& /*call*/, const Sorted& sorted) {
  const Value length = ir::iota(sorted.length());
  const Value numbers = length - sorted.nan_count();
  return (where(is_zero(numbers), length, numbers) - 1) / 2;
}

/// The end of the first of the longest runs of equal values.
Value rank_of_mode(const Call& /*call*/, const Sorted& sorted) {
  const Value values = sorted.values();
  Shape previous = coordinates_of(values.shape());
  previous[sorted.axis] = max(previous[sorted.axis] - 1, 0);
  const Value ranks = positions_along(values.shape(), sorted.axis);
  const Value starts_run = not_equal(values, ir::reindex(values, values.shape(), previous));
  const Value run_start =
      ir::scan(ReduceOp::Maximum, where(starts_run, ranks, constant_like(ranks, 0)), sorted.axis);
  const Value depth = ranks - run_start;
  return first_position_of(ir::reduce(ReduceOp::Maximum, depth, {sorted.axis}), depth, {sorted.axis});
}

Lowering median_of_all(Value (*rank_of)(const Call&, const Sorted&)) {
  return [rank_of](const Call& call) {
    const Value x = flattened(call.value("self"));
    if (x.size(0) == 0) {
      return constant_like(x, std::numeric_limits<double>::quiet_NaN());
    }
    const Sorted sorted = sort(x, 0);
    return ir::reshape(sorted.at(sorted.per_row(rank_of(call, sorted))).front(), {});
  };
}

/// The value at the fractional `ranks` of the last axis.
Value interpolate(const Sorted& sorted, const Value& ranks, const std::string& interpolation) {
  const auto rounded = [&](ScalarOp rounding) {
    return sorted.at(ir::cast(ir::elementwise(rounding, {ranks}), DType::Int64)).front();
  };
  if (interpolation == "linear" || interpolation == "midpoint") {
    const Value weight = interpolation == "linear" ? ranks - floor(ranks) : constant_like(ranks, 0.5);
    return lerp(rounded(ScalarOp::Floor), rounded(ScalarOp::Ceil), weight);
  }
  if (interpolation == "lower" || interpolation == "higher") {
    return rounded(interpolation == "lower" ? ScalarOp::Floor : ScalarOp::Ceil);
  }
  if (interpolation != "nearest") {
    fail("there is no interpolation named '{}'", interpolation);
  }
  return rounded(ScalarOp::Round);
}

Lowering quantile(bool ignores_nan) {
  return [ignores_nan](const Call& call) {
    const Reduction reduction = reduction_of(call);
    const Value& x = reduction.x;
    std::vector<int> order = axis_range(0, x.rank());
    if (call.has("dim")) {
      std::rotate(order.begin() + reduction.axes[0], order.begin() + reduction.axes[0] + 1, order.end());
    }
    const Shape rows{element_count(reduction.result_shape), reduced_count(x, reduction.axes)};
    call.sizes().require_at_most(1, rows[1]);
    const Sorted sorted = sort(ir::reshape(ir::permute(x, order), rows), 1);

    const Value given = ir::cast(call.operand("q").value, x.dtype());
    const Value fractions = flattened(given);
    const Value is_fraction =
        less_equal(constant_like(x, 0), fractions) & less_equal(fractions, constant_like(x, 1));
    const Value nans = sorted.nan_count();
    const Value last = size_like(x, rows[1] - 1);
    const Value ranks = ignores_nan
                            ? maximum(fractions * (last - ir::cast(nans, x.dtype())), constant_like(x, 0))
                            : where(is_zero(nans), fractions * last, last);
    // A `q` outside [0, 1] becomes an index out of range.
    const Value checked = where(is_fraction, ranks, constant_like(x, -1));
    const Value result = interpolate(sorted, ir::broadcast(checked, {rows[0], fractions.size(0)}),
                                     call.text("interpolation", "linear"));
    return ir::reshape(ir::transpose(result, 0, 1), splice(reduction.result_shape, 0, 0, given.shape()));
  };
}

}  // namespace

void define_sorting(Operators& ops) {
  ops.define({"sort", "sort.stable"}, [](const Call& call) { return sort_self(call); });
  ops.define({"argsort", "argsort.stable"}, [](const Call& call) { return sort_self(call).back(); });
  ops.define({"msort"}, [](const Call& call) { return sort_self(call, 0).front(); });
  ops.define({"topk"}, topk);
  ops.define({"kthvalue"}, pick(rank_of_kth));
  ops.define({"mode"}, pick(rank_of_mode));
  ops.define({"median.dim"}, pick(rank_of_median));
  ops.define({"nanmedian.dim"}, pick(rank_of_nanmedian));
  ops.define({"median"}, median_of_all(rank_of_median));
  ops.define({"nanmedian"}, median_of_all(rank_of_nanmedian));
  ops.define({"quantile", "quantile.scalar"}, quantile(false));
  ops.define({"nanquantile", "nanquantile.scalar"}, quantile(true));
}

}  // namespace castiron::aten
