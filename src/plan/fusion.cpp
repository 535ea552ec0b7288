// Nodes are visited from the results backwards, so that when a node's turn comes, every group that needs it
// has said which of its elements it wants. Then the node either joins those groups or is stored.
#include "plan/fusion.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/switches.h"
#include "ir/index_analysis.h"
#include "ir/routine.h"
#include "plan/access.h"
#include "plan/node_order.h"
#include "plan/recomputation.h"

namespace castiron {
namespace {

using ir::Value;

// Bounds the size of a kernel, and the depth to which its body recurses.
constexpr int kMostNodesInGroup = 256;

struct Request {
  size_t group = 0;
  Shape index;  ///< In the variables of the group's domain.

  bool operator==(const Request&) const = default;
};

// Whether the node runs on a kernel that takes the ops after it as an epilogue.
bool takes_epilogue(const Value& node) {
  const auto* matmul = node.as<ir::Matmul>();
  return (matmul != nullptr && matmul->fused) || node.as<ir::Convolution>() != nullptr;
}

// If two requests read the same place in each half of a matmul's columns, the one for the first half.
std::optional<Request> first_of_pair(const Value& matmul, const std::vector<Request>& requests) {
  if (matmul.as<ir::Convolution>() != nullptr) {
    return std::nullopt;
  }
  const Expr half = halve_columns(matmul.shape()).back();
  if (requests.size() != 2 || !half.constant() || 2 * half != matmul.size(-1) || !enabled("paired-columns")) {
    return std::nullopt;
  }
  for (const Request& request : requests) {
    Request partner = request;
    partner.index.back() = request.index.back() + half;
    if (std::ranges::find(requests, partner) != requests.end()) {
      return request;
    }
  }
  return std::nullopt;
}

class Fuser {
 public:
  Fuser(const ir::Graph& graph, std::span<const int64_t> sizes)
      : sizes_(sizes),
        nodes_(with_views_early(ir::sorted_nodes(graph))),
        cheap_(cheap_nodes(nodes_)),
        runs_(runs_of_routines(nodes_)) {
    for (const Value& result : ir::results_of(graph)) {
      must_store_.insert(result.node());
    }
  }

  Fusion run() {
    for (const Value& node : std::views::reverse(nodes_)) {
      visit(node);
    }
    std::ranges::reverse(groups_);
    return {std::move(groups_), std::move(unrolled_)};
  }

 private:
  void visit(const Value& node) {
    const std::vector<Request> requests = std::move(requests_[node.node()]);
    const bool is_source = node.as<ir::Source>() != nullptr;
    if (should_unroll(node, requests)) {
      unrolled_.insert(node.node());
    }
    if (!is_source && !must_store_.contains(node.node()) && can_inline(node, requests)) {
      if (takes_epilogue(node) && requests.size() == 2) {
        groups_[requests[0].group].pairs_columns = true;
        absorb(node, first_of_pair(node, requests).value());
        return;
      }
      for (const Request& request : requests) {
        absorb(node, request);
      }
      return;
    }

    for (const Request& request : requests) {
      Group& reader = groups_[request.group];
      reader.reads.push_back(node);
      if (flatten(request.index, node.shape()) != reader.position) {
        reader.reads_elsewhere.push_back(node);
      }
    }
    if (const auto* concat = node.as<ir::Concat>(); concat != nullptr && is_always_stored(node)) {
      store_parts(node, concat->axis);
    } else if (const auto* scatter = node.as<ir::Scatter>()) {
      open_scatter(node, *scatter);
    } else if (node.as<ir::Routine>() != nullptr) {
      visit_result(node);
    } else if (!is_source) {
      open_group(node, node, coordinates_of(node.shape()));
    }
  }

  void open_group(const Value& value, const Value& destination, const Shape& place) {
    Group& group = groups_.emplace_back();
    group.value = value;
    group.destination = destination;
    group.position = flatten(place, destination.shape());
    group.origins.push_back(destination->origin);
    domains_.push_back(value.shape());
    node_counts_.push_back(0);
    absorb(value, {groups_.size() - 1, coordinates_of(value.shape())});
  }

  // A routine runs where the first of its results is needed.
  void visit_result(const Value& node) {
    const auto run = runs_.find(node);
    if (run == runs_.end()) {
      return;
    }
    open_group(node, node, coordinates_of(node.shape()));
    std::vector<Value>& results = groups_.back().results;
    for (int result = 0; result < std::ssize(ir::call_of(node).results); ++result) {
      results.push_back(ir::sibling_of(node, result));
    }
    for (const Value& result : run->second) {
      results[result.as<ir::Routine>()->result] = result;
    }
    if (ir::call_of(node).continues) {
      groups_.back().destination = results.front();
      groups_.back().base = ir::storage_for(node.input(0));
    }
  }

