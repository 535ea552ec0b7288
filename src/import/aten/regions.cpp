// Higher-order ops that only wrap a part of the program.
#include "base/error.h"
#include "import/lower.h"
#include "import/operators.h"

namespace castiron::aten {
namespace {

/// Lowers the subgraph that is the node's argument at `position`, on the arguments after it.
std::vector<Object> inline_subgraph(const Call& call, size_t position) {
  const std::vector<exported::NamedArgument>& arguments = call.node().inputs;
  const auto* subgraph = position < arguments.size()
                             ? arguments[position].argument.as<std::shared_ptr<const exported::Graph>>()
                             : nullptr;
  if (subgraph == nullptr || (*subgraph)->inputs.size() != arguments.size() - position - 1) {
    fail("expected a subgraph, followed by its inputs");
  }
  const exported::Graph& graph = **subgraph;
  Scope scope{.graph = &graph, .objects = {}};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (const auto* input = graph.inputs[i].as<exported::Reference>()) {
      scope.objects.insert_or_assign(input->name, call.scope().resolve(arguments[position + 1 + i].argument));
    }
  }
  lower_nodes(scope, call.sizes());

  std::vector<Object> results;
  for (const exported::Argument& output : graph.outputs) {
    if (output.as<exported::Argument::None>() == nullptr) {
      results.push_back(scope.resolve(output));
    }
  }
  return results;
}

}  // namespace

void define_regions(Operators& ops) {
  // torch.no_grad() and its kin change nothing in a program that is never differentiated.
  ops.define({"torch.ops.higher_order.wrap_with_set_grad_enabled"},
             [](const Call& call) { return inline_subgraph(call, 1); });
}

}  // namespace castiron::aten
