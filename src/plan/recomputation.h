// When computing a value again costs less than storing it and reading it back.
#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "plan/group.h"

namespace castiron {

/// Whether `node` can only be the result of a kernel.
bool is_always_stored(const ir::Value& node);

/// Whether `node` sets a value into a constant, which costs a reader only a comparison.
bool is_padding(const ir::Value& node);

/// Whether a Reduce is best done by giving each of its results to one thread, or one lane of a vector.
bool has_many_short_rows(const ir::Value& reduce);

/// Of `nodes`, which are sorted, those that take only a few loads and simple ops all the way back to memory.
std::unordered_set<const ir::Node*> cheap_nodes(const std::vector<ir::Value>& nodes);

/// Whether `group` is a norm or softmax that, at `index`, would read a large view against the grain. A
/// transpose of its own is far faster.
bool crosses_rows(const ir::Value& node, const Shape& index, const Group& group,
                  std::span<const int64_t> sizes);

/// Whether `copies` evaluations at each point of `domain` cost less than launching a kernel.
bool is_tiny(const Shape& domain, size_t copies);

/// One more than the last variable that `index` uses.
int leading_axes_used(const Shape& index);

/// Whether reading `node` at `indices` all over `domain` evaluates few of its elements more than once. What
/// does not depend on the trailing axes is evaluated outside their loop.
bool is_hardly_recomputed(const ir::Value& node, const std::vector<Shape>& indices, const Shape& domain);

}  // namespace castiron
