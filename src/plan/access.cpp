#include "plan/access.h"

namespace castiron {
namespace {

// Reads `part`, which sits at positions start, start + step, ... of `axis`.
Access access_part(const ir::Value& part, Shape index, int axis, const Expr& start, const Expr& step) {
  const Expr distance = index[axis] - start;
  const Expr position = floor_div(distance, step);
  const Expr inside = min(is_less(-1, position), is_less(position, part.size(axis)));
  index[axis] = min(max(position, 0), part.size(axis) - 1);
  return {index, min(inside, is_equal(mod(distance, step), 0))};
}

}  // namespace

std::vector<Access> accesses_of(const ir::Value& node, const Shape& index) {
  if (const auto* view = node.as<ir::Reindex>()) {
    return {{substitute_variables(view->index, index)}};
  }
  if (const auto* overwrite = node.as<ir::Overwrite>()) {
    return {{index}, access_part(node.input(1), index, overwrite->axis, overwrite->start, overwrite->step)};
  }
  if (const auto* concat = node.as<ir::Concat>()) {
    std::vector<Access> accesses;
    Expr start = 0;
    for (const ir::Value& part : node->inputs) {
      accesses.push_back(access_part(part, index, concat->axis, start, 1));
      start = start + part.size(concat->axis);
    }
    return accesses;
  }
  return std::vector<Access>(node->inputs.size(), {index});
}

std::vector<Shape> unrolled_indices(const ir::Value& reduce, const Shape& index) {
  std::vector<Shape> indices(reduce.input(0).size(-1).offset(), index);
  for (int64_t column = 0; column < std::ssize(indices); ++column) {
    indices[column].emplace_back(column);
  }
  return indices;
}

}  // namespace castiron
