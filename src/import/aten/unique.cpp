// The distinct elements or slices of a tensor. Sorting makes runs of equal ones, and each run gives a result.
#include <algorithm>

#include "import/aten/control_flow.h"
#include "import/aten/data_dependent.h"
#include "import/aten/formulas.h"
#include "import/aten/indexing.h"

namespace castiron::aten {
namespace {

Value counting(const Expr& count) {
  return ir::iota(Expr::variable(0, count), {count});
}

/// Sorts by each column in turn, last first. The sort is stable, so earlier columns count for more.
Value lexicographic_order(const Call& call, const Value& rows) {
  const Expr& columns = rows.size(1);
  if (element_count(rows.shape()) == 0) {
    return counting(rows.size(0));
  }
  if (columns == 1) {
    return ir::argsort(flattened(rows), 0, false);
  }
  const Shape shape{columns, rows.size(0)};
  const Shape at = coordinates_of(shape);
  const Value last_first = ir::reindex(rows, shape, {at[1], columns - 1 - at[0]});
  const auto sort_by_column = [&](const LoopValues& step) {
    const Value& order = step.carried[0];
    const Value keys = take(step.slices[0], 0, {order}, call.sizes());
    return LoopValues{.carried = {take(order, 0, {ir::argsort(keys, 0, false)}, call.sizes())}};
  };
  return loop_over_slices(call, {{counting(rows.size(0))}, {last_first}}, {}, sort_by_column).carried[0];
}

/// Whether each row differs from its neighbour `step` away, or has none.
Value differs_from_neighbour(const Value& rows, int step) {
  const Shape at = coordinates_of(rows.shape());
  const Expr last = rows.size(0) - 1;
  const Value neighbour = ir::reindex(rows, rows.shape(), {max(min(at[0] + step, last), 0), at[1]});
  const Value differs = flattened(ir::reduce(ReduceOp::Maximum, not_equal(rows, neighbour), {1}));
  return differs | equal(counting(rows.size(0)), ir::iota(step < 0 ? 0 : last));
}

/// The distinct slices, each original's place among them, and their counts: as many of these as the node has.
std::vector<Value> unique(const Call& call, bool sorts) {
  const Value given = call.value("self");
  const Value x = call.has("dim") ? given : flattened(given);
  require_rank("self", x.rank(), 1);
  const int axis = call.axis("dim", x.rank(), 0);
  std::vector<int> axis_first = axis_range(0, x.rank());
  std::rotate(axis_first.begin(), axis_first.begin() + axis, axis_first.begin() + axis + 1);
  const Value rows =
      ir::reshape(ir::permute(x, axis_first), {x.size(axis), element_count(splice(x.shape(), axis, 1, {}))});

  const Value order = sorts ? lexicographic_order(call, rows) : counting(rows.size(0));
  const Value sorted = take(rows, 0, {order}, call.sizes());
  const Value starts_run = differs_from_neighbour(sorted, -1);
  const Expr runs = count_true(call, starts_run);
  const Value firsts = ir::slice(partition_positions(starts_run), 0, 0, runs);
  const Value lasts = ir::slice(partition_positions(differs_from_neighbour(sorted, 1)), 0, 0, runs);

  const Value run_of = ir::scan(ReduceOp::Sum, ir::cast(starts_run, DType::Int64), 0) - 1;
  const Value inverse = ir::scatter(ir::iota(0, order.shape()), 0, order, run_of);
  std::vector<Value> results{take(x, axis, {take(order, 0, {firsts}, call.sizes())}, call.sizes()),
                             call.has("dim") ? inverse : ir::reshape(inverse, given.shape()),
                             lasts - firsts + 1};
  results.resize(std::clamp<size_t>(call.node().outputs.size(), 1, results.size()));

  // Whether a result that was not asked for is empty depends on the op and the device.
  for (size_t i = 1; i < results.size(); ++i) {
    const exported::TensorRecord& record = call.result_record(i);
    if (record.sizes.size() == 1 && record.sizes[0].text.empty() && record.sizes[0].example == 0) {
      results[i] = ir::constant(0.0, DType::Int64, {0});
    }
  }
  return results;
}

}  // namespace

void define_unique(Operators& ops) {
  // `sorted=False` only allows another order.
  ops.define({"_unique", "_unique2", "unique_dim"}, [](const Call& call) { return unique(call, true); });
  ops.define({"unique_consecutive", "unique_dim_consecutive"},
             [](const Call& call) { return unique(call, false); });
}

}  // namespace castiron::aten
