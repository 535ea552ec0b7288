#include "ir/taps.h"

#include <algorithm>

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

Value fold_windows(const Value& x, int first_axis, const std::vector<Window>& windows, const Shape& image) {
  const int count = static_cast<int>(windows.size());
  const int rank = x.rank() - count;
  // Without dilation, only every `stride`th tap can fall on a given pixel.
  Shape tap_steps;
  Shape candidates;
  for (int i = 0; i < count; ++i) {
    tap_steps.push_back(windows[i].dilation == 1 ? windows[i].stride : 1);
    candidates.push_back(ceil_div(x.size(rank + i), tap_steps[i]));
  }
  const auto covering = [&](const Shape& domain, const Shape& candidate) {
    Shape index = coordinates_of(std::span(domain).first(rank));
    Expr covers = 1;
    for (int i = 0; i < count; ++i) {
      const Window& window = windows[i];
      const Expr pixel = index[first_axis + i] + window.pad_before;
      index.push_back(mod(pixel, tap_steps[i]) + candidate[i] * tap_steps[i]);
      if (window.dilation == 1) {
        index[first_axis + i] = floor_div(pixel, window.stride) - candidate[i];
      } else {
        const Expr start = pixel - candidate[i] * window.dilation;
        index[first_axis + i] = floor_div(start, window.stride);
        covers = min(covers, is_equal(mod(start, window.stride), 0));
      }
    }
    return reindex_or(x, domain, index, constant(0.0, x.dtype()), covers);
  };
  Shape shape(x.shape().begin(), x.shape().begin() + rank);
  std::ranges::copy(image, shape.begin() + first_axis);
  return reduce_taps(x.dtype() == DType::Bool ? ReduceOp::Maximum : ReduceOp::Sum, shape, candidates,
                     covering);
}

}  // namespace castiron::ir
