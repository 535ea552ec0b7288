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

bool may_be_empty(const Value& value) {
  return std::ranges::any_of(value.shape(), [](const Expr& size) { return !provably_less(0, size); });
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

bool are_distinct_along(const Value& positions, int axis) {
  if (positions.size(axis) == 1) {
    return true;
  }
  const auto steps = [&](const Expr& expr) {
    const std::optional<Expr> step = coefficient_of(expr, axis);
    return step && step->constant().value_or(0) != 0;
  };
  if (const auto* counter = positions.as<Iota>()) {
    return steps(counter->value);
  }
  if (const auto* view = positions.as<Reindex>()) {
    const auto follows = [&](const Expr& coordinate) { return depends_on(coordinate, axis); };
    const auto along = std::ranges::find_if(view->index, follows);
    return std::ranges::count_if(view->index, follows) == 1 && steps(*along) &&
           are_distinct_along(positions.input(0), static_cast<int>(along - view->index.begin()));
  }
  const auto* elementwise = positions.as<Elementwise>();
  const auto shifts = [&](int moving, int fixed) {
    return !varies_along(positions.input(fixed), axis) && are_distinct_along(positions.input(moving), axis);
  };
  if (elementwise == nullptr || positions.dtype() != DType::Int64) {
    return false;
  }
  return (elementwise->op == ScalarOp::CheckIndex && shifts(0, 1)) ||
         (elementwise->op == ScalarOp::Add && (shifts(0, 1) || shifts(1, 0)));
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

bool is_injective(const Value& view) {
  const std::optional<Strided> strided = as_strided(view);
  if (!strided) {
    return false;
  }
  // The axes must nest, each striding over all that the finer ones reach.
  std::vector<int> remaining;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.size(axis) != 1) {
      remaining.push_back(axis);
    }
  }
  std::ranges::sort(remaining, {}, [&](int axis) { return range_of(strided->strides[axis]).upper; });
  Expr reach = 0;
  for (const int axis : remaining) {
    if (!provably_less(reach, strided->strides[axis])) {
      return false;
    }
    reach = reach + (view.size(axis) - 1) * strided->strides[axis];
  }
  return true;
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
