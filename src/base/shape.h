// Lists of symbolic integers: shapes, strides and coordinates.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/expr.h"

namespace castiron {

using Shape = std::vector<Expr>;

Expr element_count(std::span<const Expr> shape);
bool is_static(std::span<const Expr> shape);

/// Strides, in elements, of a dense row-major tensor.
Shape dense_strides(std::span<const Expr> shape);

/// Variables 0, 1, ... ranging over the axes of `shape`.
Shape coordinates_of(std::span<const Expr> shape);

/// The row-major position of `coordinates` within `shape`, and the reverse.
Expr flatten(std::span<const Expr> coordinates, std::span<const Expr> shape);
Shape unflatten(const Expr& position, std::span<const Expr> shape);

/// Replaces variable `i` by `values[i]` in each expression.
Shape substitute_variables(std::span<const Expr> exprs, std::span<const Expr> values);

/// "[2, s0, 768]".
std::string to_string(std::span<const Expr> shape, std::span<const std::string> size_names = {});

}  // namespace castiron
