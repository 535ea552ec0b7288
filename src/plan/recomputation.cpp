#include "plan/recomputation.h"

#include <algorithm>

#include "ir/index_analysis.h"
#include "ir/typical_step.h"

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
      node.as<ir::Convolution>() != nullptr) {
    return kNeverCheap;
  }
  const bool selects = node.as<ir::Concat>() != nullptr || node.as<ir::Overwrite>() != nullptr;
  return selects ? static_cast<int>(node->inputs.size()) : 0;
}

// Whether a view within `depth` elementwise ops of `value` jumps about along the last axis.
bool has_strided_rows(const ir::Value& value, int depth) {
  if (const auto* view = value.as<ir::Reindex>()) {
    const std::optional<Expr> step =
        coefficient_of(flatten(view->index, value.input(0).shape()), value.rank() - 1);
    return step != 0 && step != 1;
  }
  return depth > 0 && value.as<ir::Elementwise>() != nullptr &&
         std::ranges::any_of(value->inputs,
                             [&](const ir::Value& input) { return has_strided_rows(input, depth - 1); });
}

}  // namespace

bool is_always_stored(const ir::Value& node) {
  if (node.as<ir::Concat>() != nullptr) {
    // Inlined, it reads an element of every part for each of its own.
    constexpr size_t kMostInlinedParts = 4;
    const auto is_stored = [](const ir::Value& part) { return part.as<ir::Stored>() != nullptr; };
    return node->inputs.size() > kMostInlinedParts || std::ranges::all_of(node->inputs, is_stored) ||
           std::ranges::any_of(node->inputs, ir::may_be_empty);
  }
  return node.as<ir::Stored>() != nullptr || node.as<ir::Attention>() != nullptr ||
         node.as<ir::GroupedMatmul>() != nullptr || node.as<ir::Scatter>() != nullptr ||
         node.as<ir::Scan>() != nullptr || node.as<ir::Argsort>() != nullptr ||
         node.as<ir::Routine>() != nullptr;
}

bool is_padding(const ir::Value& node) {
  return node.as<ir::Overwrite>() != nullptr && node.input(0).as<ir::Constant>() != nullptr;
}

bool has_many_short_rows(const ir::Value& reduce) {
  constexpr int64_t kLongestContiguousRow = 16;
  constexpr int64_t kLongestStridedRow = 64;
  constexpr int64_t kFewestRows = 256;
  constexpr int kDepthSearched = 3;
  const int64_t longest =
      has_strided_rows(reduce.input(0), kDepthSearched) ? kLongestStridedRow : kLongestContiguousRow;
  const std::optional<int64_t> length = reduce.input(0).size(-1).constant();
  return length && *length <= longest && !provably_less(element_count(reduce.shape()), kFewestRows);
}

std::unordered_set<const ir::Node*> cheap_nodes(const std::vector<ir::Value>& nodes) {
  std::unordered_map<const ir::Node*, int> costs;
  std::unordered_set<const ir::Node*> cheap;
  for (const ir::Value& node : nodes) {
    int cost = own_cost(node);
    for (const ir::Value& input : node->inputs) {
      cost += costs.at(input.node());
    }
    if (node.as<ir::Source>() != nullptr || is_always_stored(node)) {
      cost = kLoadCost;
    }
    costs.emplace(node.node(), std::min(cost, kNeverCheap));
    if (cost <= kMostCheapCost) {
      cheap.insert(node.node());
    }
  }
  return cheap;
}

bool crosses_rows(const ir::Value& node, const Shape& index, const Group& group,
                  std::span<const int64_t> sizes) {
  constexpr int64_t kFewestElements = 1 << 20;
  constexpr int64_t kShortestStep = 32;
  const auto* view = node.as<ir::Reindex>();
  if (view == nullptr || !group.rows || group.rows->rank != group.value.rank() - 1 ||
      group.value.size(-1) == 1 || evaluate(element_count(node.input(0).shape()), sizes) < kFewestElements) {
    return false;
  }
  const Expr stored = flatten(index, node.shape());
  const Expr read = substitute_variables(flatten(view->index, node.input(0).shape()), index);
  const int column = group.rows->rank;
  return ir::typical_step(stored, column, sizes) == 1 &&
         ir::typical_step(read, column, sizes) >= kShortestStep &&
         ir::typical_step(read, column - 1, sizes) == 1;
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

bool is_hardly_recomputed(const ir::Value& node, const std::vector<Shape>& indices, const Shape& domain) {
  Expr evaluations = 0;
  for (const Shape& index : indices) {
    evaluations = evaluations + element_count(std::span(domain).first(leading_axes_used(index)));
  }
  // With several readers, any allowance would compound along a chain of stencils.
  const int64_t allowed = indices.size() == 1 ? kMostEvaluationsOfAnElement : 1;
  return provably_less_equal(evaluations, element_count(node.shape()) * allowed);
}

}  // namespace castiron
