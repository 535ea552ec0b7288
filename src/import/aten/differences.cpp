// Differences and sums of neighbours along an axis.
#include <algorithm>

#include "import/aten/formulas.h"
#include "import/aten/joins.h"

namespace castiron::aten {
namespace {

/// `op` of each element and the one before it.
Value with_previous(ScalarOp op, const Value& x, int axis) {
  const Expr length = max(x.size(axis) - 1, 0);
  return ir::elementwise(op, {ir::slice(x, axis, 1, length), ir::slice(x, axis, 0, length)});
}

Value diff(const Call& call) {
  Value x = call.value("self");
  require_rank("self", x.rank(), 1);
  const int axis = call.axis("dim", x.rank(), -1);
  const int64_t order = call.integer("n", 1);
  if (order == 0) {
    return x;
  }
  std::vector<Value> parts{call.optional_value("prepend"), x, call.optional_value("append")};
  std::erase(parts, Value());
  x = join(parts, axis, call.sizes());
  const ScalarOp op = x.dtype() == DType::Bool ? ScalarOp::Xor : ScalarOp::Sub;
  for (int64_t i = 0; i < order; ++i) {
    x = ir::convert(with_previous(op, ir::widen(x), axis), x.dtype());
  }
  return x;
}

/// The integral of "y", over the points "x" or in steps of "dx": in all, or if `is_running`, up to each
/// point.
Lowering trapezoid(bool is_running) {
  return [is_running](const Call& call) {
    const DType dtype = call.result_record().dtype;
    const Value y = ir::widen(call.value("y"));
    require_rank("y", y.rank(), 1);
    const int axis = call.axis("dim", y.rank(), -1);
    // Integers wrap around in PyTorch, until they meet a float.
    Operand widths{call.scalar("dx", compute_type(dtype), 1), true};
    if (call.has("x")) {
      const Value x = ir::widen(call.value("x"));
      const Shape shape = x.rank() == 1 ? splice(Shape(y.rank(), 1), axis, 1, x.shape())
                                        : splice(x.shape(), 0, 0, Shape(std::max(y.rank() - x.rank(), 0), 1));
      widths = {with_previous(ScalarOp::Sub, ir::reshape(x, shape), axis)};
    }
    const Value heights =
        with_previous(ScalarOp::Add, call.has("x") ? y : ir::cast(y, compute_type(dtype)), axis);
    const std::vector<Value> factors = promote({{heights}, widths}, Promotion::Exact, call.sizes()).values;
    const Value areas = ir::cast(factors[0] * factors[1], compute_type(dtype)) / 2;
    if (is_running) {
      return ir::convert(ir::scan(ReduceOp::Sum, areas, axis), dtype);
    }
    return ir::convert(ir::reshape(sum(areas, {axis}), splice(areas.shape(), axis, 1, {})), dtype);
  };
}

/// The derivative along `axis` of the parabola through each point and its neighbours, which lie `steps`
/// apart. At the ends, it is that of the nearest parabola, or for `edge_order` 1, of the nearest line.
Value derivative(const Value& y, const Value& steps, int axis, int64_t edge_order) {
  const Expr inner = y.size(axis) - 2;
  const Value slopes = with_previous(ScalarOp::Sub, y, axis) / steps;
  const auto before = [&](const Value& x) { return ir::slice(x, axis, 0, inner); };
  const auto after = [&](const Value& x) { return ir::slice(x, axis, 1, inner); };
  const Value bends = (after(slopes) - before(slopes)) / (before(steps) + after(steps));
  Value first = ir::slice(slopes, axis, 0, 1);
  Value last = ir::slice(slopes, axis, inner, 1);
  if (edge_order == 2) {
    first = first - ir::slice(bends * before(steps), axis, 0, 1);
    last = last + ir::slice(bends * after(steps), axis, inner - 1, 1);
  }
  return ir::concat({first, before(slopes) + bends * before(steps), last}, axis);
}

/// "spacing" is one step for all axes, or a list with a step or a vector of points for each.
std::vector<Value> gradient(const Call& call) {
  const DType dtype = call.result_record().dtype;
  const Value y = ir::convert(call.value("self"), compute_type(dtype));
  const std::vector<int> axes = call.has("dim") ? call.axes("dim", y.rank()) : axis_range(0, y.rank());
  const std::vector<Operand> spacings =
      call.has("spacing") ? call.operands("spacing") : std::vector<Operand>{{constant_like(y, 1)}};
  const int64_t edge_order = call.integer("edge_order", 1);
  std::vector<Value> results;
  for (const int axis : axes) {
    call.sizes().require_at_most(edge_order + 1, y.size(axis));
    Value steps = ir::convert(spacings[std::min(results.size(), spacings.size() - 1)].value, y.dtype());
    if (steps.rank() > 0) {
      steps = with_previous(ScalarOp::Sub, call.sizes().conform(steps, {y.size(axis)}), 0);
    }
    const Expr count = y.size(axis) - 1;
    steps = ir::reshape(ir::broadcast(steps, {count}), splice(Shape(y.rank(), 1), axis, 1, {count}));
    results.push_back(ir::convert(derivative(y, steps, axis, edge_order), dtype));
  }
  return results;
}

}  // namespace

void define_differences(Operators& ops) {
  ops.define({"diff"}, diff);
  ops.define({"trapezoid.x", "trapezoid.dx", "trapz.x", "trapz.dx"}, trapezoid(false));
  ops.define({"cumulative_trapezoid.x", "cumulative_trapezoid.dx"}, trapezoid(true));
  ops.define({"gradient.scalarint", "gradient.scalararray", "gradient.array", "gradient.scalarrayint",
              "gradient.scalarrayarray", "gradient.tensorarrayint", "gradient.tensorarray"},
             gradient);
}

}  // namespace castiron::aten
