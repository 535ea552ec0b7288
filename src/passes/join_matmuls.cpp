#include <algorithm>
#include <map>
#include <tuple>

#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/followers.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

bool is_cast(const Value& value) {
  const auto* op = value.as<ir::Elementwise>();
  return op != nullptr && (op->op == ir::ScalarOp::Cast || op->op == ir::ScalarOp::Convert);
}

// A whole weight that nothing else reads: joining moves it, where otherwise it would be held twice.
bool is_private_weight(const Value& operand, const ir::Users& users) {
  if (users.at(operand.node()).size() != 1) {
    return false;
  }
  if (const auto* source = operand.as<ir::Source>()) {
    return source->buffer.space == Space::Weight;
  }
  return (operand.as<ir::Reindex>() != nullptr || is_cast(operand)) &&
         element_count(operand.shape()) == element_count(operand.input(0).shape()) &&
         is_private_weight(operand.input(0), users);
}

bool is_joinable(const Value& node, const ir::Users& users) {
  // Each slice of the joined result must start at an address that later kernels can read in place.
  constexpr int64_t kColumnMultiple = 8;
  return node.as<ir::Matmul>() != nullptr && provably_divisible(node.size(2), kColumnMultiple) &&
         std::all_of(node->inputs.begin() + 1, node->inputs.end(),
                     [&](const Value& operand) { return is_private_weight(operand, users); });
}

// Whether only elementwise ops read `value`, so that they can be its kernel's epilogue.
bool has_epilogue(const Value& value, const ir::Users& users) {
  return std::ranges::all_of(users.at(value.node()), [&](const Value& user) {
    return user && (user.as<ir::Elementwise>() != nullptr ||
                    (ir::without_reshape(user) == value && has_epilogue(user, users)));
  });
}

// A joined matmul has one epilogue for all its columns. A gate's two matmuls can share theirs; any other that
// has one is better left alone.
void drop_those_with_epilogues(std::vector<Value>& members, const ir::Users& users) {
  if (members.size() == 2 && members[0].shape() == members[1].shape()) {
    const std::vector<Value> after_first = elementwise_followers(members[0], users);
    if (std::ranges::find_first_of(after_first, elementwise_followers(members[1], users)) !=
        after_first.end()) {
      return;
    }
  }
  std::erase_if(members, [&](const Value& member) { return has_epilogue(member, users); });
}

Value join(const Value& input, const std::vector<Value>& matmuls) {
  std::vector<Value> weights;
  std::vector<Value> biases;
  for (const Value& matmul : matmuls) {
    weights.push_back(matmul.input(1));
    if (matmul->inputs.size() > 2) {
      biases.push_back(matmul.input(2));
    }
  }
  const Value bias = biases.empty() ? Value() : ir::concat(biases, 0);
  const Value joined = ir::matmul(input, ir::concat(weights, 1), bias, matmuls[0].dtype());
  return ir::with_tf32(joined, matmuls[0].as<ir::Matmul>()->allows_tf32);
}

}  // namespace

ir::Graph join_matmuls(const ir::Graph& graph) {
  struct Family {
    std::vector<Value> members;
    Value joined;
  };
  using Key = std::tuple<Value, DType, size_t, std::optional<bool>>;
  const auto key_of = [](const Value& matmul) {
    return Key{matmul.input(0), matmul.dtype(), matmul->inputs.size(), matmul.as<ir::Matmul>()->allows_tf32};
  };

  const ir::Users users = ir::users_of(graph);
  std::map<Key, Family> families;
  for (const Value& node : ir::sorted_nodes(graph)) {
    if (is_joinable(node, users)) {
      families[key_of(node)].members.push_back(node);
    }
  }

  for (auto& [key, family] : families) {
    drop_those_with_epilogues(family.members, users);
  }

  return ir::rewrite(graph, [&](const Value& node, const Value& original) {
    if (!is_joinable(original, users)) {
      return node;
    }
    Family& family = families.at(key_of(original));
    if (family.members.size() < 2 || std::ranges::count(family.members, original) == 0) {
      return node;
    }
    if (!family.joined) {
      family.joined = join(node.input(0), family.members);
    }
    Expr start = 0;
    for (auto member = family.members.begin(); *member != original; ++member) {
      start = start + member->size(2);
    }
    return ir::slice(family.joined, 2, start, node.size(2));
  });
}

}  // namespace castiron
