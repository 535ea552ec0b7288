// The two halves of Attention, spelled out as matmuls.
#pragma once

#include "ir/graph.h"

namespace castiron::ir {

/// What Attention takes the softmax of: [batch, heads, queries, keys], in the compute type. `bias` is
/// optional.
Value attention_scores(const Value& q, const Value& k, const Value& bias, const Attention& options);

/// Attention's result in the compute type, given the softmax of those scores in that type or in v's.
Value mix_values(const Value& weights, const Value& v);

}  // namespace castiron::ir