  void store_parts(const Value& concat, int axis) {
    Expr start = 0;
    for (const Value& part : concat->inputs) {
      Shape place = coordinates_of(part.shape());
      place[axis] = place[axis] + start;
      open_group(copy_of(part), concat, place);
      start = start + part.size(axis);
    }
  }

  void open_scatter(const Value& scatter, const ir::Scatter& op) {
    open_group(copy_of(scatter.input(1)), scatter, op.index);
    Group& group = groups_.back();
    group.anchor = scatter;
    group.base = ir::without_reshape(scatter.input(0));
    must_store_.insert(group.base.node());
    overwriters_.emplace(group.base.node(), groups_.size() - 1);
    group.reads.push_back(group.base);
    if (scatter->inputs.size() > 2) {
      ask(scatter.input(2), {groups_.size() - 1, coordinates_of(group.value.shape())});
    }
  }

  // Pooling windows and the like. A reduction whose result goes back along its row, as in a norm, stays one.
  bool should_unroll(const Value& node, const std::vector<Request>& requests) const {
    if (node.as<ir::Reduce>() == nullptr || !enabled("unroll-reductions") || !has_many_short_rows(node)) {
      return false;
    }
    return std::ranges::none_of(requests, [&](const Request& request) {
      const std::optional<Rows> rows = rows_for(node, request);
      return rows && rows->rank < groups_[request.group].value.rank();
    });
  }

  // Whether `node` reads a part of something that a scatter has overwritten by the time of a request. Putting
  // the part aside then saves a copy of the whole.
  bool outlives_its_source(const Value& node, const std::vector<Request>& requests) const {
    const auto* view = node.as<ir::Reindex>();
    if (view == nullptr && node.as<ir::Gather>() == nullptr) {
      return false;
    }
    const Value& source = ir::base_of(node.input(0));
    const auto overwriter = overwriters_.find(source.node());
    if (overwriter == overwriters_.end() ||
        provably_less_equal(element_count(source.shape()), element_count(node.shape()))) {
      return false;
    }
    return std::ranges::any_of(requests, [&](const Request& request) {
      if (request.group != overwriter->second || view == nullptr) {
        return request.group <= overwriter->second;  // Groups are made last first.
      }
      return flatten(substitute_variables(view->index, request.index), source.shape()) !=
             groups_[request.group].position;
    });
  }

  bool can_inline(const Value& node, const std::vector<Request>& requests) const {
    if (outlives_its_source(node, requests) ||
        (requests.size() == 1 && crosses_rows(node, requests[0].index, groups_[requests[0].group], sizes_))) {
      return false;
    }
    if (ir::is_free(node)) {
      return true;
    }
    if (!enabled("fusion") || is_always_stored(node)) {
      return false;
    }
    if (cheap_.contains(node.node()) || is_padding(node)) {
      return true;
    }

    const Request& first = requests.front();
    const auto elsewhere = [&](const Request& request) { return request.group != first.group; };
    if (std::ranges::any_of(requests, elsewhere) || node_counts_[first.group] >= kMostNodesInGroup) {
      return false;
    }
    if (node.as<ir::Reduce>() != nullptr && !unrolled_.contains(node.node())) {
      return requests.size() == 1 && rows_for(node, first).has_value();
    }
    if (takes_epilogue(node)) {
      const std::optional<Request> pair = first_of_pair(node, requests);
      return pair ? can_anchor(halve_columns(node.shape()), *pair)
                  : requests.size() == 1 && can_anchor(node.shape(), first);
    }
    if (node.as<ir::Matmul>() != nullptr) {
      return false;
    }
    std::vector<Shape> indices;
    std::ranges::transform(requests, std::back_inserter(indices), &Request::index);
    return is_tiny(domains_[first.group], requests.size()) ||
           is_hardly_recomputed(node, indices, domains_[first.group]);
  }

  // The rows that the group would work on with this reduction inside, if each result is then computed once.
  std::optional<Rows> rows_for(const Value& reduce, const Request& request) const {
    const Group& group = groups_[request.group];
    const std::span<const Expr> shape = group.value.shape();
    auto rank = static_cast<size_t>(leading_axes_used(request.index));
    if (group.anchor || rank > shape.size()) {
      return std::nullopt;
    }
    while (rank < shape.size() && shape[rank] == 1) {
      ++rank;
    }
    const Rows rows{static_cast<int>(rank), reduce.input(0).size(-1)};
    const bool fits = (rank == shape.size() || element_count(shape.subspan(rank)) == rows.length) &&
                      provably_less_equal(element_count(shape.first(rank)), element_count(reduce.shape()));
    return fits && group.rows.value_or(rows) == rows ? std::optional(rows) : std::nullopt;
  }

