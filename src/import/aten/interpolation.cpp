#include "import/aten/interpolation.h"

#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// Blends along the `remaining` axes, with a neighbour already chosen on each one before: those are in
/// `index`, and `exists` says where all of them do.
Value blend_rest(const Value& x, const Shape& shape, std::span<const Neighbours> remaining,
                 const std::vector<ir::GatherIndex>& index, const Value& exists) {
  if (remaining.empty()) {
    return where(exists, ir::gather(x, shape, index), constant_like(x, 0));
  }
  Value total;
  for (const Neighbour& neighbour : remaining.front()) {
    std::vector<ir::GatherIndex> longer = index;
    longer.emplace_back(neighbour.position);
    Value term = blend_rest(x, shape, remaining.subspan(1), longer,
                            neighbour.exists ? exists & neighbour.exists : exists);
    if (neighbour.weight) {
      term = ir::widen(term) * neighbour.weight;
    }
    total = total ? total + term : term;
  }
  return total;
}

}  // namespace

Value blend(const Value& x, const Shape& shape, const std::vector<Neighbours>& neighbours) {
  const Shape at = coordinates_of(shape);
  const Value everywhere = ir::constant(int64_t{1}, DType::Bool);
  return ir::convert(blend_rest(x, shape, neighbours, {at[0], at[1]}, everywhere), x.dtype());
}

Neighbours linear_neighbours(const Value& position) {
  const Value left = floor(position);
  const Value fraction = position - left;
  return {{left, 1 - fraction}, {left + 1, fraction}};
}

Neighbours cubic_neighbours(const Value& position) {
  constexpr double kParameter = -0.75;
  const Value left = floor(position);
  const Value to_left = position - left;
  const Value to_right = 1 - to_left;
  return {{left - 1, far_cubic(to_left + 1, kParameter)},
          {left, near_cubic(to_left, kParameter)},
          {left + 1, near_cubic(to_right, kParameter)},
          {left + 2, far_cubic(to_right + 1, kParameter)}};
}

// Both are factored at their roots. PyTorch's expanded forms cancel, which only fused multiply-adds make up
// for.

Value near_cubic(const Value& distance, double a) {
  return (distance - 1) * (((a + 2) * distance - 1) * distance - 1);
}

Value far_cubic(const Value& distance, double a) {
  return a * (distance - 1) * power(distance - 2, 2);
}

Value clamp_to_axis(const Value& position, const Expr& size) {
  const Value from_start = where(is_positive(position), position, constant_like(position, 0));
  // Above 2^24 a float32 could round the last position up and out of the axis.
  return minimum(ir::cast(minimum(from_start, size_like(position, size)), DType::Int64), ir::iota(size - 1));
}

}  // namespace castiron::aten
