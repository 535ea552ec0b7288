#include "import/host_calls.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "import/aten/data_dependent.h"
#include "import/recorder.h"
#include "ir/builder.h"

namespace castiron::aten {
namespace {

using exported::Argument;
using exported::Reference;
using script::CallHost;

script::Operand::Float float_operand(double number) {
  return {std::bit_cast<int64_t>(number)};
}

class HostCallBuilder {
 public:
  HostCallBuilder(const Call& call, const Schema& schema, std::string reason)
      : call_(call), schema_(schema), instruction_{.name = schema.name, .reason = std::move(reason)} {}

  Results build() && {
    for (const auto& [name, argument] : call_.node().inputs) {
      add_argument(name, argument);
    }
    std::vector<Object> results;
    for (size_t i = 0; i < call_.node().outputs.size(); ++i) {
      instruction_.results.emplace_back();
      results.push_back(result(i));
    }
    recorder().add(std::move(instruction_));
    for (const auto& [tensor, copy] : writes_) {
      tensor.write(Recorder::contents({copy, tensor.dtype(), tensor.shape()}));
    }
    return results;
  }

 private:
  Recorder& recorder() const { return call_.sizes().recorder(); }

  void add_argument(const std::string& name, const Argument& argument) {
    const auto part = std::ranges::find(schema_.arguments, name, &Schema::Part::name);
    if (part == schema_.arguments.end()) {
      fail("its schema has no argument '{}'", name);
    }
    // Every tensor is strided, and a result is made dense whatever its format.
    const auto* opaque = argument.as<exported::Opaque>();
    if (argument.as<exported::MemoryFormat>() == nullptr &&
        (opaque == nullptr || opaque->kind != "as_layout")) {
      instruction_.arguments.push_back({name, operand(argument, part->written)});
    }
  }

  script::Operand operand(const Argument& argument, bool written) {
    using script::Operand;
    const auto convert = Overloaded{
        [](Argument::None) { return Operand{}; },
        [](const std::string& text) { return Operand{text}; },
        [](DType dtype) { return Operand{dtype}; },
        [](const std::complex<double>& number) {
          return Operand{Operand::Complex{float_operand(number.real()), float_operand(number.imag())}};
        },
        [&](const Argument::List& elements) {
          std::vector<Operand> list;
          for (const Argument& element : elements) {
            list.push_back(operand(element, written));
          }
          return Operand{std::move(list)};
        },
        [](const exported::Opaque& opaque) {
          if (opaque.kind != "as_device") {
            fail("a host call cannot take an argument of the kind '{}'", opaque.kind);
          }
          return Operand{Operand::Device{}};
        },
        [&](const auto&) { return operand(call_.scope().resolve(argument), written); },
    };
    return std::visit(convert, argument.value);
  }

  script::Operand operand(const Object& object, bool written) {
    using script::Operand;
    if (const auto* tensor = std::get_if<Tensor>(&object)) {
      const int variable = recorder().store(tensor->read(), written);
      if (written) {
        writes_.emplace_back(*tensor, variable);
      }
      return {Operand::Tensor{variable}};
    }
    if (const auto* real = std::get_if<Real>(&object)) {
      const auto* known = real->value.as<ir::Constant>();
      return {known != nullptr ? float_operand(std::get<double>(known->value))
                               : Operand::Float{read_integer(call_, ir::bitcast(real->value, DType::Int64))}};
    }
    const auto* condition = std::get_if<Condition>(&object);
    return condition != nullptr ? Operand{Operand::Bool{condition->holds}} : Operand{std::get<Expr>(object)};
  }

  Object result(size_t position) {
    const auto* output = call_.node().outputs[position].as<Reference>();
    if (output == nullptr) {
      return Expr(0);  // None, which nothing refers to.
    }
    switch (output->kind) {
      case Reference::Kind::Int: return number_result({});
      case Reference::Kind::Bool: return Condition{number_result({0, 1})};
      case Reference::Kind::Float: return Real{variable_result(DType::Float64, {})};
      default: return tensor_result(position);
    }
  }

  Expr number_result(Range range) {
    const Sizes::Symbol symbol = call_.sizes().new_symbol(range);
    instruction_.results.back().symbol = symbol.id;
    return symbol.value;
  }

  Value variable_result(DType dtype, Shape shape) {
    instruction_.results.back().variable = recorder().new_variable(dtype, std::move(shape));
    return Recorder::contents(*instruction_.results.back().variable);
  }

  Shape result_shape(const exported::TensorRecord& record) {
    Sizes& sizes = call_.sizes();
    Shape shape;
    for (const exported::SymInt& recorded : record.sizes) {
      std::optional<Expr> size = sizes.try_parse(recorded);
      if (!size) {
        const Sizes::Symbol symbol = sizes.new_symbol({.lower = 0}, recorded.example);
        instruction_.new_sizes.push_back(symbol.id);
        sizes.learn(recorded, symbol.value);
        size = symbol.value;
      }
      shape.push_back(*size);
    }
    return shape;
  }

  /// The tensor argument that the schema says a result may share memory with.
  const Schema::Part* aliased_argument(size_t position) const {
    // A lone result may be a list, whose elements were spread out.
    const size_t index = schema_.results.size() == 1 ? 0 : position;
    if (index >= schema_.results.size() || schema_.results[index].alias_set.empty()) {
      return nullptr;
    }
    const auto part =
        std::ranges::find(schema_.arguments, schema_.results[index].alias_set, &Schema::Part::alias_set);
    return part != schema_.arguments.end() ? &*part : nullptr;
  }

  Tensor tensor_result(size_t position) {
    const exported::TensorRecord& record = call_.result_record(position);
    const Schema::Part* aliased = aliased_argument(position);
    if (aliased != nullptr && aliased->written) {
      return call_.tensor(aliased->name);
    }
    const Value value = variable_result(record.dtype, result_shape(record));
    if (aliased == nullptr) {
      return Tensor(value);
    }
    const auto refuse = [name = schema_.name] {
      fail("it reads a write through a view that {} made on the host, where views become copies", name);
    };
    return call_.tensor(aliased->name)
        .view_or_copy({.read = [value](const Value&) { return value; }}, false, refuse);
  }

  const Call& call_;
  const Schema& schema_;
  CallHost instruction_;
  std::vector<std::pair<Tensor, int>> writes_;  ///< Each written argument, with the variable of its copy.
};

}  // namespace

HostOperators::HostOperators(const ImportOptions& options) {
  for (const bool always : {true, false}) {
    for (const std::string& text : always ? options.host_operators : options.fallback_operators) {
      const Schema schema = parse_schema(text);
      entries_.emplace(schema.name, Entry{schema, always});
    }
  }
}

const HostOperators::Entry* HostOperators::find(std::string_view name) const {
  const auto entry = entries_.find(name);
  return entry != entries_.end() ? &entry->second : nullptr;
}

Results lower_to_host_call(const Call& call, const Schema& schema, std::string reason) {
  return HostCallBuilder(call, schema, std::move(reason)).build();
}

}  // namespace castiron::aten
