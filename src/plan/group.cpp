#include "plan/group.h"

#include <algorithm>

namespace castiron {

using ir::Value;

Shape halve_columns(Shape shape) {
  shape.back() = floor_div(shape.back(), 2);
  return shape;
}

Shape Group::anchor_shape() const {
  return pairs_columns ? halve_columns(anchor.shape()) : anchor.shape();
}

Value copy_of(const Value& value) {
  Value copy(ir::Stored{}, value.dtype(), value.shape(), {value});
  ir::set_origin(copy, value->origin);
  return copy;
}

std::vector<Value> Group::destinations() const {
  return results.empty() ? std::vector{destination} : results;
}

std::vector<const Group*> Group::members() const {
  std::vector<const Group*> members{this};
  for (const Group& sibling : siblings) {
    members.push_back(&sibling);
  }
  return members;
}

bool has(const std::vector<Value>& values, const Value& value) {
  return std::ranges::find(values, value) != values.end();
}

LastReaders last_readers_in(const std::vector<Group>& groups) {
  LastReaders last_readers;
  for (const Group& group : groups) {
    for (const Value& read : group.reads) {
      last_readers[read.node()] = &group;
    }
  }
  return last_readers;
}

}  // namespace castiron
