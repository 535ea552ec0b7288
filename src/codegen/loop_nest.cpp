#include "codegen/loop_nest.h"

#include <algorithm>

namespace castiron {
namespace {

LoopNest split_after(const Group& group, int row_axes) {
  const std::span<const Expr> shape = group.value.shape();
  return {row_axes, element_count(shape.first(row_axes)), element_count(shape.subspan(row_axes))};
}

bool steps_evenly(const Group& group, const Schedule& schedule, const LoopNest& nest) {
  const Point point = nest.point(group, Expr::variable(0, nest.rows), Expr::variable(1, nest.columns));
  return std::ranges::all_of(
      lower_group(group, schedule, point).instructions,
      [](const Instruction& instruction) { return coefficient_of(instruction.index, 1).has_value(); });
}

}  // namespace

Point LoopNest::point(const Group& group, const Expr& row, const Expr& column) const {
  const std::span<const Expr> shape = group.value.shape();
  Shape coordinates = unflatten(row, shape.first(row_axes));
  const Shape along_row = unflatten(column, shape.subspan(row_axes));
  coordinates.insert(coordinates.end(), along_row.begin(), along_row.end());
  return {coordinates, column};
}

LoopNest choose_loop_nest(const Group& group, const Schedule& schedule) {
  if (group.rows) {
    LoopNest nest = split_after(group, group.rows->rank);
    nest.columns = group.rows->length;
    return nest;
  }
  LoopNest nest = split_after(group, 0);
  for (int row_axes = 1; row_axes < group.value.rank(); ++row_axes) {
    const LoopNest shorter = split_after(group, row_axes);
    if (shorter.columns == 1 || steps_evenly(group, schedule, nest)) {
      break;
    }
    nest = shorter;
  }
  return nest;
}

}  // namespace castiron
