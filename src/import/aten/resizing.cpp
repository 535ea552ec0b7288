// F.interpolate: nearest, linear and cubic resizing, with or without antialiasing.
#include <cmath>
#include <ranges>

#include "import/aten/indexing.h"
#include "import/aten/interpolation.h"
#include "import/aten/layers.h"
#include "import/aten/resize_geometry.h"

namespace castiron::aten {
namespace {

Neighbours nearest_neighbour(const Resize& resize, int rank, Filter filter) {
  // Dividing by a power of two is exact, so such a resize is a view.
  for (const int64_t factor : {1, 2, 4, 8, 16}) {
    if (resize.to == factor * resize.from && resize.factor.value_or(factor) == static_cast<double>(factor)) {
      Shape shape(rank, 1);
      shape[resize.axis] = resize.to;
      return {{ir::iota(floor_div(Expr::variable(resize.axis, resize.to), factor), shape)}};
    }
  }
  const double shift = filter == Filter::NearestExact ? 0.5 : 0;
  return {{clamp_to_axis(source_positions(resize, rank, DType::Float32, shift, 0), resize.from)}};
}

Neighbours neighbours_of(const Resize& resize, const Value& x, Filter filter) {
  if (filter == Filter::Nearest || filter == Filter::NearestExact) {
    return nearest_neighbour(resize, x.rank(), filter);
  }
  require_float("input", x);
  const double shift = resize.align_corners ? 0 : 0.5;
  const Value position = source_positions(resize, x.rank(), compute_type(x.dtype()), shift, -shift);
  Neighbours neighbours = filter == Filter::Linear
                              ? linear_neighbours(maximum(position, constant_like(position, 0)))
                              : cubic_neighbours(position);
  for (Neighbour& neighbour : neighbours) {
    neighbour.position = clamp_to_axis(neighbour.position, resize.from);
  }
  return neighbours;
}

/// The CPU resizes bytes in fixed point. This rounds `weight` to the most bits with which `largest`, the
/// greatest weight of the axis, fits in an int16.
Value in_fixed_point(const Value& weight, const Value& largest) {
  constexpr double kMostBits = 22;
  const Value limit = 32767.5 / ir::reshape(ir::reduce(ReduceOp::Maximum, flattened(largest), {0}), {});
  const Value bits = ir::elementwise(ScalarOp::Ceil, {ir::elementwise(ScalarOp::Log2, {limit})}) - 1;
  const Value shift = ir::cast(clamp(bits, 0, kMostBits), DType::Int64);
  const Value unit =
      ir::cast(ir::elementwise(ScalarOp::ShiftLeft, {constant_like(shift, 1), shift}), weight.dtype());
  return ir::elementwise(ScalarOp::Copysign, {floor(abs(weight) * unit + 0.5), weight}) / unit;
}

/// Resizes one axis of bytes that are held as float64.
Value resize_bytes(const Value& x, const Resize& resize, Filter filter, Sizes& sizes) {
  // At the border several neighbours are one pixel. Their weights are added up before they are rounded.
  Neighbours neighbours = neighbours_of(resize, x, filter);
  Value largest = neighbours.front().weight;
  for (size_t i = 1; i < neighbours.size(); ++i) {
    Value& earlier = neighbours[i - 1].weight;
    const Value is_same = equal(neighbours[i].position, neighbours[i - 1].position);
    neighbours[i].weight = neighbours[i].weight + where(is_same, earlier, constant_like(x, 0));
    earlier = where(is_same, constant_like(x, 0), earlier);
    largest = maximum(largest, neighbours[i].weight);
  }
  Value total = constant_like(x, 0);
  for (const Neighbour& neighbour : neighbours) {
    const Value pixels = take(x, resize.axis, {flattened(neighbour.position)}, sizes);
    total = total + pixels * in_fixed_point(neighbour.weight, largest);
  }
  return total;
}

Value antialiasing_weight(const Value& distance, Filter filter) {
  const Value is_near = less(distance, constant_like(distance, 1));
  const Value zero = constant_like(distance, 0);
  if (filter == Filter::Linear) {
    return where(is_near, 1 - distance, zero);
  }
  constexpr double kParameter = -0.5;
  const Value far = where(less(distance, constant_like(distance, 2)), far_cubic(distance, kParameter), zero);
  return where(is_near, near_cubic(distance, kParameter), far);
}

/// Resizes one axis with the filter stretched over all the pixels that shrink into one.
Value antialias(const Value& x, const Resize& resize, Filter filter, bool holds_bytes) {
  const int64_t radius = filter == Filter::Linear ? 1 : 2;
  const Expr most_step = resize.factor && !resize.align_corners
                             ? Expr(static_cast<int64_t>(std::ceil(1 / *resize.factor)))
                             : ceil_div(resize.from, max(resize.to - (resize.align_corners ? 1 : 0), 1));
  const Shape taps{min(2 * radius * most_step + 1, resize.from)};

  // These have an axis for the taps after the input's.
  const Value stretch = maximum(step_of(resize, x.dtype()), constant_like(x, 1));
  const Value centre = source_positions(resize, x.rank() + 1, x.dtype(), 0.5, 0);
  const Value support = static_cast<double>(radius) * stretch;
  const Value first = maximum(floor(centre - support + 0.5), constant_like(x, 0));
  const Value end = minimum(floor(centre + support + 0.5), size_like(x, resize.from));
  const Value position = first + ir::cast(positions_along(taps, 0), x.dtype());
  const Value counts = less(position, end);
  const Value raw = where(counts, antialiasing_weight(abs((position - centre + 0.5) / stretch), filter),
                          constant_like(x, 0));
  const Value total = sum(raw, {x.rank()});
  const Value exact = where(is_zero(total), raw, raw / total);
  const Value weight = holds_bytes ? in_fixed_point(exact, exact) : exact;

  const Shape shape = splice(x.shape(), resize.axis, 1, {resize.to});
  const Shape domain = splice(shape, x.rank(), 0, taps);
  const Shape at = coordinates_of(domain);
  std::vector<ir::GatherIndex> index(at.begin(), at.end() - 1);
  index[resize.axis] = clamp_to_axis(position, resize.from);
  const Value terms = where(counts, ir::gather(x, domain, index) * weight, constant_like(x, 0));
  return ir::reshape(sum(terms, {x.rank()}), shape);
}

/// Antialiasing takes one axis at a time, from the last. So does the CPU with bytes, rounding after each.
Value resize_by_axis(const Value& input, const std::vector<Resize>& resizes, Filter filter, bool antialiases,
                     Sizes& sizes) {
  const bool holds_bytes = input.dtype() == DType::UInt8;
  Value result = holds_bytes ? input : ir::widen(input);
  for (const Resize& resize : std::views::reverse(resizes)) {
    const Value x = holds_bytes ? ir::cast(result, DType::Float64) : result;
    require_float("input", x);
    result = antialiases ? antialias(x, resize, filter, holds_bytes) : resize_bytes(x, resize, filter, sizes);
    if (holds_bytes) {
      result = ir::cast(clamp(floor(result + 0.5), 0, 255), DType::UInt8);
    }
  }
  return ir::convert(result, input.dtype());
}

Lowering resize_with(Filter filter, bool antialiases = false) {
  return [=](const Call& call) {
    const Value x = call.value(call.has("input") ? "input" : "self");
    const std::vector<Resize> resizes = resizes_of(call, x, filter);
    const bool blends_bytes =
        x.dtype() == DType::UInt8 && (filter == Filter::Linear || filter == Filter::Cubic);
    if (antialiases || blends_bytes) {
      return resize_by_axis(x, resizes, filter, antialiases, call.sizes());
    }
    Shape shape = x.shape();
    std::vector<Neighbours> neighbours;
    for (const Resize& resize : resizes) {
      shape[resize.axis] = resize.to;
      neighbours.push_back(neighbours_of(resize, x, filter));
    }
    return blend(x, shape, neighbours);
  };
}

}  // namespace

void define_resizing(Operators& ops) {
  const auto define = [&](std::initializer_list<std::string> names, const Lowering& lowering) {
    for (const std::string& name : names) {
      ops.define({name, name + ".vec"}, lowering);
    }
  };
  using enum Filter;
  define({"upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"}, resize_with(Nearest));
  define({"_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"},
         resize_with(NearestExact));
  define({"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"}, resize_with(Linear));
  define({"upsample_bicubic2d"}, resize_with(Cubic));
  define({"_upsample_bilinear2d_aa"}, resize_with(Linear, /*antialiases=*/true));
  define({"_upsample_bicubic2d_aa"}, resize_with(Cubic, /*antialiases=*/true));
}

}  // namespace castiron::aten
