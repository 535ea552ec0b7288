#include "import/lower.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "import/autocast.h"
#include "import/host_calls.h"
#include "import/operators.h"
#include "import/recorder.h"
#include "ir/builder.h"

namespace castiron::aten {
namespace {

using exported::Node;
using exported::Reference;

/// "aten.add.Tensor".
std::string_view display_name(const Node& node) {
  constexpr std::string_view kPrefix = "torch.ops.";
  return std::string_view(node.target).substr(node.target.starts_with(kPrefix) ? kPrefix.size() : 0);
}

/// The innermost frame of the node's stack trace that is not PyTorch's own, on lines of its own.
std::string source_line(const Node& node) {
  constexpr std::string_view kFrameStart = "File \"";
  std::string_view trace = node.stack_trace;
  for (size_t start = trace.rfind(kFrameStart); start != std::string_view::npos;
       start = trace.rfind(kFrameStart)) {
    const std::string_view frame = trace.substr(start);
    trace = trace.substr(0, start);
    const bool is_outermost = trace.find(kFrameStart) == std::string_view::npos;
    if (is_outermost ||
        frame.substr(0, frame.find('\n')).find("-packages/torch/") == std::string_view::npos) {
      return fmt::format("\n  {}", frame.substr(0, frame.find_last_not_of(" \n") + 1));
    }
  }
  return "";
}

void collect_unknown(const exported::Graph& graph, const HostOperators& host,
                     std::map<std::string_view, const Node*>& unknown) {
  for (const Node& node : graph.nodes) {
    if (operators().find(node.target).lowering == nullptr && host.find(display_name(node)) == nullptr) {
      unknown.emplace(display_name(node), &node);
    }
    for (const exported::NamedArgument& input : node.inputs) {
      if (const auto* subgraph = input.argument.as<std::shared_ptr<const exported::Graph>>()) {
        collect_unknown(**subgraph, host, unknown);
      }
    }
  }
}

void check_against_record(const Tensor& tensor, const exported::TensorRecord& record, DType dtype,
                          const Sizes& sizes) {
  Shape computed;
  for (const Expr& size : tensor.shape()) {
    computed.emplace_back(sizes.depends_on_data(size) ? 0 : sizes.example(size));
  }
  Shape recorded;
  for (const exported::SymInt& size : record.sizes) {
    const size_t axis = recorded.size();
    const bool has_no_example =
        axis < computed.size() && (!size.example || sizes.depends_on_data(tensor.shape()[axis]));
    recorded.push_back(has_no_example ? computed[axis] : size.example.value_or(0));
  }
  if (tensor.dtype() != dtype || computed != recorded) {
    fail(
        "by PyTorch's rules its result is {}{}, but the export recorded {}{}. If the default dtype was "
        "float32, please report this.",
        name_of(tensor.dtype()), to_string(computed), name_of(record.dtype), to_string(recorded));
  }
}

/// Export may have learnt from a later assertion that a size from data is a constant, and broadcast by that.
Tensor with_recorded_constants(const Tensor& tensor, const exported::TensorRecord& record, Sizes& sizes) {
  Shape shape = tensor.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const exported::SymInt& recorded = record.sizes[axis];
    sizes.learn(recorded, shape[axis]);
    if (recorded.text.empty() && sizes.depends_on_data(shape[axis])) {
      sizes.require_equal(shape[axis], sizes.parse(recorded));
      shape[axis] = sizes.parse(recorded);
    }
  }
  const auto resized = [](const Value& x, const Shape& to) { return ir::reindex(x, to, coordinates_of(to)); };
  if (shape == tensor.shape()) {
    return tensor;
  }
  return tensor.view(
      {.read = [=](const Value& base) { return resized(base, shape); },
       .write_back = [=](const Value& base, const Value& update) { return resized(update, base.shape()); }});
}

/// PyTorch records some results of these ops with the dtype of their input.
bool has_unreliable_dtypes(const Node& node) {
  const std::string_view name = display_name(node);
  return name.starts_with("aten.unique") || name.starts_with("aten._unique") ||
         name.starts_with("aten.bincount");
}

void check_results(const Node& node, const Results& results, const Scope& scope, const Sizes& sizes) {
  const auto is_named = [](const exported::Argument& output) { return output.as<Reference>() != nullptr; };
  if (results.objects.size() != node.outputs.size() && std::ranges::any_of(node.outputs, is_named)) {
    fail("it has {} results, but the export recorded {}", results.objects.size(), node.outputs.size());
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const auto* output = node.outputs[i].as<Reference>();
    if (output == nullptr) {
      continue;
    }
    const auto* tensor = std::get_if<Tensor>(&results.objects[i]);
    if ((tensor != nullptr) != (output->kind == Reference::Kind::Tensor)) {
      fail("its result '{}' is not of the kind that the export recorded", output->name);
    }
    if (tensor != nullptr) {
      const exported::TensorRecord& record = scope.graph->tensor(output->name);
      check_against_record(*tensor, record, has_unreliable_dtypes(node) ? tensor->dtype() : record.dtype,
                           sizes);
    }
  }
}

void define(const Reference& name, Object object, Scope& scope, Sizes& sizes) {
  if (const auto* tensor = std::get_if<Tensor>(&object)) {
    object = with_recorded_constants(*tensor, scope.graph->tensor(name.name), sizes);
  } else if (const auto* integer = std::get_if<Expr>(&object);
             integer != nullptr && scope.graph->integers.contains(name.name)) {
    sizes.learn(scope.graph->integer(name.name), *integer);
  }
  scope.objects.insert_or_assign(name.name, std::move(object));
}

Results lower_natively(const Node& node, const Scope& scope, Sizes& sizes) {
  const Operators::Match match = operators().find(node.target);
  CASTIRON_ASSERT(match.lowering != nullptr);
  const Call call(node, scope, sizes);
  Results results = match.lower(call);
  check_results(node, results, scope, sizes);
  return results;
}

Results lower_anywhere(const Node& node, const Scope& scope, Sizes& sizes) {
  const HostOperators::Entry* host = scope.host_operators->find(display_name(node));
  if (host == nullptr) {
    return lower_natively(node, scope, sizes);
  }
  std::string reason = host->always ? "it was asked to run there" : "Castiron has no lowering for it";
  if (!host->always && operators().find(node.target).lowering != nullptr) {
    try {
      return lower_natively(node, scope, sizes);
    } catch (const Error& refusal) {
      reason = refusal.what();
    }
  }
  Results results = lower_to_host_call(Call(node, scope, sizes), host->schema, reason);
  check_results(node, results, scope, sizes);
  return results;
}

void lower_node(const Node& node, Scope& scope, Sizes& sizes) {
  sizes.recorder().set_label(node.name);
  const std::optional<Scope> cast = scope.in_autocast ? autocast_arguments(node, scope) : std::nullopt;
  const Results results = lower_anywhere(node, cast ? *cast : scope, sizes);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (const auto* output = node.outputs[i].as<Reference>()) {
      if (const auto* tensor = std::get_if<Tensor>(&results.objects[i])) {
        tensor->set_origin(node.name);
      }
      define(*output, results.objects[i], scope, sizes);
    }
  }
}

}  // namespace

