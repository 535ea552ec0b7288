// Ops whose result is a Python number, or has a size that depends on the elements of a tensor.
#include "import/aten/data_dependent.h"

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/indexing.h"
#include "import/recorder.h"
#include "ir/index_analysis.h"

namespace castiron::aten {
namespace {

using exported::Reference;

Value integer(const Expr& size, const Shape& shape = {}) {
  return ir::iota(size, shape);
}

Value only_element(const Call& call, const Value& x) {
  return ir::reshape(call.sizes().conform(x, Shape(x.rank(), 1)), {});
}

/// The coordinates within `shape` of row-major positions.
std::vector<Value> unravel(Value positions, const Shape& shape) {
  std::vector<Value> coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 1;) {
    const Value size = integer(max(shape[axis], 1));
    coordinates[axis] = ir::elementwise(ScalarOp::Fmod, {positions, size});
    positions = positions / size;
  }
  if (!shape.empty()) {
    coordinates[0] = positions;
  }
  return coordinates;
}

/// The same as the columns of a matrix.
Value coordinate_matrix(const Value& positions, const Shape& shape) {
  std::vector<Value> columns;
  for (const Value& coordinates : unravel(positions, shape)) {
    columns.push_back(ir::reshape(coordinates, {positions.size(0), 1}));
  }
  return columns.empty() ? ir::constant(0.0, DType::Int64, {positions.size(0), 0}) : ir::concat(columns, 1);
}

Value true_positions(const Call& call, const Value& x) {
  const Value mask = flattened(ir::cast(x, DType::Bool));
  return ir::slice(partition_positions(mask), 0, 0, count_true(call, mask));
}

Value nonzero_static(const Call& call) {
  const Value x = call.value("self");
  const Value mask = flattened(ir::cast(x, DType::Bool));
  const Expr size = call.size("size");
  call.sizes().require_at_most(0, size);
  const Value found = ir::slice(partition_positions(mask), 0, 0, min(size, mask.size(0)));
  const Value positions = ir::pad(found, 0, 0, size - found.size(0), integer(0));
  const Value count = sum(ir::cast(mask, DType::Int64), {0});
  const Value is_found = less(integer(Expr::variable(0, size), {size, 1}), count);
  return where(is_found, coordinate_matrix(positions, x.shape()),
               call.scalar("fill_value", DType::Int64, -1));
}

Value masked_select(const Call& call) {
  const Value x = call.value("self");
  const Value mask = call.value("mask");
  const Shape shape = call.sizes().broadcast_shapes(x.shape(), mask.shape());
  const Value positions = true_positions(call, call.sizes().broadcast(mask, shape));
  return take(flattened(call.sizes().broadcast(x, shape)), 0, {positions}, call.sizes());
}

/// Position `i`, `repeats[i]` times. A negative count, or a wrong `output_size`, is an index out of range.
Value repeated_positions(const Call& call, const Value& given) {
  const Value repeats = ir::cast(given, DType::Int64);
  const Expr total = call.has("output_size") ? call.size("output_size")
                                             : read_integer(call, sum(repeats, {0}), {.lower = 0});
  call.sizes().require_at_most(0, total);
  // Each run's end is marked, and a position's number is that of the marks up to it.
  const Value ends = where(is_negative(repeats), integer(-1), ir::scan(ReduceOp::Sum, repeats, 0));
  const Value marks =
      ir::scatter(integer(0, {total + 1}), 0, ends, integer(1, repeats.shape()), ReduceOp::Sum);
  return ir::checked_index(ir::slice(ir::scan(ReduceOp::Sum, marks, 0), 0, 0, total), repeats.size(0));
}

Value repeat_interleave(const Call& call) {
  const Value given = call.value("self");
  const Value x = call.has("dim") ? given : flattened(given);
  const int axis = call.axis("dim", x.rank(), 0);
  require_rank("self", x.rank(), 1);
  const Value repeats = call.sizes().broadcast(call.value("repeats"), {x.size(axis)});
  return take(x, axis, {repeated_positions(call, repeats)}, call.sizes());
}

Value bincount(const Call& call) {
  const Value bins = ir::cast(flattened(call.value("self")), DType::Int64);
  Value weights = integer(1, bins.shape());
  if (call.has("weights")) {
    weights = call.sizes().conform(call.value("weights"), bins.shape());
    weights = ir::cast(weights, weights.dtype() == DType::Float32 ? DType::Float32 : DType::Float64);
  }
  const Value needed = maximum(ir::reduce(ReduceOp::Maximum, bins, {0}), integer(-1)) + integer(1);
  const Expr count = max(read_integer(call, needed, {.lower = 0}), call.size("minlength", 0));
  // A spare bin keeps the scatter running, and so refusing negative bins, when there are no others.
  const Value totals =
      ir::scatter(ir::constant(0.0, weights.dtype(), {count + 1}), 0, bins, weights, ReduceOp::Sum);
  return ir::slice(totals, 0, 0, count);
}

}  // namespace

