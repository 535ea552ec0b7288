#include "compiler/step_cost.h"

#include <set>

#include "ir/index_analysis.h"
#include "ir/routine.h"

namespace castiron {
namespace {

Expr elements_written(const Group& group) {
  Expr elements = 0;
  for (const Group* member : group.members()) {
    elements = elements + element_count(member->value.shape());
  }
  return elements;
}

// How many elements of `read` the group touches at most. A table, say, is larger than what is taken from it.
Expr elements_read(const Group& group, const ir::Value& read) {
  const Expr all = element_count(read.shape());
  if (group.rows) {
    return min(all,
               element_count(std::span(group.value.shape()).first(group.rows->rank)) * group.rows->length);
  }
  if (group.anchor && !group.base) {
    Expr as_operands = 0;
    for (const ir::Value& operand : group.anchor->inputs) {
      as_operands = as_operands + (ir::base_of(operand) == read ? element_count(operand.shape()) : 0);
    }
    return as_operands == 0 ? all : min(all, as_operands);
  }
  return min(all, elements_written(group));
}

}  // namespace

Expr bytes_moved(const Group& group) {
  const auto bytes_of = [](const ir::Value& value) {
    return element_count(value.shape()) * size_of(value.dtype());
  };
  Expr bytes = group.by_product ? bytes_of(group.by_product) : 0;
  std::set<ir::Value> counted;
  for (const Group* member : group.members()) {
    bytes = bytes + bytes_of(member->value);
    counted.insert(member->base);  // A scatter writes to its base without reading it.
  }
  for (const ir::Value& result : group.results) {
    bytes = bytes + (result == group.value ? 0 : bytes_of(result));
  }
  for (const ir::Value& read : group.reads) {
    if (counted.insert(read).second) {
      bytes = bytes + elements_read(group, read) * size_of(read.dtype());
    }
  }
  return bytes;
}

Expr operations_done(const Group& group) {
  const ir::Value& anchor = group.anchor;
  if (!anchor) {
    return 0;
  }
  if (anchor.as<ir::Matmul>() != nullptr) {
    return element_count(anchor.shape()) * anchor.input(1).size(2) * 2;
  }
  if (const auto* convolution = anchor.as<ir::Convolution>()) {
    const Shape& places = (convolution->transposed ? anchor.input(0) : anchor).shape();
    return element_count(std::span(places).first(places.size() - 1)) *
           element_count(anchor.input(1).shape()) * 2;
  }
  if (anchor.as<ir::GroupedMatmul>() != nullptr) {
    const int elements_in_each = anchor.input(0).dtype() == DType::UInt8 ? 2 : 1;  // That holds 4-bit codes.
    return element_count(anchor.input(0).shape()) * elements_in_each * anchor.size(2) * 2;
  }
  if (const auto* attention = anchor.as<ir::Attention>()) {
    const Expr rows = element_count(std::span(anchor.shape()).first(3));
    const Expr& keys = anchor.input(1).size(1);
    const Expr keys_seen_twice = attention->causal ? min(anchor.size(1), keys * 2) : keys * 2;
    return rows * keys_seen_twice * (anchor.input(0).size(3) + anchor.size(3));
  }
  return anchor.as<ir::Routine>() != nullptr ? ir::call_of(anchor).operations : 0;
}

}  // namespace castiron