  bool can_anchor(const Shape& products, const Request& request) const {
    const Group& group = groups_[request.group];
    const Shape& shape = group.value.shape();
    return !group.anchor && !group.rows && element_count(shape) == element_count(products) &&
           ir::invert_position(flatten(request.index, products), shape, 0).has_value();
  }

  // Makes `node` part of a group, which then needs the node's inputs.
  void absorb(const Value& node, const Request& request) {
    Group& group = groups_[request.group];
    if (!ir::is_free(node)) {
      group.origins.push_back(node->origin);
      ++node_counts_[request.group];
    }

    if (unrolled_.contains(node.node())) {
      for (const Shape& index : unrolled_indices(node, request.index)) {
        ask(node.input(0), {request.group, index});
      }
    } else if (node.as<ir::Reduce>() != nullptr) {
      absorb_reduction(node, request);
    } else if (node.as<ir::Scan>() != nullptr || node.as<ir::Argsort>() != nullptr) {
      group.anchor = node;
      ask(node.input(0), request);
      if (node.as<ir::Argsort>() != nullptr) {
        must_store_.insert(ir::base_of(node.input(0)).node());  // Keys must be rounded, and cheap to read.
      }
    } else if (takes_epilogue(node) || node.as<ir::Matmul>() != nullptr ||
               node.as<ir::GroupedMatmul>() != nullptr || node.as<ir::Attention>() != nullptr) {
      absorb_anchor(node, request);
    } else if (node.as<ir::Routine>() != nullptr) {
      group.anchor = node;
      for (const Value& input : node->inputs) {
        if (const Value storage = ir::storage_for(input)) {
          read_stored(storage, group);
        }
      }
    } else if (node.as<ir::Gather>() != nullptr) {
      read_from_memory(node.input(0), group);
      for (const Value& positions : std::span(node->inputs).subspan(1)) {
        ask(positions, request);
      }
    } else {
      const std::vector<Access> accesses = accesses_of(node, request.index);
      for (size_t input = 0; input < accesses.size(); ++input) {
        ask(node->inputs[input], {request.group, accesses[input].index});
      }
    }
  }

  void absorb_reduction(const Value& reduce, const Request& request) {
    Group& group = groups_[request.group];
    group.rows = rows_for(reduce, request);
    CASTIRON_ASSERT(group.rows.has_value());
    const size_t rank = group.rows->rank;
    Shape& domain = domains_[request.group];
    if (rank == domain.size()) {
      domain.push_back(group.rows->length);
    }
    const Shape coordinates = coordinates_of(domain);
    Shape index = request.index;
    index.push_back(flatten(std::span(coordinates).subspan(rank), std::span(domain).subspan(rank)));
    ask(reduce.input(0), {request.group, index});
  }

  void absorb_anchor(const Value& anchor, const Request& request) {
    Group& group = groups_[request.group];
    group.anchor = anchor;
    group.anchor_position = flatten(request.index, group.anchor_shape());
    const bool has_mask = anchor.as<ir::Attention>() != nullptr && anchor->inputs.size() > 3;
    for (int position = 0; position < std::ssize(anchor->inputs); ++position) {
      if (!has_mask || position != 3) {
        read_from_memory(anchor.input(position), group);
      }
    }
    if (has_mask) {
      domains_[request.group] = anchor.input(3).shape();
      ask(anchor.input(3), {request.group, coordinates_of(anchor.input(3).shape())});
    }
  }

  void read_from_memory(const Value& operand, Group& group) { read_stored(ir::base_of(operand), group); }

  void read_stored(const Value& node, Group& group) {
    must_store_.insert(node.node());
    group.reads.push_back(node);
    group.reads_elsewhere.push_back(node);
  }

  void ask(const Value& node, const Request& request) {
    std::vector<Request>& requests = requests_[node.node()];
    if (std::ranges::find(requests, request) == requests.end()) {
      requests.push_back(request);
    }
  }

  std::span<const int64_t> sizes_;
  std::vector<Value> nodes_;
  std::unordered_set<const ir::Node*> cheap_;
  std::map<Value, std::vector<Value>> runs_;
  std::unordered_set<const ir::Node*> must_store_;
  std::unordered_set<const ir::Node*> unrolled_;
  std::unordered_map<const ir::Node*, size_t> overwriters_;  ///< The last group to scatter into a node.
  std::unordered_map<const ir::Node*, std::vector<Request>> requests_;

  // One entry for each group.
  std::vector<Group> groups_;
  std::vector<Shape> domains_;  ///< The value's axes, then the row's if a reduction adds one.
  std::vector<int> node_counts_;
};

}  // namespace

Fusion fuse(const ir::Graph& graph, std::span<const int64_t> typical_sizes) {
  return Fuser(graph, typical_sizes).run();
}

}  // namespace castiron
