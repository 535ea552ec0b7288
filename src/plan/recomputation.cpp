#include "plan/recomputation.h"

#include <algorithm>

namespace castiron {
namespace {

constexpr int kLoadCost = 3;
constexpr int kMostCheapCost = 12;
constexpr int kNeverCheap = kMostCheapCost + 1;

constexpr int64_t kMostTinyElements = 4096;
constexpr size_t kMostTinyCopies = 8;

constexpr int64_t kMostEvaluationsOfAnElement = 2;

int own_cost(const ir::Value& node) {
  if (const auto* elementwise = node.as<ir::Elementwise>()) {
    return ir::facts_of(elementwise->op).cost;
  }
  if (node.as<ir::Reduce>() != nullptr || node.as<ir::Matmul>() != nullptr ||
      node.as<ir::Attention>() != nullptr) {
    return kNeverCheap;
  }
  const bool selects = node.as<ir::Concat>() != nullptr || node.as<ir::Overwrite>() != nullptr;
  return selects ? static_cast<int>(node->inputs.size()) : 0;
}

}  // namespace

std::unordered_set<const ir::Node*> cheap_nodes(const std::vector<ir::Value>& nodes) {
  std::unordered_map<const ir::Node*, int> costs;
  std::unordered_set<const ir::Node*> cheap;
  for (const ir::Value& node : nodes) {
    int cost = own_cost(node);
    for (const ir::Value& input : node->inputs) {
      cost += costs.at(input.node());
    }
    if (node.as<ir::Source>() != nullptr || node.as<ir::Stored>() != nullptr) {
      cost = kLoadCost;
    }
    costs.emplace(node.node(), std::min(cost, kNeverCheap));
    if (cost <= kMostCheapCost) {
      cheap.insert(node.node());
    }
  }
  return cheap;
}

bool is_tiny(const Shape& domain, size_t copies) {
  return copies <= kMostTinyCopies && provably_less_equal(element_count(domain), kMostTinyElements);
}

int leading_axes_used(const Shape& index) {
  int count = 0;
  for (const Expr& coordinate : index) {
    for (const int variable : symbols_in(coordinate, Atom::Kind::Variable)) {
      count = std::max(count, variable + 1);
    }
  }
  return count;
}

bool is_hardly_recomputed(const ir::Value& node, const Shape& index, const Shape& domain) {
  const Expr evaluations = element_count(std::span(domain).first(leading_axes_used(index)));
  return provably_less_equal(evaluations, element_count(node.shape()) * kMostEvaluationsOfAnElement);
}

}  // namespace castiron
