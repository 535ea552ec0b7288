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

Point LoopNest::point(const Group& group, const Expr& row, const Expr& column, const Expr& step) const {
  const std::span<const Expr> shape = group.value.shape();
  Shape coordinates = unflatten(row, shape.first(row_axes));
  if (steps) {
    coordinates.push_back(step);
  }
  const Shape along_row = unflatten(column, shape.subspan(coordinates.size()));
  coordinates.insert(coordinates.end(), along_row.begin(), along_row.end());
  return {coordinates, column};
}

LoopNest choose_loop_nest(const Group& group, const Schedule& schedule) {
  if (const auto* scatter = group.destination.as<ir::Scatter>();
      scatter != nullptr && scatter->repeats != ir::Scatter::Repeats::None) {
    LoopNest nest = split_after(group, scatter->axis);
    nest.columns = split_after(group, scatter->axis + 1).columns;
    nest.steps = group.value.size(scatter->axis);
    return nest;
  }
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

std::string_view kind_of_loop(const Group& group) {
  if (group.base) {
    return "scatter";
  }
  return group.rows ? "reduction" : "loop";
}

}  // namespace castiron
