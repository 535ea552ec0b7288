#include <algorithm>

#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

constexpr int kHeadAxis = 2;

// Whether `x` is a view in which each run of `copies` heads reads the same elements.
bool repeats_heads(const Value& x, int64_t copies) {
  const auto* view = x.as<ir::Reindex>();
  if (view == nullptr) {
    return false;
  }
  const int copy = x.rank();
  Shape at = coordinates_of(x.shape());
  at[kHeadAxis] =
      Expr::variable(kHeadAxis, floor_div(x.size(kHeadAxis), copies)) * copies + Expr::variable(copy, copies);
  return std::ranges::none_of(substitute_variables(view->index, at),
                              [&](const Expr& coordinate) { return depends_on(coordinate, copy); });
}

Value group_heads(const Value& attention) {
  const int64_t heads = attention.input(1).size(kHeadAxis).constant().value_or(1);
  for (int64_t copies = heads; copies > 1; --copies) {
    if (heads % copies == 0 && repeats_heads(attention.input(1), copies) &&
        repeats_heads(attention.input(2), copies)) {
      std::vector<Value> inputs = attention->inputs;
      for (const int position : {1, 2}) {
        inputs[position] = ir::slice(inputs[position], kHeadAxis, 0, heads / copies, copies);
      }
      return ir::rebuild(attention, inputs);
    }
  }
  return attention;
}

}  // namespace

ir::Graph group_attention_heads(const ir::Graph& graph) {
  return ir::rewrite(graph, [](const Value& node, const Value&) {
    return node.as<ir::Attention>() != nullptr ? group_heads(node) : node;
  });
}

}  // namespace castiron
