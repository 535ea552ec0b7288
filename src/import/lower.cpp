#include "import/lower.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "import/operators.h"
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

void collect_unknown(const exported::Graph& graph, std::map<std::string_view, const Node*>& unknown) {
  for (const Node& node : graph.nodes) {
    if (operators().find(node.target).lowering == nullptr) {
      unknown.emplace(display_name(node), &node);
    }
    for (const exported::NamedArgument& input : node.inputs) {
      if (const auto* subgraph = input.argument.as<std::shared_ptr<const exported::Graph>>()) {
        collect_unknown(**subgraph, unknown);
      }
    }
  }
}

void check_against_record(const Tensor& tensor, const exported::TensorRecord& record, const Sizes& sizes) {
  Shape computed;
  for (const Expr& size : tensor.shape()) {
    computed.emplace_back(sizes.example(size));
  }
  Shape recorded;
  for (const exported::SymInt& size : record.sizes) {
    recorded.emplace_back(sizes.example(size));
  }
  if (tensor.dtype() != record.dtype || computed != recorded) {
    fail(
        "by PyTorch's rules its result is {}{}, but the export recorded {}{}. Castiron assumes that the "
        "default dtype is float32 and that autocast is off; if both hold, please report this.",
        name_of(tensor.dtype()), to_string(computed), name_of(record.dtype), to_string(recorded));
  }
}

void lower_node(const Node& node, Scope& scope, Sizes& sizes) {
  const Operators::Match match = operators().find(node.target);
  CASTIRON_ASSERT(match.lowering != nullptr);
  const Call call(node, scope, sizes);
  const Results results = match.lower(call);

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
      check_against_record(*tensor, scope.graph->tensor(output->name), sizes);
      tensor->set_origin(node.name);
    }
    scope.objects.insert_or_assign(output->name, results.objects[i]);
  }
}

}  // namespace

void check_operators_are_known(const exported::Graph& graph) {
  std::map<std::string_view, const Node*> unknown;
  collect_unknown(graph, unknown);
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
  for (const Node& node : scope.graph->nodes) {
    try {
      lower_node(node, scope, sizes);
    } catch (const Error& error) {
      fail("{} (node '{}'): {}{}", display_name(node), node.name, error.what(), source_line(node));
    }
  }
}

}  // namespace castiron::aten
