// Between tensors and the numbers that a program reads from them. Each read makes the host wait for the
// device.
#pragma once

#include <optional>
#include <vector>

#include "import/call.h"

namespace castiron::aten {

/// A tensor's contents, or a Python number as a 0-d bool, int64 or float64.
Value contents_of(const Object& object);
/// An int, or a bool as 0 or 1.
std::optional<Expr> integer_in(const Object& object);
/// The node's arguments at positions [first, end), with the elements of lists spread out.
std::vector<Object> resolve_arguments(const Call& call, size_t first, size_t end);

/// The one element of an integer or bool tensor, as a size. A call fails if it is outside `range`.
Expr read_integer(const Call& call, const Value& x, Range range = {}, std::optional<int64_t> example = {});
/// Whether the one element of `x` is not zero.
Expr read_truth(const Call& call, const Value& x);
/// The one element of `x`, as the Python number that is the node's only result.
std::vector<Object> read_number(const Call& call, const Value& x);

/// How many elements of a bool tensor are true.
Expr count_true(const Call& call, const Value& mask);
/// The positions of a 1-d mask's true elements, followed by those of the others. Both parts ascend.
Value partition_positions(const Value& mask);
/// For each axis of `mask`, the int64 coordinates of its elements that are not zero, in row-major order.
std::vector<Value> nonzero_coordinates(const Call& call, const Value& mask);

}  // namespace castiron::aten
