// Both back ends run loops, reductions and scatters as rows of columns.
#pragma once

#include "codegen/body.h"

namespace castiron {

struct LoopNest {
  int row_axes = 0;  ///< How many leading axes of the group's value pick the row.
  Expr rows;
  Expr columns;
  /// Of a scatter whose elements can meet: the length of its axis, which comes between rows and columns.
  std::optional<Expr> steps = {};

  Point point(const Group& group, const Expr& row, const Expr& column, const Expr& step = 0) const;
};

/// Reductions dictate the rows. Without any, rows are as long as they can be while every access steps evenly
/// along them, which is what lets them be vectorised.
LoopNest choose_loop_nest(const Group& group, const Schedule& schedule);

/// For Kernel::kind.
std::string_view kind_of_loop(const Group& group);

}  // namespace castiron
