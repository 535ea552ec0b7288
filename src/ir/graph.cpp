#include "ir/graph.h"

#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "ir/builder.h"

namespace castiron::ir {

bool Constant::operator==(const Constant& other) const {
  const auto bits = [](auto number) { return std::bit_cast<uint64_t>(number); };
  return value.index() == other.value.index() && std::visit(bits, value) == std::visit(bits, other.value);
}

Value::Value(Op op, DType dtype, Shape shape, std::vector<Value> inputs)
    : node_(std::make_shared<Node>(std::move(op), dtype, std::move(shape), std::move(inputs))) {}

DType Value::dtype() const {
  return node_->dtype;
}

const Shape& Value::shape() const {
  return node_->shape;
}

int Value::rank() const {
  return static_cast<int>(node_->shape.size());
}

const Expr& Value::size(int axis) const {
  CASTIRON_ASSERT(axis >= -rank() && axis < rank());
  return node_->shape[axis < 0 ? axis + rank() : axis];
}

const Value& Value::input(int position) const {
  CASTIRON_ASSERT(position < std::ssize(node_->inputs));
  return node_->inputs[position];
}

Node::Node(Op op, DType dtype, Shape shape, std::vector<Value> inputs)
    : op(std::move(op)), dtype(dtype), shape(std::move(shape)), inputs(std::move(inputs)) {}

// Frees the chain behind this node in a loop: recursion would overflow the stack on a deep model.
Node::~Node() {
  std::vector<Value> orphans = std::move(inputs);
  while (!orphans.empty()) {
    const Value orphan = std::move(orphans.back());
    orphans.pop_back();
    if (orphan.node_.use_count() == 1) {
      std::ranges::move(orphan.node_->inputs, std::back_inserter(orphans));
      orphan.node_->inputs.clear();
    }
  }
}

void set_origin(const Value& value, const std::string& origin) {
  if (origin.empty()) {
    return;
  }
  std::vector<Node*> pending{value.node_.get()};
  while (!pending.empty()) {
    Node* node = pending.back();
    pending.pop_back();
    if (node->origin.empty()) {
      node->origin = origin;
      for (const Value& input : node->inputs) {
        pending.push_back(input.node_.get());
      }
    }
  }
}

std::vector<Value> results_of(const Graph& graph) {
  std::vector<Value> results = graph.outputs;
  for (const Write& write : graph.writes) {
    results.push_back(write.value);
  }
  return results;
}

std::vector<Value> sorted_nodes(const Graph& graph) {
  struct Visit {
    Value value;
    size_t next_input = 0;
  };
  std::vector<Value> sorted;
  std::unordered_set<const Node*> seen;
  std::vector<Visit> path;
  const auto enter = [&](const Value& value) {
    if (seen.insert(value.node()).second) {
      path.push_back({value});
    }
  };
  for (const Value& root : results_of(graph)) {
    enter(root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_input < visit.value->inputs.size()) {
        enter(visit.value->inputs[visit.next_input++]);
      } else {
        sorted.push_back(std::move(visit.value));
        path.pop_back();
      }
    }
  }
  return sorted;
}

Users users_of(const Graph& graph) {
  Users users;
  for (const Value& node : sorted_nodes(graph)) {
    for (const Value& input : node->inputs) {
      users[input.node()].push_back(node);
    }
  }
  for (const Value& result : results_of(graph)) {
    users[result.node()].emplace_back();
  }
  return users;
}

Graph rewrite(const Graph& graph,
              const std::function<Value(const Value& node, const Value& original)>& rule) {
  std::unordered_map<const Node*, Value> replacements;
  for (const Value& original : sorted_nodes(graph)) {
    std::vector<Value> inputs;
    for (const Value& input : original->inputs) {
      inputs.push_back(replacements.at(input.node()));
    }
    const Value node = inputs == original->inputs ? original : rebuild(original, std::move(inputs));
    set_origin(node, original->origin);
    const Value replacement = rule(node, original);
    CASTIRON_ASSERT(replacement.dtype() == original.dtype() && replacement.shape() == original.shape());
    set_origin(replacement, original->origin);
    replacements.emplace(original.node(), replacement);
  }

  Graph rewritten = graph;
  for (Value& output : rewritten.outputs) {
    output = replacements.at(output.node());
  }
  for (Write& write : rewritten.writes) {
    write.value = replacements.at(write.value.node());
  }
  return rewritten;
}

}  // namespace castiron::ir
