// The importer sends a write back through each view in turn, so `cache[layer, :, at] = x` arrives as a nest
// of overwrites of slices. Here the innermost becomes a scatter into the whole buffer, and the others vanish.
#include <set>
#include <unordered_set>

#include "base/switches.h"
#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

// A fused chain of overwrites reads an element of every update for each of its own.
constexpr int kLongestFusedChain = 4;
constexpr int64_t kMostElementsOfAnyFusedChain = 4096;

ir::Scatter scatter_of(const Value& update) {
  const auto* overwrite = update.as<ir::Overwrite>();
  if (overwrite == nullptr) {
    return *update.as<ir::Scatter>();
  }
  Shape index = coordinates_of(update.input(1).shape());
  index[overwrite->axis] = overwrite->start + index[overwrite->axis] * overwrite->step;
  return {.index = index};
}

Value scatter_into(const Value& base, const ir::Scatter& scatter, const Value& update) {
  std::vector<Value> inputs = update->inputs;
  inputs[0] = base;
  return {scatter, base.dtype(), base.shape(), inputs};
}

class InPlaceWriter {
 public:
  explicit InPlaceWriter(const ir::Graph& graph) {
    for (const ir::Write& write : graph.writes) {
      targets_.insert(write.target);
    }
  }

  Value rewrite(const Value& node, const Value& original) {
    if (original.as<ir::Overwrite>() == nullptr && original.as<ir::Scatter>() == nullptr) {
      return node;
    }
    const Value& earlier = ir::base_of(original.input(0));
    const int chain = chains_[original.node()] = chains_[earlier.node()] + 1;
    const auto* source = earlier.as<ir::Source>();
    const bool is_write =
        source != nullptr ? targets_.contains(source->buffer) : writes_.contains(earlier.node());
    if (is_write && enabled("write-in-place")) {
      writes_.insert(original.node());
      return through_view(node, original);
    }
    const bool is_small = provably_less_equal(element_count(node.shape()), kMostElementsOfAnyFusedChain);
    const bool cannot_fuse = (chain > kLongestFusedChain && !is_small) || ir::may_be_empty(node.input(1));
    return cannot_fuse ? scatter_into(node.input(0), scatter_of(node), node) : node;
  }

 private:
  Value through_view(const Value& node, const Value& original) {
    const Value& view = node.input(0);
    const Value& whole = ir::base_of(view);
    const Shape view_index = view == whole ? coordinates_of(view.shape()) : view.as<ir::Reindex>()->index;
    ir::Scatter scatter = scatter_of(node);
    const Shape index = substitute_variables(view_index, scatter.index);
    const Expr position = flatten(index, whole.shape());
    const bool loses_positions = node->inputs.size() > 2 && !depends_on(position, node.input(1).rank());
    if (!ir::is_injective(view) || loses_positions) {
      return scatter_into(view, scatter, node);
    }

    scatter.index = index;
    const Value written = is_written_already(node, original, position) ? ir::base_of(node.input(1))
                                                                       : scatter_into(whole, scatter, node);
    views_of_scatters_.insert(original.node());
    return ir::reindex(written, view.shape(), view_index);
  }

  // Whether `node` only puts back, where it came from, the whole of a view that has been scattered through.
  bool is_written_already(const Value& node, const Value& original, const Expr& position) const {
    const Value& inner = ir::base_of(original.input(1));
    if (node.as<ir::Overwrite>() == nullptr || !views_of_scatters_.contains(inner.node()) ||
        element_count(inner.shape()) != element_count(node.input(1).shape())) {
      return false;
    }
    const Value& updates = node.input(1);
    const auto* view = updates.as<ir::Reindex>();
    return view != nullptr && updates.input(0).input(0) == ir::base_of(node.input(0)) &&
           flatten(view->index, updates.input(0).shape()) == position;
  }

  std::set<Buffer> targets_;

  // Of the original nodes.
  std::unordered_map<const ir::Node*, int> chains_;  ///< How many updates in a row end here.
  std::unordered_set<const ir::Node*> writes_;       ///< Updates of a buffer that the program writes.
  /// Those that became a view of a scatter which changes nothing outside that view.
  std::unordered_set<const ir::Node*> views_of_scatters_;
};

}  // namespace

ir::Graph write_in_place(const ir::Graph& graph) {
  InPlaceWriter writer(graph);
  return ir::rewrite(
      graph, [&](const Value& node, const Value& original) { return writer.rewrite(node, original); });
}

}  // namespace castiron
