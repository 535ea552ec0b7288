#include "ir/taps.h"

#include "ir/builder.h"

namespace castiron::ir {
namespace {

constexpr int64_t kMostUnrolledTaps = 49;

// Combines by halves, which rounds less than a running sum does.
Value combine(ReduceOp op, std::span<const Value> terms) {
  if (terms.size() == 1) {
    return terms.front();
  }
  const size_t half = terms.size() / 2;
  return elementwise(combiner_of(op), {combine(op, terms.first(half)), combine(op, terms.subspan(half))});
}

}  // namespace

Value mask(const Expr& holds, const Shape& shape) {
  return cast(iota(holds, shape), DType::Bool);
}

Value reindex_or(const Value& x, const Shape& shape, const Shape& index, const Value& fill,
                 const Expr& wanted) {
  if (element_count(x.shape()) == 0) {
    return broadcast(fill, shape);
  }
  Expr inside = wanted;
  Shape clamped;
  for (int axis = 0; axis < x.rank(); ++axis) {
    inside = min(inside, min(is_less(-1, index[axis]), is_less(index[axis], x.size(axis))));
    clamped.push_back(min(max(index[axis], 0), x.size(axis) - 1));
  }
  const Value read = reindex(x, shape, clamped);
  return inside == 1 ? read : where(mask(inside, shape), read, fill);
}

Value reduce_taps(ReduceOp op, const Shape& shape, const Shape& taps, const TapTerm& term) {
  const std::optional<int64_t> count = element_count(taps).constant();
  if (count && *count > 0 && *count <= kMostUnrolledTaps) {
    std::vector<Value> terms;
    for (int64_t tap = 0; tap < *count; ++tap) {
      terms.push_back(term(shape, unflatten(tap, taps)));
    }
    return combine(op, terms);
  }

  Shape domain = shape;
  domain.push_back(element_count(taps));
  const Value terms = term(domain, unflatten(coordinates_of(domain).back(), taps));
  if (element_count(domain) == 0) {
    return constant(identity_of(op, terms.dtype()), terms.dtype(), shape);
  }
  // The taps already are the last axis, so this needs none of the reshapes of `reduce`.
  return convert({Reduce{op}, compute_type(terms.dtype()), shape, {widen(terms)}}, terms.dtype());
}

}  // namespace castiron::ir
