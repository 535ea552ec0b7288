#include "import/import.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/data_dependent.h"
#include "import/call_structure.h"
#include "import/float8_casts.h"
#include "import/host_calls.h"
#include "import/input_layout.h"
#include "import/lower.h"
#include "import/mixed_precision.h"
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

/// How many of a program's inputs or outputs are the user's, and not constants.
template <class Port>
int count_users(const std::vector<Port>& ports) {
  return static_cast<int>(std::ranges::count_if(ports, [](const Port& port) {
    return port.kind == Port::Kind::User && port.argument.template as<Reference>() != nullptr;
  }));
}

class Importer {
 public:
  Importer(const exported::Program& program, const ImportOptions& options)
      : program_(&program),
        options_(&options),
        host_operators_(options),
        recorder_(count_users(program.inputs), count_users(program.outputs)),
        sizes_(program, recorder_),
        scope_{.graph = &program.graph, .host_operators = &host_operators_} {}

  ImportedProgram run() && {
    aten::check_operators_are_known(scope_);
    for (const exported::Input& input : program_->inputs) {
      const auto* placeholder = input.argument.as<Reference>();
      if (placeholder != nullptr && input.kind == exported::Input::Kind::Weight) {
        declare_weight(input, placeholder->name);
      } else if (placeholder != nullptr) {
        declare_input(*placeholder);
      }
    }
    aten::lower_nodes(scope_, sizes_);
    read_outputs();
    collect_input_writes();
    collect_weight_writes();
    result_.script = std::move(recorder_).finish(result_.graph);
    move_written_weights_to_state();
    result_.signature.symbols = sizes_.symbols();
    result_.signature.guards = sizes_.guards();
    return std::move(result_);
  }

 private:
  TensorSpec spec_of(const std::string& name, const std::string& placeholder) const {
    const exported::TensorRecord& record = program_->graph.tensor(placeholder);
    return {name, record.dtype, sizes_.parse(record.sizes)};
  }

  void declare_input(const Reference& placeholder) {
    const std::string& name = placeholder.name;
    InputSpec spec{{name, DType::Int64, {}}};
    if (placeholder.kind == Reference::Kind::Tensor) {
      spec = {spec_of(name, name)};
      spec.axis_order = permuted_axis_order(program_->graph.tensor(name), sizes_);
    } else if (placeholder.kind == Reference::Kind::Int) {
      spec.integer = sizes_.parse(program_->graph.integer(name));
    } else {
      fail("the input '{}' is a symbolic float or bool, which Castiron does not support. Pass a tensor.",
           name);
    }
    inputs_.emplace_back(read_input(spec, static_cast<int>(inputs_.size())));
    scope_.objects.insert_or_assign(name, spec.integer ? aten::Object(*spec.integer) : inputs_.back());
    result_.signature.inputs.push_back(std::move(spec));
  }

  void declare_weight(const exported::Input& input, const std::string& placeholder) {
    WeightSpec spec{spec_of(input.name, placeholder), input.in_state_dict};
    const auto is_extent = [](const Expr& size) { return size.constant().value_or(-1) >= 0; };
    if (!std::ranges::all_of(spec.shape, is_extent)) {
      fail("the weight '{}' must have a static shape, but has {}", spec.name, sizes_.text(spec.shape));
    }
    const auto index = static_cast<int>(weights_.size());
    if (const auto identity = options_->weight_identities.find(spec.name);
        identity != options_->weight_identities.end()) {
      const int first =
          first_weights_.emplace(std::tuple(identity->second, spec.dtype, spec.shape), index).first->second;
      spec.tied_to = first != index ? std::optional(first) : std::nullopt;
    }
    weights_.push_back(spec.tied_to ? weights_[*spec.tied_to]
                                    : Tensor(ir::source({Space::Weight, index}, spec.dtype, spec.shape)));
    scope_.objects.insert_or_assign(placeholder, weights_.back());
    result_.signature.weights.push_back(std::move(spec));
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
      const auto* reference = output.argument.as<Reference>();
      if (reference == nullptr) {
        continue;
      }
      const aten::Object object = scope_.resolve(output.argument);
      if (std::holds_alternative<Tensor>(object) != (reference->kind == Reference::Kind::Tensor)) {
        fail("the exported program is malformed: its output '{}' is not of the recorded kind",
             reference->name);
      }
      const ir::Value value = aten::contents_of(object);
      if (output.kind == exported::Output::Kind::User) {
        signature.outputs.push_back({reference->name, value.dtype(), value.shape()});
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
        result_.graph.writes.push_back(
            {{Space::Input, i},
             spec.axis_order.empty() ? final_contents : ir::permute(final_contents, spec.axis_order)});
      }
      if (inputs_[i].depends_on_strides()) {
        spec.required_strides = sizes_.parse(program_->graph.tensor(spec.name).strides);
      }
    }
  }

  void collect_weight_writes() {
    std::vector<WeightSpec>& specs = result_.signature.weights;
    std::vector<Tensor> kept_mutable;
    for (const std::string& name : options_->mutable_buffers) {
      const auto spec = std::ranges::find(specs, name, &WeightSpec::name);
      if (spec == specs.end()) {
        fail("'{}' cannot be a mutable buffer: the program has no buffer or parameter of that name.", name);
      }
      kept_mutable.push_back(weights_[spec - specs.begin()]);
    }
    for (int i = 0; i < std::ssize(weights_); ++i) {
      specs[i].written =
          weights_[i].storage_was_written() || std::ranges::count(kept_mutable, weights_[i]) > 0;
      if (weights_[i].storage_was_written() && !specs[i].tied_to) {
        result_.graph.writes.push_back({{Space::State, i}, weights_[i].read()});
      }
    }
  }

  /// Only at the end is it known which weights are state.
  void move_written_weights_to_state() {
    const std::vector<WeightSpec>& specs = result_.signature.weights;
    if (std::ranges::none_of(specs, &WeightSpec::written)) {
      return;
    }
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
  const ImportOptions* options_;
  aten::HostOperators host_operators_;
  aten::Recorder recorder_;
  aten::Sizes sizes_;
  aten::Scope scope_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> weights_;
  std::map<std::tuple<std::string, DType, Shape>, int> first_weights_;  ///< By identity.
  ImportedProgram result_;
};

}  // namespace

bool is_known_operator(std::string_view name) {
  return aten::operators().find(fmt::format("torch.ops.{}", name)).lowering != nullptr;
}

ImportedProgram import_program(std::string_view graph_json, const ImportOptions& options) {
  const exported::Program program = exported::read_program(graph_json);
  check_one_device(program);
  std::string call_structure = exported::call_structure_of(program);

  ImportedProgram imported = Importer(program, options).run();
  imported.signature.call_structure = std::move(call_structure);
  imported.graph = with_float8_casts_of_release(imported.graph, graph_json);
  if (options.autocast) {
    imported.graph = with_mixed_precision(imported.graph, *options.autocast);
  }
  return imported;
}

}  // namespace castiron
