// A query's key range is one int64: bits 0 to 30 hold its first key, bit 31 whether the bias is anything but
// zero within the range, and the upper half the key after its last. Layers that share a mask share its
// ranges.
#include <limits>

#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/mask_analysis.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::ReduceOp;
using ir::ScalarOp;
using ir::Value;

constexpr int kHeadAxis = 1;
constexpr int kQueryAxis = 2;
// This many keys are one step of a kernel, so there is nothing to skip.
constexpr int64_t kKeysInOneStep = 128;

struct KeyRanges {
  Value first;
  Value end;
  Value is_biased;
};

bool is_causal(const KeyBound& bound) {
  return bound.end && ir::as_expr(bound.end) == Expr::variable(kQueryAxis, bound.end.size(kQueryAxis)) + 1;
}

Value all_of(const std::vector<Value>& conditions) {
  Value all = ir::constant(1.0, DType::Bool);
  for (const Value& condition : conditions) {
    all = ir::elementwise(ScalarOp::And, {all, condition});
  }
  return all;
}

Value bias_of(const MaskParts& parts, DType dtype) {
  return ir::where(all_of(parts.conditions), parts.rest ? parts.rest : ir::constant(0.0, dtype),
                   ir::constant(-std::numeric_limits<double>::infinity(), dtype));
}

// `value` with size 1 along each of its first `axes` axes that it is broadcast over.
Value distinct_part(const Value& value, int axes) {
  Shape shape = value.shape();
  for (int axis = 0; axis < axes; ++axis) {
    shape[axis] = ir::varies_along(value, axis) ? shape[axis] : 1;
  }
  return ir::reindex(value, shape, coordinates_of(shape));
}

KeyRanges ranges_within(const std::vector<KeyBound>& bounds, const Expr& keys, bool is_biased) {
  Value first = ir::iota(0);
  Value end = ir::iota(keys);
  for (const KeyBound& bound : bounds) {
    first = bound.first ? ir::elementwise(ScalarOp::Maximum, {first, bound.first}) : first;
    end = bound.end ? ir::elementwise(ScalarOp::Minimum, {end, bound.end}) : end;
  }
  return {ir::elementwise(ScalarOp::Minimum, {first, ir::iota(keys)}),
          ir::elementwise(ScalarOp::Maximum, {end, ir::iota(0)}),
          ir::constant(is_biased ? 1.0 : 0.0, DType::Bool)};
}

// Finds the ranges by looking at every element of a bias.
KeyRanges measure_ranges(const Value& whole_bias) {
  const Value bias = distinct_part(whole_bias, kKeyAxis);
  const Expr& keys = bias.size(kKeyAxis);
  const Value key = ir::iota(Expr::variable(kKeyAxis, keys), bias.shape());
  const auto bias_is = [&](double number) {
    return ir::elementwise(ScalarOp::Equal, {bias, ir::constant(number, bias.dtype())});
  };
  const Value is_hidden = bias_is(-std::numeric_limits<double>::infinity());
  const Value first = ir::reduce(ReduceOp::Minimum, ir::where(is_hidden, ir::iota(keys), key), {kKeyAxis});
  const Value end =
      ir::reduce(ReduceOp::Maximum, ir::where(is_hidden, ir::iota(0), key + ir::iota(1)), {kKeyAxis});
  const Value zeros = ir::reduce(ReduceOp::Sum, ir::cast(bias_is(0), DType::Int64), {kKeyAxis});
  return {first, end, ir::elementwise(ScalarOp::Less, {zeros, end - first})};
}

// Gives [batch, heads, queries] for a bias of `shape`.
Value pack(const KeyRanges& ranges, const Shape& shape) {
  const Value packed = ranges.first + ir::cast(ranges.is_biased, DType::Int64) * ir::iota(int64_t{1} << 31) +
                       ranges.end * ir::iota(int64_t{1} << 32);
  const Value stored = ir::stored(distinct_part(packed, packed.rank()));
  const Shape rows(shape.begin(), shape.begin() + kKeyAxis);
  return ir::reshape(ir::broadcast(stored, {rows[0], rows[1], rows[2], 1}), rows);
}

// A look at every element pays only where the heads share them.
bool is_worth_measuring(const Value& bias) {
  return !ir::varies_along(bias, kHeadAxis) && ir::varies_along(bias, kKeyAxis);
}

Value find_key_ranges(const Value& attention) {
  ir::Attention options = *attention.as<ir::Attention>();
  const Shape& shape = attention.input(3).shape();
  const DType dtype = attention.input(3).dtype();
  const bool can_skip = !provably_less_equal(shape[kKeyAxis], kKeysInOneStep);

  const MaskParts parts = split_mask(attention.input(3));
  MaskParts not_causal{{}, parts.rest};
  MaskParts not_bounds{{}, parts.rest};
  std::vector<KeyBound> bounds;
  for (const Value& condition : parts.conditions) {
    const std::optional<KeyBound> bound = as_key_bound(condition);
    if (bound && is_causal(*bound)) {
      options.causal = true;
      continue;
    }
    not_causal.conditions.push_back(condition);
    if (bound && can_skip) {
      bounds.push_back(*bound);
    } else {
      not_bounds.conditions.push_back(condition);
    }
  }

  const auto whole_bias = [&](const MaskParts& mask) { return ir::broadcast(bias_of(mask, dtype), shape); };
  const Value bias = whole_bias(not_bounds);
  const Value conditions_alone = whole_bias({not_causal.conditions, {}});
  const bool is_biased = !not_bounds.conditions.empty() || parts.rest;
  std::optional<KeyRanges> ranges;
  if (can_skip && is_biased && is_worth_measuring(whole_bias(not_causal))) {
    ranges = measure_ranges(whole_bias(not_causal));
  } else if (can_skip && !not_bounds.conditions.empty() && is_worth_measuring(conditions_alone)) {
    ranges = measure_ranges(conditions_alone);
    ranges->is_biased = ir::constant(1.0, DType::Bool);
  } else if (!bounds.empty()) {
    ranges = ranges_within(bounds, shape[kKeyAxis], is_biased);
  }

  std::vector<Value> inputs = attention->inputs;
  if (!ranges) {
    return ir::attention(inputs[0], inputs[1], inputs[2], bias, options);
  }
  inputs[3] = bias;
  inputs.push_back(pack(*ranges, shape));
  return {options, attention.dtype(), attention.shape(), inputs};
}

}  // namespace

ir::Graph find_key_ranges(const ir::Graph& graph) {
  return ir::rewrite(graph, [](const Value& node, const Value&) {
    return node.as<ir::Attention>() != nullptr && node->inputs.size() == 4 ? find_key_ranges(node) : node;
  });
}

}  // namespace castiron