void check_operators_are_known(const Scope& scope) {
  std::map<std::string_view, const Node*> unknown;
  collect_unknown(*scope.graph, *scope.host_operators, unknown);
  if (unknown.empty()) {
    return;
  }
  std::string list;
  for (const auto& [name, first_use] : unknown) {
    list += fmt::format("\n{}{}", name, source_line(*first_use));
  }
  fail("the program uses {} that Castiron does not support:{}",
       unknown.size() == 1 ? "an operator" : "operators", list);
}

void lower_nodes(Scope& scope, Sizes& sizes) {
  scope.in_autocast = scope.in_autocast || shows_autocast(*scope.graph);
  for (const Node& node : scope.graph->nodes) {
    try {
      lower_node(node, scope, sizes);
    } catch (const Error& error) {
      fail("{} (node '{}'): {}{}", display_name(node), node.name, error.what(), source_line(node));
    }
  }
}

const exported::Graph& subgraph_at(const Call& call, size_t position) {
  const std::vector<exported::NamedArgument>& arguments = call.node().inputs;
  const auto* subgraph = position < arguments.size()
                             ? arguments[position].argument.as<std::shared_ptr<const exported::Graph>>()
                             : nullptr;
  if (subgraph == nullptr) {
    fail("expected a subgraph as argument {}", position);
  }
  return **subgraph;
}

std::vector<Object> lower_subgraph(Scope scope, const std::vector<Object>& inputs, Sizes& sizes) {
  const exported::Graph& graph = *scope.graph;
  if (graph.inputs.size() != inputs.size()) {
    fail("its subgraph takes {} inputs, but is given {}", graph.inputs.size(), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const auto* input = graph.inputs[i].as<Reference>()) {
      if (const auto* tensor = std::get_if<Tensor>(&inputs[i]);
          tensor != nullptr && std::ssize(graph.tensor(input->name).sizes) != tensor->rank()) {
        fail("the input '{}' of its subgraph has the wrong rank", input->name);
      }
      define(*input, inputs[i], scope, sizes);
    }
  }
  lower_nodes(scope, sizes);

  std::vector<Object> results;
  for (const exported::Argument& output : graph.outputs) {
    if (output.as<exported::Argument::None>() == nullptr) {
      results.push_back(scope.resolve(output));
    }
  }
  return results;
}

}  // namespace castiron::aten
