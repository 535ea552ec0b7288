#include "ir/routine.h"

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/index_analysis.h"

namespace castiron::ir {

bool Routine::operator==(const Routine& other) const {
  return result == other.result && *call == *other.call;
}

const Scalar& RoutineCall::option(std::string_view wanted) const {
  const auto found = std::ranges::find(options, wanted, &Option::name);
  CASTIRON_ASSERT(found != options.end());
  return found->value;
}

std::vector<Value> call_routine(RoutineCall call, const std::vector<RoutineInput>& inputs) {
  std::vector<Value> values;
  call.input_names.clear();
  for (const RoutineInput& input : inputs) {
    call.input_names.push_back(input.name);
    values.push_back(input.value);
  }
  const auto shared = std::make_shared<const RoutineCall>(std::move(call));

  std::vector<Value> results;
  for (const RoutineCall::Result& result : shared->results) {
    const Routine op{shared, static_cast<int>(results.size())};
    results.push_back(element_count(result.shape) == 0 ? constant(0.0, result.dtype, result.shape)
                                                       : Value(op, result.dtype, result.shape, values));
  }
  return results;
}

const RoutineCall& call_of(const Value& node) {
  return *std::get<Routine>(node->op).call;
}

const Value& input_named(const Value& node, std::string_view name) {
  const std::vector<std::string>& names = call_of(node).input_names;
  return node.input(static_cast<int>(std::ranges::find(names, name) - names.begin()));
}

std::vector<RoutineInput> inputs_of(const Value& node) {
  std::vector<RoutineInput> inputs;
  for (const Value& input : node->inputs) {
    inputs.push_back({call_of(node).input_names[inputs.size()], input});
  }
  return inputs;
}

Value sibling_of(const Value& node, int result) {
  const RoutineCall::Result& type = call_of(node).results.at(result);
  return {Routine{std::get<Routine>(node->op).call, result}, type.dtype, type.shape, node->inputs};
}

Value storage_for(const Value& input) {
  const bool is_uniform = input.rank() == 0 && input.as<Constant>() != nullptr;
  return is_uniform || element_count(input.shape()) == 0 ? Value() : without_reshape(input);
}

}  // namespace castiron::ir
