#include "import/mixed_precision.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/index_analysis.h"

namespace castiron {
namespace {

using ir::Value;

DType half_type_named(const std::string& name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype || !is_half(*dtype)) {
    fail("autocast is to float16 or bfloat16, but {} was asked for.", name);
  }
  return *dtype;
}

/// How many terms the node's sums have. Empty unless it is a matmul, a convolution or an attention.
Shape depths_of(const Value& node) {
  if (node.as<ir::Matmul>() != nullptr) {
    return {node.input(0).size(2)};
  }
  if (node.as<ir::Convolution>() != nullptr) {
    const Shape& weight = node.input(1).shape();
    return {element_count(Shape(weight.begin() + 1, weight.end()))};
  }
  if (node.as<ir::Attention>() != nullptr) {
    return {node.input(1).size(1), node.input(1).size(3)};
  }
  return {};
}

/// The inputs that take the half type. An attention's mask does not: its large values would overflow.
std::span<const Value> operands_of(const Value& node) {
  constexpr size_t kQueriesKeysAndValues = 3;
  const std::span<const Value> inputs = node->inputs;
  return node.as<ir::Attention>() != nullptr ? inputs.first(kQueriesKeysAndValues) : inputs;
}

bool only_moves_elements(const Value& node) {
  return node.as<ir::Reindex>() != nullptr || node.as<ir::Concat>() != nullptr;
}

class Narrower {
 public:
  Narrower(const ir::Graph& graph, const Autocast& options)
      : dtype_(half_type_named(options.dtype)),
        excluded_(options.excluded_nodes.begin(), options.excluded_nodes.end()),
        max_depth_(options.max_depth) {
    for (const Value& node : ir::sorted_nodes(graph)) {
      classify(node);
    }
  }

  Value rewritten(const Value& node, const Value& original) {
    if (runs_in_half(original)) {
      return ir::widen(on_half_operands(node));
    }
    return held_in_half_.contains(original) ? ir::widen(narrow(node)) : node;
  }

 private:
  bool may_round(const Value& node) const {
    return node.dtype() == DType::Float32 && !excluded_.contains(node->origin);
  }

  bool runs_in_half(const Value& node) const {
    const Shape depths = depths_of(node);
    const auto is_shallow = [&](const Expr& depth) {
      return !max_depth_ || provably_less_equal(depth, *max_depth_);
    };
    return !depths.empty() && may_round(node) && node.input(0).dtype() == DType::Float32 &&
           std::ranges::all_of(depths, is_shallow);
  }

  /// An operand that follows from half results and weights alone, as in conv-norm-relu, is kept only in half
  /// for its other readers too. One that a float32 activation feeds, such as a residual stream, is not.
  void classify(const Value& node) {
    const auto is_fixed = [&](const Value& input) { return fixed_.contains(input); };
    const auto follows = [&](const Value& input) { return is_fixed(input) || from_halves_.contains(input); };
    const auto* source = node.as<ir::Source>();
    if (runs_in_half(node)) {
      from_halves_.insert(node);
      for (const Value& operand : operands_of(node)) {
        if (from_halves_.contains(ir::base_of(operand))) {
          held_in_half_.insert(ir::base_of(operand));
        }
      }
    } else if (source != nullptr ? source->buffer.space == Space::Weight
                                 : std::ranges::all_of(node->inputs, is_fixed)) {
      fixed_.insert(node);
    } else if ((node.as<ir::Elementwise>() != nullptr || only_moves_elements(node)) && may_round(node) &&
               std::ranges::all_of(node->inputs, follows)) {
      from_halves_.insert(node);
    }
  }

  Value on_half_operands(const Value& node) {
    std::vector<Value> inputs = node->inputs;
    std::ranges::transform(operands_of(node), inputs.begin(), [&](const Value& x) { return narrow(x); });
    return {node->op, dtype_, node.shape(), std::move(inputs)};
  }

  /// The cast goes behind views, so that it meets the widening of an earlier result and cancels.
  Value narrow(const Value& value) {
    if (const auto found = narrowed_.find(value); found != narrowed_.end()) {
      return found->second;
    }
    Value result;
    if (const auto* view = value.as<ir::Reindex>()) {
      result = ir::reindex(narrow(value.input(0)), value.shape(), view->index);
    } else if (const auto* join = value.as<ir::Concat>()) {
      std::vector<Value> parts;
      for (const Value& part : value->inputs) {
        parts.push_back(narrow(part));
      }
      result = ir::concat(parts, join->axis);
    } else if (ir::is_widening(value) && value.input(0).dtype() == dtype_) {
      result = value.input(0);
    } else {
      result = ir::cast(value, dtype_);
    }
    ir::set_origin(result, value->origin);
    return narrowed_.emplace(value, result).first->second;
  }

  DType dtype_;
  std::set<std::string> excluded_;
  std::optional<int64_t> max_depth_;
  std::set<Value> fixed_;
  std::set<Value> from_halves_;
  std::set<Value> held_in_half_;
  std::map<Value, Value> narrowed_;
};

}  // namespace

ir::Graph with_mixed_precision(const ir::Graph& graph, const Autocast& options) {
  Narrower narrower(graph, options);
  return ir::rewrite(
      graph, [&](const Value& node, const Value& original) { return narrower.rewritten(node, original); });
}

}  // namespace castiron
