#include <algorithm>
#include <numeric>

#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

constexpr int kChannelAxis = 1;

// Whether this is a view whose channels are the last axis of its base, but not its own.
bool hides_channels_last(const Value& operand) {
  const auto* view = operand.as<ir::Reindex>();
  return view != nullptr && operand.rank() > 2 && view->index.size() > 2 &&
         symbols_in(view->index.back(), Atom::Kind::Variable) == std::vector{kChannelAxis};
}

Value move_axis(const Value& x, int from, int to) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return ir::permute(x, order);
}

Value computed_channels_last(const Value& node) {
  const int last = node.rank() - 1;
  const auto moved = [&](int axis) { return axis == kChannelAxis ? last : std::max(axis - 1, 0); };
  std::vector<Value> inputs;
  for (const Value& input : node->inputs) {
    inputs.push_back(move_axis(input, kChannelAxis, last));
  }

  Value result;
  if (const auto* concat = node.as<ir::Concat>()) {
    result = ir::concat(inputs, moved(concat->axis));
  } else if (const auto* overwrite = node.as<ir::Overwrite>()) {
    result = ir::overwrite(inputs[0], inputs[1], moved(overwrite->axis), overwrite->start, overwrite->step);
  } else {
    result = ir::rebuild(node, inputs);
  }
  return move_axis(result, last, kChannelAxis);
}

}  // namespace

ir::Graph keep_channels_last(const ir::Graph& graph) {
  NodeSet after_convolution;
  return ir::rewrite(graph, [&](const Value& node, const Value& original) {
    const auto follows = [&](const Value& input) { return after_convolution.contains(input.node()); };
    if (original.as<ir::Convolution>() == nullptr && std::ranges::none_of(original->inputs, follows)) {
      return node;
    }
    after_convolution.insert(original.node());
    const bool can_move = node.as<ir::Elementwise>() != nullptr || node.as<ir::Concat>() != nullptr ||
                          node.as<ir::Overwrite>() != nullptr;
    return can_move && std::ranges::any_of(node->inputs, hides_channels_last) ? computed_channels_last(node)
                                                                              : node;
  });
}

}  // namespace castiron
