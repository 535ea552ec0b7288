#include "base/shape.h"

#include <algorithm>

namespace castiron {

Expr element_count(std::span<const Expr> shape) {
  Expr count = 1;
  for (const Expr& size : shape) {
    count = count * size;
  }
  return count;
}

bool is_static(std::span<const Expr> shape) {
  return std::ranges::all_of(shape, [](const Expr& size) { return size.constant().has_value(); });
}

Shape dense_strides(std::span<const Expr> shape) {
  Shape strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(element_count(shape.subspan(axis + 1)));
  }
  return strides;
}

Shape coordinates_of(std::span<const Expr> shape) {
  Shape coordinates;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    coordinates.push_back(Expr::variable(axis, shape[axis]));
  }
  return coordinates;
}

Expr flatten(std::span<const Expr> coordinates, std::span<const Expr> shape) {
  Expr position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position = rejoin(position * shape[axis] + coordinates[axis]);
  }
  return position;
}

Shape unflatten(const Expr& position, std::span<const Expr> shape) {
  Shape coordinates(shape.size());
  if (shape.empty() || element_count(shape) == 0) {
    return coordinates;
  }
  Expr outer = position;
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    coordinates[axis] = mod(outer, shape[axis]);
    outer = floor_div(outer, shape[axis]);
  }
  coordinates[0] = shape[0] == 1 ? Expr(0) : outer;
  return coordinates;
}

Shape substitute_variables(std::span<const Expr> exprs, std::span<const Expr> values) {
  Shape substituted;
  for (const Expr& expr : exprs) {
    substituted.push_back(substitute_variables(expr, values));
  }
  return substituted;
}

std::string to_string(std::span<const Expr> shape, std::span<const std::string> size_names) {
  std::string text;
  for (const Expr& size : shape) {
    text += (text.empty() ? "" : ", ") + to_string(size, size_names);
  }
  return "[" + text + "]";
}

}  // namespace castiron
