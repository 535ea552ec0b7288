// Both back ends run a group without an anchor as rows of columns.
#pragma once

#include "codegen/body.h"

namespace castiron {

struct LoopNest {
  int row_axes = 0;  ///< How many leading axes of the group's value pick the row.
  Expr rows;
  Expr columns;

  Point point(const Group& group, const Expr& row, const Expr& column) const;
};

/// Reductions dictate the rows. Without any, rows are as long as they can be while every access steps evenly
/// along them, which is what lets them be vectorised.
LoopNest choose_loop_nest(const Group& group, const Schedule& schedule);

}  // namespace castiron
