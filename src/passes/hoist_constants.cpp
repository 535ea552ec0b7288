#include "passes/hoist_constants.h"

#include <algorithm>
#include <ranges>

#include "base/overloaded.h"
#include "base/switches.h"
#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "ir/routine.h"
#include "passes/weight_placement.h"

namespace castiron {
namespace {

using ir::Value;

Shape sizes_in(const ir::RoutineCall& call) {
  Shape sizes{call.items};
  for (const ir::RoutineCall::Result& result : call.results) {
    sizes.insert(sizes.end(), result.shape.begin(), result.shape.end());
  }
  return sizes;
}

bool mentions_sizes(const Value& node) {
  const Shape operands = std::visit(Overloaded{
                                        [](const ir::Iota& op) { return Shape{op.value}; },
                                        [](const ir::Reindex& op) { return op.index; },
                                        [](const ir::Gather& op) { return op.index; },
                                        [](const ir::Scatter& op) { return op.index; },
                                        [](const ir::Overwrite& op) { return Shape{op.start, op.step}; },
                                        [](const ir::Routine& op) { return sizes_in(*op.call); },
                                        [](const auto&) { return Shape{}; },
                                    },
                                    node->op);
  return !is_static(node.shape()) || std::ranges::any_of(operands, [](const Expr& expr) {
    return !symbols_in(expr, Atom::Kind::Size).empty();
  });
}

int64_t bytes_of(const Shape& shape, DType dtype) {
  return (element_count(shape) * size_of(dtype)).offset();
}

// A mask or an outer product is better recomputed, so a constant may outgrow the weights behind it only as
// far as padding takes it: a large one to whole tiles, and a small filter further.
bool is_small_enough(const Value& constant, double weight_elements) {
  constexpr double kMostGrowth = 16;
  constexpr double kSmall = 1 << 20;
  const auto elements = static_cast<double>(element_count(constant.shape()).offset());
  return elements <= std::max(2 * weight_elements, std::min(kMostGrowth * weight_elements, kSmall));
}

// The outermost constants that are worth keeping in memory.
NodeSet worth_hoisting(const ir::Graph& graph) {
  const NodeSet constants = constant_nodes(graph);
  const std::vector<Value> nodes = ir::sorted_nodes(graph);

  std::unordered_map<const ir::Node*, double> weight_elements;
  for (const Value& node : nodes) {
    double& total = weight_elements[node.node()];
    if (node.as<ir::Source>() != nullptr && constants.contains(node.node())) {
      total = static_cast<double>(element_count(node.shape()).offset());
    }
    for (const Value& input : node->inputs) {
      total += weight_elements.at(input.node());
    }
  }

  NodeSet hoisted;
  NodeSet needed;
  for (const Value& result : ir::results_of(graph)) {
    needed.insert(result.node());
  }
  for (const Value& node : std::views::reverse(nodes)) {
    if (!needed.contains(node.node())) {
      continue;
    }
    if (!ir::is_free(node) && constants.contains(node.node()) &&
        is_small_enough(node, weight_elements.at(node.node()))) {
      hoisted.insert(node.node());
      continue;
    }
    for (const Value& input : node->inputs) {
      needed.insert(input.node());
    }
  }
  return hoisted;
}

}  // namespace

NodeSet constant_nodes(const ir::Graph& graph) {
  NodeSet constants;
  for (const Value& node : ir::sorted_nodes(graph)) {
    const auto* source = node.as<ir::Source>();
    if ((source == nullptr || source->buffer.space == Space::Weight) && !mentions_sizes(node) &&
        std::ranges::all_of(node->inputs,
                            [&](const Value& input) { return constants.contains(input.node()); })) {
      constants.insert(node.node());
    }
  }
  return constants;
}

HoistedProgram hoist_constants(const ir::Graph& graph, const Signature& signature) {
  HoistedProgram program;
  for (const WeightSpec& weight : signature.weights) {
    const Buffer buffer{weight.written ? Space::State : Space::Weight,
                        static_cast<int>(program.placements.size())};
    const int64_t bytes = weight.tied_to ? 0 : bytes_of(weight.shape, weight.dtype);
    program.placements.push_back({buffer, weight.dtype, 0, weight.shape, dense_strides(weight.shape)});
    program.weight_bytes.push_back(weight.written ? 0 : bytes);
    program.state_bytes.push_back(weight.written ? bytes : 0);
  }

  const NodeSet hoisted = enabled("hoist-constants") ? worth_hoisting(graph) : NodeSet();
  const ir::Users users = ir::users_of(graph);
  // While preparing, only placed constants are in memory already. The others are computed from the weights.
  std::unordered_map<const ir::Node*, Value> sources;
  ir::rewrite(graph, [&](const Value& node, const Value& original) {
    if (!hoisted.contains(original.node())) {
      return node;
    }
    const Buffer buffer{Space::Weight, static_cast<int>(program.weight_bytes.size())};
    program.weight_bytes.push_back(bytes_of(node.shape(), node.dtype()));
    Value source = sources[original.node()] = ir::source(buffer, node.dtype(), node.shape());
    const auto placements = place_weights(original, buffer, users);
    if (!placements) {
      program.prepare.writes.push_back({buffer, node});
      return node;
    }
    for (const auto& [weight, view] : *placements) {
      program.placements[weight] = view;
      program.weight_bytes[weight] = 0;
    }
    return source;
  });
  program.main = ir::rewrite(graph, [&](const Value& node, const Value& original) {
    return hoisted.contains(original.node()) ? sources.at(original.node()) : node;
  });
  return program;
}

}  // namespace castiron
