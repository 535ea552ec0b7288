// Higher-order ops that only wrap a part of the program.
#include "import/lower.h"
#include "import/operators.h"

namespace castiron::aten {
namespace {

/// Lowers the subgraph that is the node's argument at `position`, on the arguments after it.
std::vector<Object> inline_subgraph(const Call& call, size_t position, bool turns_autocast_on) {
  Scope scope = call.scope().nested(subgraph_at(call, position));
  scope.in_autocast = scope.in_autocast || turns_autocast_on;
  std::vector<Object> inputs;
  for (const exported::NamedArgument& input : std::span(call.node().inputs).subspan(position + 1)) {
    inputs.push_back(call.scope().resolve(input.argument));
  }
  return lower_subgraph(std::move(scope), inputs, call.sizes());
}

/// The arguments before the subgraph are a device type, a dtype, `enabled` and `cache_enabled`. A region that
/// turns autocast off needs no care, since there the recorded dtypes call for no casts.
std::vector<Object> autocast(const Call& call) {
  constexpr size_t kEnabled = 2;
  constexpr size_t kSubgraph = 4;
  const std::vector<exported::NamedArgument>& arguments = call.node().inputs;
  const bool* enabled = kEnabled < arguments.size() ? arguments[kEnabled].argument.as<bool>() : nullptr;
  return inline_subgraph(call, kSubgraph, enabled != nullptr && *enabled);
}

}  // namespace

void define_regions(Operators& ops) {
  // torch.no_grad() and its kin change nothing in a program that is never differentiated.
  ops.define({"torch.ops.higher_order.wrap_with_set_grad_enabled"},
             [](const Call& call) { return inline_subgraph(call, 1, false); });
  ops.define({"torch.ops.higher_order.wrap_with_autocast"}, autocast);
  // The host waits for each collective as it makes it.
  ops.view({"torch.ops._c10d_functional.wait_tensor.default"},
           [](const Call& call) { return call.tensor("tensor"); });
}

}  // namespace castiron::aten
