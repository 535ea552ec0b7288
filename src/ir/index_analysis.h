// What can be told about a value from its own op and index expressions.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace castiron::ir {

/// The elements of an int64 constant or iota, as an expression of their coordinates.
std::optional<Expr> as_expr(const Value& value);

/// Whether `value` is a half type converted to float32.
bool is_widening(const Value& value);

/// Whether `value` costs nothing beyond reading its input: a leaf, a view or a widening.
bool is_free(const Value& value);

/// False only if `value` is known to have elements at all sizes.
bool may_be_empty(const Value& value);

/// False only if `value` is known to be the same all along `axis`.
bool varies_along(const Value& value, int axis);

/// True only if no two elements on a line along `axis` are equal, as in an `arange` plus an offset.
bool are_distinct_along(const Value& positions, int axis);

/// The coefficient of each of `rank` coordinates in `position`, if it is affine in them.
std::optional<Shape> strides_in(const Expr& position, size_t rank);

/// The value that a view reads; any other value is its own base.
const Value& base_of(const Value& value);

/// A value as a strided view of `base`, were that stored in row-major order.
struct Strided {
  Value base;
  Expr offset;
  Shape strides;  ///< Zero for an axis of size 1.
};
std::optional<Strided> as_strided(const Value& value);

/// True only if a Reindex reads no element twice.
bool is_injective(const Value& view);

/// Looks through a reshape: the value with the same elements in the same order.
Value without_reshape(const Value& value);

/// Given a `position` that maps the coordinates of `shape` one-to-one onto [0, element count), as reshapes
/// and permutations do, the coordinates at which it equals `target`.
std::optional<Shape> invert_position(const Expr& position, const Shape& shape, const Expr& target);

}  // namespace castiron::ir