Value contents_of(const Object& object) {
  if (const auto* tensor = std::get_if<Tensor>(&object)) {
    return tensor->read();
  }
  if (const auto* real = std::get_if<Real>(&object)) {
    return real->value;
  }
  return ir::cast(integer(*integer_in(object)),
                  std::holds_alternative<Expr>(object) ? DType::Int64 : DType::Bool);
}

std::optional<Expr> integer_in(const Object& object) {
  if (const auto* condition = std::get_if<Condition>(&object)) {
    return condition->holds;
  }
  const auto* size = std::get_if<Expr>(&object);
  return size != nullptr ? std::optional(*size) : std::nullopt;
}

std::vector<Object> resolve_arguments(const Call& call, size_t first, size_t end) {
  if (end > call.node().inputs.size()) {
    fail("expected {} arguments, but got {}", end, call.node().inputs.size());
  }
  std::vector<Object> objects;
  for (size_t i = first; i < end; ++i) {
    const exported::Argument& argument = call.node().inputs[i].argument;
    const auto* list = argument.as<exported::Argument::List>();
    for (const exported::Argument& element : list != nullptr ? *list : std::vector{argument}) {
      objects.push_back(call.scope().resolve(element));
    }
  }
  return objects;
}

Expr read_integer(const Call& call, const Value& x, Range range, std::optional<int64_t> example) {
  const Value number = ir::cast(only_element(call, x), DType::Int64);
  if (const std::optional<Expr> known = ir::as_expr(number)) {
    return *known;
  }
  Recorder& recorder = call.sizes().recorder();
  const Sizes::Symbol symbol = call.sizes().new_symbol(range, example);
  recorder.add(script::ReadSize{recorder.store(number), symbol.id});
  return symbol.value;
}

Expr read_truth(const Call& call, const Value& x) {
  return read_integer(call, ir::cast(x, DType::Bool), {0, 1});
}

std::vector<Object> read_number(const Call& call, const Value& x) {
  const std::vector<exported::Argument>& outputs = call.node().outputs;
  const auto* result = outputs.size() == 1 ? outputs.front().as<Reference>() : nullptr;
  if (result == nullptr) {
    return {};  // A constant, which later nodes spell out.
  }
  if (result->kind == Reference::Kind::Float) {
    return {Real{ir::cast(only_element(call, x), DType::Float64)}};
  }
  if (result->kind == Reference::Kind::Bool) {
    return {Condition{read_truth(call, x)}};
  }
  const exported::SymInt& recorded = call.scope().graph->integer(result->name);
  const Expr value = read_integer(call, x, call.sizes().recorded_range(recorded), recorded.example);
  if (!recorded.text.empty()) {
    return {value};
  }
  // Export has learnt the number from a later assertion, and used it as a constant.
  call.sizes().require_equal(value, call.sizes().parse(recorded));
  return {call.sizes().parse(recorded)};
}

Expr count_true(const Call& call, const Value& mask) {
  const Value elements = flattened(mask);
  const int64_t half = call.sizes().example(elements.size(0)) / 2;
  return read_integer(call, sum(ir::cast(elements, DType::Int64), {0}),
                      {0, std::max<int64_t>(range_of(elements.size(0)).upper, 0)},
                      std::max<int64_t>(half, 2));
}

Value partition_positions(const Value& mask) {
  const Value position = integer(Expr::variable(0, mask.size(0)), mask.shape());
  const Value ones = ir::cast(mask, DType::Int64);
  const Value so_far = ir::scan(ReduceOp::Sum, ones, 0);
  const Value place = where(mask, so_far - integer(1), sum(ones, {0}) + position - so_far);
  return ir::scatter(integer(0, mask.shape()), 0, place, position);
}

std::vector<Value> nonzero_coordinates(const Call& call, const Value& mask) {
  return unravel(true_positions(call, mask), mask.shape());
}

void define_data_dependent(Operators& ops) {
  ops.define({"item", "_local_scalar_dense", "is_nonzero"},
             [](const Call& call) { return read_number(call, call.value("self")); });
  ops.define({"_assert_async", "_assert_async.msg"}, [](const Call& call) {
    call.sizes().require(read_truth(call, call.value("self")),
                         call.text("assert_msg", "a tensor must be true"));
    return Results();
  });

  ops.define({"nonzero", "argwhere"}, [](const Call& call) {
    const Value x = call.value("self");
    return coordinate_matrix(true_positions(call, x), x.shape());
  });
  ops.define({"nonzero_numpy", "where"}, [](const Call& call) {
    return nonzero_coordinates(call, at_least_1d(call.value(call.has("self") ? "self" : "condition")));
  });
  ops.define({"nonzero_static"}, nonzero_static);
  ops.define({"masked_select"}, masked_select);
  ops.define({"repeat_interleave.Tensor"},
             [](const Call& call) { return repeated_positions(call, flattened(call.value("repeats"))); });
  ops.define({"repeat_interleave.self_Tensor"}, repeat_interleave);
  ops.define({"bincount"}, bincount);
  ops.allow_any_dtype({"masked_select", "repeat_interleave.self_Tensor"});
}

}  // namespace castiron::aten
