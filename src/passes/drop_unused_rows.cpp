// Nodes are visited from the results backwards, to learn which part of each is wanted, and then forwards, to
// compute only that.
#include <algorithm>
#include <ranges>

#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

/// Some of a value's elements, as a Reindex picks them.
struct Part {
  Shape shape;
  Shape index;

  bool operator==(const Part&) const = default;
};

bool uses_last_axis(const Part& part, std::span<const Expr> coordinates) {
  const auto last = static_cast<int>(part.shape.size()) - 1;
  return std::ranges::any_of(coordinates, [&](const Expr& coordinate) {
    return std::ranges::count(symbols_in(coordinate, Atom::Kind::Variable), last) > 0;
  });
}

bool is_whole_rows(const Part& part, const Value& matmul) {
  return !part.shape.empty() && part.shape.back() == matmul.size(2) &&
         part.index[2] == coordinates_of(part.shape).back() &&
         !uses_last_axis(part, std::span(part.index).first(2));
}

Part along_new_axis(Part part, const Expr& length) {
  part.shape.push_back(length);
  part.index.push_back(coordinates_of(part.shape).back());
  return part;
}

// What a part of `node` needs of each input, or of a matmul's first. Nothing if it needs all of them.
std::optional<Part> part_of_inputs(const Value& node, Part part) {
  if (node.as<ir::Elementwise>() != nullptr) {
    return part;
  }
  if (const auto* view = node.as<ir::Reindex>()) {
    part.index = substitute_variables(view->index, part.index);
    if (!part.shape.empty() && !uses_last_axis(part, part.index)) {
      part.shape.pop_back();  // A row's statistic is computed once, not for each column.
    }
    return part;
  }
  if (node.as<ir::Reduce>() != nullptr) {
    return along_new_axis(part, node.input(0).size(-1));
  }
  if (node.as<ir::Matmul>() != nullptr && node.size(0) == 1 && is_whole_rows(part, node)) {
    part.shape.pop_back();
    part.index.pop_back();
    return along_new_axis(part, node.input(0).size(-1));
  }
  return std::nullopt;
}

bool is_small_part(const Part& part, const Value& node) {
  const Expr wanted = element_count(part.shape);
  const Expr all = element_count(node.shape());
  return wanted != all && provably_less_equal(wanted, all) && !provably_less(all, 2 * wanted);
}

Part whole_of(const Value& node) {
  return {node.shape(), coordinates_of(node.shape())};
}

std::span<const Value> inputs_in_part(const Value& node) {
  return std::span(node->inputs).first(node.as<ir::Matmul>() != nullptr ? 1 : node->inputs.size());
}

using Parts = std::unordered_map<const ir::Node*, Part>;

// The nodes of which every user wants the same small part.
Parts find_parts(const ir::Graph& graph) {
  const ir::Users users = ir::users_of(graph);
  const std::vector<Value> nodes = ir::sorted_nodes(graph);
  std::unordered_map<const ir::Node*, std::vector<Part>> requests;
  Parts parts;
  for (const Value& node : std::views::reverse(nodes)) {
    const std::vector<Part> wanted = std::move(requests[node.node()]);
    std::optional<Part> needed;
    const bool all_agree =
        !wanted.empty() && std::ranges::count(wanted, wanted[0]) == std::ssize(users.at(node.node()));
    if (all_agree && is_float(node.dtype()) && is_small_part(wanted[0], node)) {
      needed = part_of_inputs(node, wanted[0]);
    }
    if (needed) {
      parts.emplace(node.node(), wanted[0]);
    } else if (node.as<ir::Reindex>() != nullptr) {
      needed = part_of_inputs(node, whole_of(node));
    }
    if (needed) {
      for (const Value& input : inputs_in_part(node)) {
        requests[input.node()].push_back(*needed);
      }
    }
  }
  return parts;
}

// A part of `node`, from inputs that are the parts which it needs.
Value compute_part(const Value& node, const Shape& shape, std::vector<Value> inputs) {
  if (node.as<ir::Reindex>() != nullptr) {
    const Shape at = coordinates_of(shape);
    return ir::reindex(inputs[0], shape, {at.begin(), at.begin() + inputs[0].rank()});
  }
  if (node.as<ir::Matmul>() == nullptr) {
    return {node->op, node.dtype(), shape, std::move(inputs)};
  }
  const Expr rows = element_count(std::span(shape).first(shape.size() - 1));
  inputs[0] = ir::reshape(inputs[0], {1, rows, inputs[0].size(-1)});
  return ir::reshape(Value(node->op, node.dtype(), {1, rows, shape.back()}, std::move(inputs)), shape);
}

}  // namespace

ir::Graph drop_unused_rows(const ir::Graph& graph) {
  const Parts parts = find_parts(graph);
  // Of a node in `parts`, that part; of any other, the whole.
  std::unordered_map<const ir::Node*, Value> rebuilt;

  const auto rebuild_part = [&](const Value& node, const Part& part) {
    const Part needed = part_of_inputs(node, part).value();
    std::vector<Value> inputs;
    for (const Value& input : node->inputs) {
      const Value& available = rebuilt.at(input.node());
      const bool is_ready = parts.contains(input.node()) || inputs.size() >= inputs_in_part(node).size();
      inputs.push_back(is_ready ? available : ir::reindex(available, needed.shape, needed.index));
    }
    Value result = compute_part(node, part.shape, std::move(inputs));
    ir::set_origin(result, node->origin);
    return result;
  };

  return ir::rewrite(graph, [&](const Value& node, const Value& original) {
    if (const auto part = parts.find(original.node()); part != parts.end()) {
      rebuilt.emplace(original.node(), rebuild_part(original, part->second));
      return node;  // Which nothing will read.
    }
    const bool picks_part = original.as<ir::Reindex>() != nullptr && parts.contains(original.input(0).node());
    return rebuilt[original.node()] = picks_part ? rebuild_part(original, whole_of(original)) : node;
  });
}

}  // namespace castiron
