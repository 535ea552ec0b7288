#include "plan/node_order.h"

#include <algorithm>
#include <unordered_map>

#include "ir/index_analysis.h"
#include "ir/routine.h"

namespace castiron {

using ir::Value;

std::vector<Value> with_views_early(const std::vector<Value>& nodes) {
  std::unordered_map<const ir::Node*, std::vector<Value>> views;
  for (const Value& node : nodes) {
    views[ir::base_of(node).node()].push_back(node);  // A base is its own first view.
  }
  std::vector<Value> reordered;
  for (const Value& node : nodes) {
    std::ranges::copy(views[node.node()], std::back_inserter(reordered));
  }
  return reordered;
}

std::map<Value, std::vector<Value>> runs_of_routines(const std::vector<Value>& nodes) {
  std::map<std::vector<Value>, std::vector<std::vector<Value>>> runs_by_inputs;
  for (const Value& node : nodes) {
    if (node.as<ir::Routine>() == nullptr) {
      continue;
    }
    auto& runs = runs_by_inputs[node->inputs];
    const auto run = std::ranges::find_if(runs, [&](const std::vector<Value>& results) {
      return ir::call_of(results.front()) == ir::call_of(node) &&
             std::ranges::none_of(results, [&](const Value& result) { return result->op == node->op; });
    });
    (run != runs.end() ? *run : runs.emplace_back()).push_back(node);
  }

  std::map<Value, std::vector<Value>> by_first;
  for (const auto& [inputs, runs] : runs_by_inputs) {
    for (const std::vector<Value>& run : runs) {
      by_first.emplace(run.front(), run);
    }
  }
  return by_first;
}

}  // namespace castiron
