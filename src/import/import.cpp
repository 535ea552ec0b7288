#include "import/import.h"

#include <algorithm>

#include "base/error.h"
#include "import/call_structure.h"
#include "import/lower.h"
#include "ir/builder.h"

namespace castiron {
namespace {

using aten::Tensor;
using exported::Reference;

/// The name of the tensor that `argument` refers to, or null.
const std::string* tensor_name(const exported::Argument& argument) {
  const auto* reference = argument.as<Reference>();
  return reference != nullptr && reference->kind == Reference::Kind::Tensor ? &reference->name : nullptr;
}

/// An engine runs on one device, whichever the export used. Moving a constant or an intermediate between
/// devices changes nothing that a caller sees, but inputs and outputs on several devices would.
void check_one_device(const exported::Program& program) {
  const std::string* first = nullptr;
  const auto check = [&](const exported::Argument& argument) {
    const std::string* name = tensor_name(argument);
    if (name == nullptr) {
      return;
    }
    first = first != nullptr ? first : name;
    const std::string& device = program.graph.tensor(*name).device;
    const std::string& expected = program.graph.tensor(*first).device;
    if (device != expected) {
      fail(
          "the program mixes devices: '{}' is on {} and '{}' is on {}. An engine takes and returns tensors "
          "on one device.",
          *first, expected, *name, device);
    }
  };
  for (const exported::Input& input : program.inputs) {
    if (input.kind == exported::Input::Kind::User) {
      check(input.argument);
    }
  }
  for (const exported::Output& output : program.outputs) {
    check(output.argument);
  }
}

class Importer {
 public:
  explicit Importer(const exported::Program& program) : program_(&program), sizes_(program) {
    scope_.graph = &program.graph;
  }

  ImportedProgram run() && {
    for (const exported::Input& input : program_->inputs) {
      if (const std::string* placeholder = tensor_name(input.argument)) {
        declare(input, *placeholder);
      }
    }
    aten::lower_nodes(scope_, sizes_);
    read_outputs();
    collect_input_writes();
    collect_weight_writes();
    result_.signature.symbols = sizes_.symbols();
    result_.signature.guards = sizes_.guards();
    return std::move(result_);
  }

 private:
  void declare(const exported::Input& input, const std::string& placeholder) {
    const exported::TensorRecord& record = program_->graph.tensor(placeholder);
    const TensorSpec spec{input.name, record.dtype, sizes_.parse(record.sizes)};
    const bool is_weight = input.kind == exported::Input::Kind::Weight;
    std::vector<Tensor>& tensors = is_weight ? weights_ : inputs_;
    const Buffer buffer{is_weight ? Space::Weight : Space::Input, static_cast<int>(tensors.size())};
    if (is_weight) {
      const auto is_extent = [](const Expr& size) { return size.constant().value_or(-1) >= 0; };
      if (!std::ranges::all_of(spec.shape, is_extent)) {
        fail("the weight '{}' must have a static shape, but has {}", spec.name, sizes_.text(spec.shape));
      }
      result_.signature.weights.push_back({spec, input.in_state_dict, false});
    } else {
      result_.signature.inputs.push_back({spec, false, std::nullopt});
    }
    tensors.emplace_back(ir::source(buffer, spec.dtype, spec.shape));
    scope_.objects.insert_or_assign(placeholder, tensors.back());
  }

  template <class Spec>
  static const Tensor& named(const std::string& name, const std::vector<Spec>& specs,
                             const std::vector<Tensor>& tensors) {
    const auto spec = std::ranges::find(specs, name, &Spec::name);
    if (spec == specs.end()) {
      fail("the exported program is malformed: it writes '{}', which it does not have", name);
    }
    return tensors[spec - specs.begin()];
  }

  void read_outputs() {
    Signature& signature = result_.signature;
    // A functionalized program's writes all happen after its last read.
    std::vector<std::pair<Tensor, ir::Value>> writes;
    for (const exported::Output& output : program_->outputs) {
      const std::string* name = tensor_name(output.argument);
      if (name == nullptr) {
        continue;
      }
      const aten::Object object = scope_.resolve(output.argument);
      if (!std::holds_alternative<Tensor>(object)) {
        fail("the exported program is malformed: its output '{}' is not a tensor", *name);
      }
      const ir::Value value = std::get<Tensor>(object).read();
      if (output.kind == exported::Output::Kind::User) {
        signature.outputs.push_back({*name, value.dtype(), value.shape()});
        result_.graph.outputs.push_back(value);
      } else if (output.kind == exported::Output::Kind::InputWrite) {
        writes.emplace_back(named(output.written_name, signature.inputs, inputs_), value);
      } else {
        writes.emplace_back(named(output.written_name, signature.weights, weights_), value);
      }
    }
    for (const auto& [target, value] : writes) {
      target.write(ir::cast(sizes_.broadcast(value, target.shape()), target.dtype()));
    }
  }

  void collect_input_writes() {
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      InputSpec& spec = result_.signature.inputs[i];
      const ir::Value final_contents = inputs_[i].read();  // The caller's read, which may observe an alias.
      spec.written = inputs_[i].storage_was_written();
      if (spec.written) {
        result_.graph.writes.push_back({{Space::Input, i}, final_contents});
      }
      if (inputs_[i].depends_on_strides()) {
        spec.required_strides = sizes_.parse(program_->graph.tensor(spec.name).strides);
      }
    }
  }

  void collect_weight_writes() {
    std::vector<WeightSpec>& specs = result_.signature.weights;
    for (int i = 0; i < std::ssize(weights_); ++i) {
      specs[i].written = weights_[i].storage_was_written();
      if (specs[i].written) {
        result_.graph.writes.push_back({{Space::State, i}, weights_[i].read()});
      }
    }
    if (std::ranges::none_of(specs, &WeightSpec::written)) {
      return;
    }
    // Only now is it known which weights are state.
    result_.graph = ir::rewrite(result_.graph, [&](const ir::Value& node, const ir::Value&) {
      const auto* source = node.as<ir::Source>();
      if (source == nullptr || source->buffer.space != Space::Weight ||
          !specs[source->buffer.index].written) {
        return node;
      }
      return ir::source({Space::State, source->buffer.index}, node.dtype(), node.shape());
    });
  }

  const exported::Program* program_;
  aten::Sizes sizes_;
  aten::Scope scope_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> weights_;
  ImportedProgram result_;
};

}  // namespace

ImportedProgram import_program(std::string_view graph_json) {
  const exported::Program program = exported::read_program(graph_json);
  aten::check_operators_are_known(program.graph);
  check_one_device(program);
  std::string call_structure = exported::call_structure_of(program);

  ImportedProgram imported = Importer(program).run();
  imported.signature.call_structure = std::move(call_structure);
  return imported;
}

}  // namespace castiron
