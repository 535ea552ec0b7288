// Ops that find where values fall among others.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/indexing.h"

namespace castiron::aten {
namespace {

/// A binary search in each row of `rows`, unrolled for the greatest length that they can have.
Value bisect(const Value& rows, const Value& needles, bool after_equals, Sizes& sizes) {
  constexpr int64_t kLongestRow = (int64_t{1} << 31) - 1;
  const Expr& length = rows.size(1);
  sizes.require_at_most(length, kLongestRow);
  const auto longest = static_cast<uint64_t>(std::min(range_of(length).upper, kLongestRow));

  Value low = ir::constant(0.0, DType::Int64, needles.shape());
  Value high = ir::iota(length, needles.shape());
  for (auto steps = std::bit_width(longest); steps > 0; --steps) {
    const Value middle = ir::elementwise(ScalarOp::ShiftRight, {low + high, constant_like(low, 1)});
    const Value probe = gather_along(rows, 1, minimum(middle, ir::iota(length - 1)));
    // A NaN goes to the right.
    const Value goes_left =
        equal(low, high) | (after_equals ? less(needles, probe) : less_equal(needles, probe));
    low = where(goes_left, low, middle + 1);
    high = where(goes_left, middle, high);
  }
  return low;
}

Lowering search_sorted(std::string_view sequence_name) {
  return [sequence_name](const Call& call) {
    const Operand given = call.operand("self");
    Value sequence = call.value(sequence_name);
    require_rank(sequence_name, sequence.rank(), 1);
    if (call.has("sorter")) {
      sequence = gather_along(sequence, sequence.rank() - 1,
                              call.sizes().conform(call.value("sorter"), sequence.shape()));
    }
    const DType dtype = result_type({{sequence}, given});
    const Shape batch = splice(sequence.shape(), sequence.rank() - 1, 1, {});
    Value needles = given.value;
    if (!batch.empty()) {
      require_rank("self", needles.rank(), 1);
      needles =
          call.sizes().conform(needles, splice(sequence.shape(), sequence.rank() - 1, 1, {needles.size(-1)}));
    }
    const Expr count = batch.empty() ? element_count(needles.shape()) : needles.size(-1);
    const Value found =
        bisect(ir::cast(ir::reshape(sequence, {element_count(batch), sequence.size(-1)}), dtype),
               ir::cast(ir::reshape(needles, {element_count(batch), count}), dtype),
               call.flag("right") || call.text("side", "left") == "right", call.sizes());
    return ir::cast(ir::reshape(found, needles.shape()),
                    call.flag("out_int32") ? DType::Int32 : DType::Int64);
  };
}

Lowering is_in(std::string_view elements_name, std::string_view tests_name) {
  return [elements_name, tests_name](const Call& call) {
    const Operand elements = call.operand(elements_name);
    const Operand tests = call.operand(tests_name);
    const DType dtype = result_type({elements, tests});
    const Value column = ir::reshape(elements.value, {element_count(elements.value.shape()), 1});
    const Value matches = equal(ir::cast(column, dtype), ir::cast(flattened(tests.value), dtype));
    const Value found = ir::reshape(ir::reduce(ReduceOp::Maximum, matches, {1}), elements.value.shape());
    return call.flag("invert") ? ~found : found;
  };
}

/// Equal bounds stand for the data's own.
Value histc(const Call& call) {
  const Value self = flattened(call.value("self"));
  const Value x = is_float(self.dtype()) ? ir::widen(self) : ir::cast(self, DType::Float64);
  const int64_t bins = call.integer("bins", 100);
  Value low = call.scalar("min", x.dtype(), 0);
  Value high = call.scalar("max", x.dtype(), 0);
  const Value is_open = equal(low, high);
  low = where(is_open, ir::reduce(ReduceOp::Minimum, x, {0}), low);
  high = where(is_open, ir::reduce(ReduceOp::Maximum, x, {0}), high);
  const Value margin = ir::cast(equal(low, high), x.dtype());
  low = low - margin;
  high = high + margin;

  const Value counts = less_equal(low, x) & less_equal(x, high);
  const Value place =
      where(counts, (x - low) * static_cast<double>(bins) / (high - low), constant_like(x, 0));
  const Value bin = minimum(ir::cast(place, DType::Int64), ir::iota(bins - 1));
  const Value zeros = ir::constant(0.0, DType::Int64, {bins});
  return ir::cast(ir::scatter(zeros, 0, bin, ir::cast(counts, DType::Int64), ReduceOp::Sum), self.dtype());
}

}  // namespace

void define_searches(Operators& ops) {
  ops.define({"searchsorted.Tensor", "searchsorted.Scalar"}, search_sorted("sorted_sequence"));
  ops.define({"bucketize.Tensor", "bucketize.Scalar"}, search_sorted("boundaries"));
  ops.define({"isin.Tensor_Tensor"}, is_in("elements", "test_elements"));
  ops.define({"isin.Tensor_Scalar"}, is_in("elements", "test_element"));
  ops.define({"isin.Scalar_Tensor"}, is_in("element", "test_elements"));
  ops.define({"histc"}, histc);
}

}  // namespace castiron::aten
