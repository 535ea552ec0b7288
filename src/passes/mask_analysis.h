// Takes apart an attention's bias[batch, heads, queries, keys], by looking at the ops that make it.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace castiron {

constexpr int kKeyAxis = 3;

/// The bias is -inf wherever a condition is false, and otherwise `rest`, or zero if that is empty.
struct MaskParts {
  std::vector<ir::Value> conditions;
  ir::Value rest;
};

MaskParts split_mask(const ir::Value& bias);

/// `key >= first` or `key < end`, with an int64 bound that is the same for all keys. The other is empty.
struct KeyBound {
  ir::Value first;
  ir::Value end;
};

/// The bound that a condition is proved to be, if any.
std::optional<KeyBound> as_key_bound(const ir::Value& condition);

}  // namespace castiron
