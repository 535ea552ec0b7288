#pragma once

#include "ir/builder.h"

namespace castiron::ir {

/// A scatter whose positions along each line are known to differ, which spares a GPU from sorting them.
inline Value scatter_apart(const Value& base, int axis, const Value& positions, const Value& updates) {
  Value result = scatter(base, axis, positions, updates);
  const auto* op = result.as<Scatter>();
  if (op == nullptr || result == base) {
    return result;
  }
  Scatter apart = *op;
  apart.repeats = Scatter::Repeats::None;
  return {apart, result.dtype(), result.shape(), result->inputs};
}

}  // namespace castiron::ir
