#pragma once

#include "ir/builder.h"

namespace castiron::ir {

/// `x` in reverse order along `axis`.
inline Value flip(const Value& x, int axis) {
  Shape index = coordinates_of(x.shape());
  index[axis] = x.size(axis) - 1 - index[axis];
  return reindex(x, x.shape(), index);
}

}  // namespace castiron::ir
