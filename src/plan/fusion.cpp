// Nodes are visited from the results backwards, so that when a node's turn comes, every group that needs it
// has said which of its elements it wants. Then the node either joins those groups or is stored.
#include "plan/fusion.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/switches.h"
#include "ir/index_analysis.h"
#include "plan/access.h"
#include "plan/recomputation.h"

namespace castiron {
namespace {

using ir::Value;

// Bounds the size of a kernel, and the depth to which its body recurses.
constexpr int kMostNodesInGroup = 256;
// An inlined concatenation reads every part for every element.
constexpr size_t kMostInlinedParts = 4;

struct Request {
  size_t group = 0;
  Shape index;  ///< In the variables of the group's domain.

  bool operator==(const Request&) const = default;
};

class Fuser {
 public:
  explicit Fuser(const ir::Graph& graph) : nodes_(ir::sorted_nodes(graph)), cheap_(cheap_nodes(nodes_)) {
    for (const Value& result : ir::results_of(graph)) {
      must_store_.insert(result.node());
    }
  }

  std::vector<Group> run() {
    for (const Value& node : std::views::reverse(nodes_)) {
      visit(node);
    }
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  void visit(const Value& node) {
    const std::vector<Request> requests = std::move(requests_[node.node()]);
    const bool is_source = node.as<ir::Source>() != nullptr;
    if (!is_source && !must_store_.contains(node.node()) && can_inline(node, requests)) {
      for (const Request& request : requests) {
        absorb(node, request);
      }
      return;
    }

    for (const Request& request : requests) {
      groups_[request.group].reads.push_back(node);
    }
    if (const auto* concat = node.as<ir::Concat>();
        concat != nullptr && node->inputs.size() > kMostInlinedParts) {
      store_parts(node, concat->axis);
    } else if (!is_source) {
      open_group(node, node, coordinates_of(node.shape()));
    }
  }

  void open_group(const Value& value, const Value& destination, const Shape& place) {
    Group& group = groups_.emplace_back();
    group.value = value;
    group.destination = destination;
    group.position = flatten(place, destination.shape());
    domains_.push_back(value.shape());
    node_counts_.push_back(0);
    absorb(value, {groups_.size() - 1, coordinates_of(value.shape())});
  }

  void store_parts(const Value& concat, int axis) {
    Expr start = 0;
    for (const Value& part : concat->inputs) {
      Shape place = coordinates_of(part.shape());
      place[axis] = place[axis] + start;
      const Value copy(ir::Stored{}, part.dtype(), part.shape(), {part});
      ir::set_origin(copy, concat->origin);
      open_group(copy, concat, place);
      start = start + part.size(axis);
    }
  }

  bool can_inline(const Value& node, const std::vector<Request>& requests) const {
    if (ir::is_free(node)) {
      return true;
    }
    if (!enabled("fusion") || node.as<ir::Stored>() != nullptr || node.as<ir::Attention>() != nullptr ||
        (node.as<ir::Concat>() != nullptr && node->inputs.size() > kMostInlinedParts)) {
      return false;
    }
    if (cheap_.contains(node.node())) {
      return true;
    }

    const Request& first = requests.front();
    const auto elsewhere = [&](const Request& request) { return request.group != first.group; };
    if (std::ranges::any_of(requests, elsewhere) || node_counts_[first.group] >= kMostNodesInGroup) {
      return false;
    }
    if (node.as<ir::Reduce>() != nullptr) {
      return requests.size() == 1 && rows_for(node, first).has_value();
    }
    if (const auto* matmul = node.as<ir::Matmul>()) {
      return matmul->fused && requests.size() == 1 && can_anchor(node, first);
    }
    return is_tiny(domains_[first.group], requests.size()) ||
           (requests.size() == 1 && is_hardly_recomputed(node, first.index, domains_[first.group]));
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

  bool can_anchor(const Value& matmul, const Request& request) const {
    const Group& group = groups_[request.group];
    const Shape& shape = group.value.shape();
    return !group.anchor && !group.rows && element_count(shape) == element_count(matmul.shape()) &&
           ir::invert_position(flatten(request.index, matmul.shape()), shape, 0).has_value();
  }

  // Makes `node` part of a group, which then needs the node's inputs.
  void absorb(const Value& node, const Request& request) {
    Group& group = groups_[request.group];
    if (!ir::is_free(node)) {
      group.origins.push_back(node->origin);
      ++node_counts_[request.group];
    }

    if (node.as<ir::Reduce>() != nullptr) {
      absorb_reduction(node, request);
    } else if (node.as<ir::Matmul>() != nullptr || node.as<ir::Attention>() != nullptr) {
      absorb_anchor(node, request);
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
    group.anchor_position = flatten(request.index, anchor.shape());
    const bool has_mask = anchor.as<ir::Attention>() != nullptr && anchor->inputs.size() > 3;
    for (const Value& operand : std::span(anchor->inputs).first(anchor->inputs.size() - (has_mask ? 1 : 0))) {
      read_from_memory(operand, group);
    }
    if (has_mask) {
      domains_[request.group] = anchor.input(3).shape();
      ask(anchor.input(3), {request.group, coordinates_of(anchor.input(3).shape())});
    }
  }

  void read_from_memory(const Value& operand, Group& group) {
    must_store_.insert(ir::base_of(operand).node());
    group.reads.push_back(ir::base_of(operand));
  }

  void ask(const Value& node, const Request& request) {
    std::vector<Request>& requests = requests_[node.node()];
    if (std::ranges::find(requests, request) == requests.end()) {
      requests.push_back(request);
    }
  }

  std::vector<Value> nodes_;
  std::unordered_set<const ir::Node*> cheap_;
  std::unordered_set<const ir::Node*> must_store_;
  std::unordered_map<const ir::Node*, std::vector<Request>> requests_;

  // One entry for each group.
  std::vector<Group> groups_;
  std::vector<Shape> domains_;  ///< The value's axes, then the row's if a reduction adds one.
  std::vector<int> node_counts_;
};

}  // namespace

std::vector<Group> fuse(const ir::Graph& graph) {
  return Fuser(graph).run();
}

}  // namespace castiron
