#include "runtime/host_calls.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "runtime/sizes.h"
#include "runtime/tensors.h"

namespace castiron {
namespace {

using script::CallHost;
using script::Operand;

struct Registry {
  std::mutex mutex;
  std::map<std::string, HostFunction, std::less<>> functions;
};

/// Never destroyed, since its functions may belong to an interpreter that has gone by then.
Registry& registry() {
  static auto* const instance = new Registry();
  return *instance;
}

Tensor copy_of(const Tensor& tensor, const Frame& frame) {
  Tensor copy = frame.allocate(from_dlpack(tensor.dtype()).value(), tensor.shape());
  frame.engine().code->copy(strided_copy(copy, tensor), frame.stream());
  return copy;
}

/// The function may keep its arguments, so it cannot be given memory that is only ours for this call.
Tensor owned(const Tensor& tensor, const Frame& frame) {
  const auto inputs = frame.addresses().first(frame.engine().program.signature.inputs.size());
  return std::ranges::count(inputs, tensor.data()) > 0 ? copy_of(tensor, frame) : tensor;
}

HostValue value_of(const Operand& operand, const Frame& frame) {
  const auto real = [&](const Operand::Float& number) {
    return std::bit_cast<double>(frame.value_of(number.bits));
  };
  const auto convert = Overloaded{
      [](Operand::None) { return HostValue(); },
      [&](const Operand::Tensor& tensor) { return HostValue{owned(frame[tensor.variable], frame)}; },
      [&](const Operand::Bool& flag) { return HostValue{frame.value_of(flag.holds) != 0}; },
      [&](const Expr& integer) { return HostValue{frame.value_of(integer)}; },
      [&](const Operand::Float& number) { return HostValue{real(number)}; },
      [&](const Operand::Complex& number) {
        return HostValue{std::complex<double>(real(number.real), real(number.imaginary))};
      },
      [](const std::string& text) { return HostValue{text}; },
      [](DType dtype) { return HostValue{to_dlpack(dtype)}; },
      [&](Operand::Device) { return HostValue{frame.engine().device}; },
      [&](const std::vector<Operand>& elements) {
        HostValue::List list;
        for (const Operand& element : elements) {
          list.push_back(value_of(element, frame));
        }
        return HostValue{std::move(list)};
      },
  };
  return std::visit(convert, operand.value);
}

/// Only the first axis that has such a size binds it, so that the others are checked against that.
void bind_new_sizes(std::vector<int>& unbound, const Shape& shape, const Tensor& result, Frame& frame) {
  for (size_t axis = 0; axis < std::min(shape.size(), result.shape().size()); ++axis) {
    const Atom* atom = shape[axis].atom();
    if (atom != nullptr && atom->is_symbol() && std::erase(unbound, atom->id) > 0) {
      frame.bind(atom->id, result.shape()[axis]);
    }
  }
}

void check_tensor(const script::Variable& expected, const Tensor& result, const Frame& frame) {
  const std::vector<int64_t> shape = evaluate_each(expected.shape, frame.sizes());
  if (from_dlpack(result.dtype()) != expected.dtype || !std::ranges::equal(result.shape(), shape)) {
    fail(
        "it is {} of shape {}, but by the export it should be {} of shape {}. Check the op's fake "
        "implementation.",
        describe(result.dtype()), describe(result.shape()), name_of(expected.dtype), describe(shape));
  }
  if (!same_device(result.device(), frame.engine().device)) {
    fail("it is on {}, but this engine runs on {}.", describe(result.device()),
         describe(frame.engine().device));
  }
}

Tensor dense_and_aligned(const Tensor& tensor, const Frame& frame) {
  const bool serves = is_dense(tensor) && is_tensor_aligned(tensor.data()) && dense_bytes(tensor) != 0;
  return serves ? tensor : copy_of(tensor, frame);
}

void take_result(std::vector<int>& unbound, const CallHost::Result& expected, const HostValue& result,
                 Frame& frame) {
  const auto* integer = std::get_if<int64_t>(&result.value);
  const auto* flag = std::get_if<bool>(&result.value);
  const auto* real = std::get_if<double>(&result.value);
  const auto* given = std::get_if<Tensor>(&result.value);
  if (expected.symbol) {
    if (integer == nullptr && flag == nullptr) {
      fail("it should be an integer or a bool.");
    }
    frame.bind(*expected.symbol, integer != nullptr ? *integer : static_cast<int64_t>(*flag));
  } else if (expected.variable) {
    if (given == nullptr && real == nullptr) {
      fail("it should be a tensor or a float.");
    }
    const Tensor tensor = given != nullptr ? *given : frame.upload(DType::Float64, real);
    bind_new_sizes(unbound, expected.variable->shape, tensor, frame);
    check_tensor(*expected.variable, tensor, frame);
    frame.set(expected.variable->id, dense_and_aligned(tensor, frame));
  }
}

}  // namespace

const HostValue& HostCall::operator[](std::string_view name) const {
  const auto argument = std::ranges::find(arguments, name, &HostArgument::name);
  if (argument == arguments.end()) {
    fail("this host call has no argument '{}'. Export leaves out those that have their default.", name);
  }
  return argument->value;
}

void register_host_function(std::string_view name, HostFunction function) {
  const std::scoped_lock lock(registry().mutex);
  registry().functions.insert_or_assign(std::string(name), std::move(function));
}

std::vector<HostUse> host_uses(const Program& program) {
  std::vector<HostUse> uses;
  script::for_each_instruction(program.script, [&](const script::Instruction& instruction) {
    if (const auto* call = std::get_if<CallHost>(&instruction.action)) {
      uses.push_back({call->name, instruction.label, call->reason});
    }
  });
  return uses;
}

std::map<std::string, HostFunction, std::less<>> find_host_functions(const Program& program) {
  const std::scoped_lock lock(registry().mutex);
  std::map<std::string, HostFunction, std::less<>> functions;
  for (const HostUse& use : host_uses(program)) {
    const auto function = registry().functions.find(use.name);
    if (function == registry().functions.end()) {
      fail(
          "this engine calls {} on the host, and nothing here serves it. Load the engine from Python, or "
          "call "
          "castiron::register_host_function first.",
          use.name);
    }
    functions.insert(*function);
  }
  return functions;
}

void call_host(const CallHost& call, Frame& frame) {
  HostCall request{.stream = frame.stream()};
  for (const CallHost::Argument& argument : call.arguments) {
    request.arguments.push_back({argument.name, value_of(argument.operand, frame)});
  }
  request.allocate = [&](DLDataType dtype, std::span<const int64_t> shape) {
    if (!from_dlpack(dtype)) {
      fail("Castiron does not support {}.", describe(dtype));
    }
    return frame.allocate(*from_dlpack(dtype), shape);
  };

  const std::vector<HostValue> results = frame.engine().host_functions.at(call.name)(request);
  if (results.size() != call.results.size() && !call.results.empty()) {
    fail("{} returned {} results, but the export recorded {}.", call.name, results.size(),
         call.results.size());
  }
  std::vector<int> unbound = call.new_sizes;
  for (size_t i = 0; i < call.results.size(); ++i) {
    try {
      take_result(unbound, call.results[i], results[i], frame);
    } catch (const Error& error) {
      fail("result {} of {} is wrong: {}", i, call.name, error.what());
    }
  }
}

}  // namespace castiron
