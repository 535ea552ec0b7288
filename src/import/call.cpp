#include "import/call.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"
#include "ir/builder.h"

namespace castiron::aten {
namespace {

using exported::Argument;

template <class Kind>
Kind expect(const Kind* value, std::string_view name, std::string_view description) {
  if (value == nullptr) {
    fail("the argument '{}' must be {}", name, description);
  }
  return *value;
}

Tensor tensor_from(const Object& object, std::string_view name) {
  return expect(std::get_if<Tensor>(&object), name, "a tensor");
}

Expr size_from(const Object& object, std::string_view name) {
  if (const auto* condition = std::get_if<Condition>(&object)) {
    return condition->holds;
  }
  return expect(std::get_if<Expr>(&object), name, "an integer");
}

int64_t integer_from(const Expr& size, std::string_view name) {
  const std::optional<int64_t> constant = size.constant();
  if (!constant) {
    fail("the argument '{}' must not depend on a dynamic size", name);
  }
  return *constant;
}

Value integer_value(const Expr& size) {
  const std::optional<int64_t> constant = size.constant();
  return constant ? ir::constant(*constant, DType::Int64) : ir::iota(size);
}

Operand operand_from(const Object& object) {
  return std::visit(Overloaded{
                        [](const Tensor& tensor) { return Operand{tensor.read(), false}; },
                        [](const Expr& size) { return Operand{integer_value(size), true}; },
                        [](const Condition& condition) {
                          return Operand{ir::cast(integer_value(condition.holds), DType::Bool), true};
                        },
                        [](const Real& real) { return Operand{real.value, true}; },
                    },
                    object);
}

double real_from(const Value& number, std::string_view name) {
  const Value value = ir::cast(number, DType::Float64);
  return std::get<double>(
      expect(value.as<ir::Constant>(), name, "a number that does not depend on a dynamic size").value);
}

const exported::TensorRecord& record_in(const exported::Graph& graph, const Argument& argument,
                                        std::string_view name) {
  return graph.tensor(expect(argument.as<exported::Reference>(), name, "a tensor").name);
}

}  // namespace

int axis_from(int64_t axis, int rank) {
  const int count = std::max(rank, 1);
  if (axis < -count || axis >= count) {
    fail("axis {} is out of range for {} axes", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

Object Scope::resolve(const Argument& argument) const {
  return std::visit(Overloaded{
                        [&](const exported::Reference& reference) -> Object {
                          const auto object = objects.find(reference.name);
                          if (object == objects.end()) {
                            fail("'{}' is used before it is defined", reference.name);
                          }
                          return object->second;
                        },
                        [](bool value) -> Object { return Condition{value ? 1 : 0}; },
                        [](int64_t value) -> Object { return Expr(value); },
                        [](double value) -> Object { return Real{ir::constant(value, DType::Float64)}; },
                        [](const auto&) -> Object { fail("expected a tensor or a real number"); },
                    },
                    argument.value);
}

const Argument* Call::find(std::string_view name) const {
  const auto input = std::ranges::find(node_->inputs, name, &exported::NamedArgument::name);
  const bool absent = input == node_->inputs.end() || input->argument.as<Argument::None>() != nullptr;
  return absent ? nullptr : &input->argument;
}

const Argument& Call::argument(std::string_view name) const {
  const Argument* argument = find(name);
  if (argument == nullptr) {
    fail("the argument '{}' is missing", name);
  }
  return *argument;
}

Tensor Call::tensor(std::string_view name) const {
  return tensor_from(scope_->resolve(argument(name)), name);
}

std::vector<Tensor> Call::tensors(std::string_view name) const {
  std::vector<Tensor> tensors;
  for (const Argument& element : expect(argument(name).as<Argument::List>(), name, "a list")) {
    tensors.push_back(tensor_from(scope_->resolve(element), name));
  }
  return tensors;
}

std::vector<Value> Call::values(std::string_view name) const {
  std::vector<Value> values;
  for (const Argument& element : expect(argument(name).as<Argument::List>(), name, "a list")) {
    const bool absent = element.as<Argument::None>() != nullptr;
    values.push_back(absent ? Value() : tensor_from(scope_->resolve(element), name).read());
  }
  return values;
}

Operand Call::operand(std::string_view name) const {
  if (const auto* number = argument(name).as<std::complex<double>>()) {
    const std::vector parts{ir::constant(number->real(), DType::Float64),
                            ir::constant(number->imag(), DType::Float64)};
    return {ir::elementwise(ir::ScalarOp::Complex, parts), true};
  }
  return operand_from(scope_->resolve(argument(name)));
}

std::vector<Operand> Call::operands(std::string_view name) const {
  const auto* list = argument(name).as<Argument::List>();
  if (list == nullptr) {
    return {operand(name)};
  }
  std::vector<Operand> operands;
  for (const Argument& element : *list) {
    operands.push_back(operand_from(scope_->resolve(element)));
  }
  return operands;
}

Promoted Call::promote(const std::vector<std::string_view>& names, Promotion rule) const {
  std::vector<Operand> operands;
  operands.reserve(names.size());
  for (const std::string_view name : names) {
    operands.push_back(operand(name));
  }
  // A program does not say what the default dtype was, but a result that depends on it shows it.
  const auto* result = node_->outputs.empty() ? nullptr : node_->outputs.front().as<exported::Reference>();
  const bool gives_float = result != nullptr && result->kind == exported::Reference::Kind::Tensor &&
                           is_float(result_record().dtype);
  return aten::promote(operands, rule, *sizes_, gives_float ? result_record().dtype : DType::Float32);
}

Value Call::scalar(std::string_view name, DType dtype, std::optional<double> fallback) const {
  if (fallback && !has(name)) {
    return ir::constant(*fallback, dtype);
  }
  return ir::cast(sizes_->conform(operand(name).value, {}), dtype);
}

Expr Call::size(std::string_view name, std::optional<Expr> fallback) const {
  if (fallback && !has(name)) {
    return *std::move(fallback);
  }
  return size_from(scope_->resolve(argument(name)), name);
}

Shape Call::shape(std::string_view name) const {
  const auto* list = argument(name).as<Argument::List>();
  if (list == nullptr) {
    return {size(name)};  // A schema's `int[1]` also takes a bare integer.
  }
  Shape shape;
  for (const Argument& element : *list) {
    shape.push_back(size_from(scope_->resolve(element), name));
  }
  return shape;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return integer_from(size(name, fallback), name);
}

std::vector<int64_t> Call::integers(std::string_view name) const {
  std::vector<int64_t> integers;
  for (const Expr& size : shape(name)) {
    integers.push_back(integer_from(size, name));
  }
  return integers;
}

double Call::real(std::string_view name, std::optional<double> fallback) const {
  return real_from(scalar(name, DType::Float64, fallback), name);
}

std::vector<double> Call::reals(std::string_view name) const {
  std::vector<double> reals;
  for (const Operand& number : operands(name)) {
    reals.push_back(real_from(number.value, name));
  }
  return reals;
}

bool Call::is_constant(std::string_view name) const {
  const Operand number = operand(name);
  return number.is_python_number && number.value.as<ir::Constant>() != nullptr;
}

std::string Call::text(std::string_view name, std::string_view fallback) const {
  return has(name) ? expect(argument(name).as<std::string>(), name, "a string") : std::string(fallback);
}

std::optional<DType> Call::dtype(std::string_view name) const {
  return has(name) ? std::optional(expect(argument(name).as<DType>(), name, "a dtype")) : std::nullopt;
}

std::optional<exported::MemoryFormat> Call::memory_format() const {
  constexpr std::string_view kName = "memory_format";
  if (!has(kName)) {
    return std::nullopt;
  }
  return expect(argument(kName).as<exported::MemoryFormat>(), kName, "a memory format");
}

int Call::axis(std::string_view name, int rank, std::optional<int64_t> fallback) const {
  return axis_from(integer(name, fallback), rank);
}

std::vector<int> Call::axes(std::string_view name, int rank) const {
  std::vector<int> axes;
  if (!has(name)) {
    return axes;
  }
  for (const int64_t given : integers(name)) {
    const int axis = axis_from(given, rank);
    if (std::ranges::count(axes, axis) > 0) {
      fail("axis {} appears twice in '{}'", axis, name);
    }
    axes.push_back(axis);
  }
  return axes;
}

const exported::TensorRecord& Call::record_of(std::string_view name) const {
  return record_in(*scope_->graph, argument(name), name);
}

const exported::TensorRecord& Call::result_record(size_t position) const {
  if (position >= node_->outputs.size()) {
    fail("the node has only {} results", node_->outputs.size());
  }
  return record_in(*scope_->graph, node_->outputs[position], "result");
}

}  // namespace castiron::aten
