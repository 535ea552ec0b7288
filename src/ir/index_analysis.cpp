#include "ir/index_analysis.h"

#include <algorithm>

namespace castiron::ir {

std::optional<Shape> strides_in(const Expr& position, size_t rank) {
  Shape strides;
  for (size_t axis = 0; axis < rank; ++axis) {
    const std::optional<Expr> stride = coefficient_of(position, static_cast<int>(axis));
    if (!stride || !symbols_in(*stride, Atom::Kind::Variable).empty()) {
      return std::nullopt;
    }
    strides.push_back(*stride);
  }
  return strides;
}

const Value& base_of(const Value& value) {
  return value.as<Reindex>() != nullptr ? value.input(0) : value;
}

std::optional<Expr> as_expr(const Value& value) {
  if (const auto* counter = value.as<Iota>()) {
    return counter->value;
  }
  const auto* uniform = value.as<Constant>();
  if (uniform != nullptr && value.dtype() == DType::Int64) {
    return std::get<int64_t>(uniform->value);
  }
  return std::nullopt;
}

bool is_widening(const Value& value) {
  const auto* op = value.as<Elementwise>();
  return op != nullptr && op->op == ScalarOp::Convert && value.dtype() == DType::Float32;
}

bool is_free(const Value& value) {
  return value->inputs.empty() || value.as<Reindex>() != nullptr || is_widening(value);
}

bool varies_along(const Value& value, int axis) {
  if (const auto* counter = value.as<Iota>()) {
    return depends_on(counter->value, axis);
  }
  if (const auto* view = value.as<Reindex>()) {
    return std::ranges::any_of(view->index,
                               [&](const Expr& coordinate) { return depends_on(coordinate, axis); });
  }
  return value.as<Constant>() == nullptr && value.size(axis) != 1;
}

std::optional<Strided> as_strided(const Value& value) {
  const auto* view = value.as<Reindex>();
  const Value& base = base_of(value);
  const Expr position = flatten(view != nullptr ? view->index : coordinates_of(value.shape()), base.shape());
  std::optional<Shape> strides = strides_in(position, value.shape().size());
  if (!strides) {
    return std::nullopt;
  }
  return Strided{base, substitute_variables(position, Shape(value.shape().size())), *std::move(strides)};
}

Value without_reshape(const Value& value) {
  const auto* view = value.as<Reindex>();
  if (view == nullptr) {
    return value;
  }
  const Value& base = value.input(0);
  const bool same_order =
      flatten(view->index, base.shape()) == flatten(coordinates_of(value.shape()), value.shape());
  return same_order && element_count(base.shape()) == element_count(value.shape()) ? base : value;
}

std::optional<Shape> invert_position(const Expr& position, const Shape& shape, const Expr& target) {
  const std::optional<Shape> strides = strides_in(position, shape.size());
  if (!strides || substitute_variables(position, Shape(shape.size())) != 0) {
    return std::nullopt;
  }

  // The axes must nest densely, from the one of stride 1 outwards.
  std::vector<size_t> remaining;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) {
      remaining.push_back(axis);
    }
  }
  Shape coordinates(shape.size());
  Expr stride = 1;
  Expr outer = target;
  while (!remaining.empty()) {
    const auto next =
        std::ranges::find_if(remaining, [&](size_t axis) { return (*strides)[axis] == stride; });
    if (next == remaining.end()) {
      return std::nullopt;
    }
    const size_t axis = *next;
    remaining.erase(next);
    coordinates[axis] = remaining.empty() ? outer : mod(outer, shape[axis]);
    outer = floor_div(outer, shape[axis]);
    stride = stride * shape[axis];
  }
  return coordinates;
}

}  // namespace castiron::ir
