// Which elements of its inputs an element of a node is made from. Fusion and loop bodies must agree on this.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace castiron {

struct Access {
  Shape index;
  /// For a Concat or Overwrite: 1 where this input provides the element, unless a later one does. Elsewhere
  /// the index is clamped into range, so that it is always safe to read.
  Expr applies = 1;
};

/// One access for each input of a Reindex, Elementwise, Concat, Overwrite or Stored node read at `index`.
std::vector<Access> accesses_of(const ir::Value& node, const Shape& index);

/// The elements of its input that a Reduce of static length combines at `index`.
std::vector<Shape> unrolled_indices(const ir::Value& reduce, const Shape& index);

}  // namespace castiron
