#pragma once

#include "ir/graph.h"

namespace castiron::ir {

/// An operand of Attention as [batch * heads, tokens, width], in its compute type. Grouped heads repeat.
Value by_head(const Value& x, const Expr& heads);

/// What Attention takes the softmax of: [batch, heads, queries, keys], in the compute type. `bias` is
/// optional.
Value attention_scores(const Value& q, const Value& k, const Value& bias, const Attention& options);

}  // namespace castiron::ir
