// F.interpolate: nearest, linear and cubic resizing, with or without antialiasing.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "import/aten/interpolation.h"
#include "import/aten/layers.h"

namespace castiron::aten {
namespace {

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic };

/// How one axis is resized.
struct Resize {
  int axis = 0;
  Expr from;
  Expr to;
  std::optional<double> factor;  ///< If the caller gave one, positions follow it rather than the sizes.
  bool align_corners = false;
};

/// floor(size * factor), which PyTorch takes in double precision.
Expr scaled_size(const Expr& size, double factor, Sizes& sizes) {
  constexpr double kLargestFactor = 1 << 20;
  if (!(factor > 0 && factor <= kLargestFactor)) {
    fail("a scale factor of {} is out of range", factor);
  }
  const auto scaled = [&](int64_t count) {
    return static_cast<int64_t>(static_cast<double>(count) * factor);
  };
  if (size.constant()) {
    return scaled(size.offset());
  }

  // A dynamic size needs a fraction: the simplest that rounds to the factor, or else a close one.
  constexpr int64_t kLargestDenominator = 1 << 20;
  const auto numerator_for = [&](int64_t denominator) {
    return static_cast<int64_t>(std::llround(factor * static_cast<double>(denominator)));
  };
  int64_t denominator = 1;
  while (denominator < kLargestDenominator &&
         static_cast<double>(numerator_for(denominator)) / static_cast<double>(denominator) != factor) {
    ++denominator;
  }
  const int64_t numerator = numerator_for(denominator);
  const bool is_exact = std::has_single_bit(static_cast<uint64_t>(denominator)) &&
                        static_cast<double>(numerator) == factor * static_cast<double>(denominator);
  if (!is_exact) {
    // The two can round differently (0.29 * 100 is just under 29), so the engine stops where they first do.
    constexpr int64_t kLargestCheckedSize = 1 << 20;
    int64_t last = 0;
    while (last < kLargestCheckedSize && scaled(last + 1) == (last + 1) * numerator / denominator) {
      ++last;
    }
    sizes.require_at_most(size, last);
  }
  return floor_div(size * numerator, denominator);
}

/// The "vec" overloads have a list of factors; the others have an argument for each axis.
std::optional<double> factor_of(const Call& call, int spatial_axis, int count) {
  if (call.has("scale_factors")) {
    const std::vector<double> factors = call.reals("scale_factors");
    if (std::ssize(factors) != count) {
      fail("got {} scale factors for {} axes", factors.size(), count);
    }
    return factors[spatial_axis];
  }
  constexpr std::array<std::string_view, 3> kNames{"scales_d", "scales_h", "scales_w"};
  const double factor = call.real(count == 1 ? "scales" : kNames[kNames.size() - count + spatial_axis], 0);
  return factor > 0 ? std::optional(factor) : std::nullopt;
}

/// Some of PyTorch's kernels, chosen by device, layout and size, ignore a factor that leaves the size as a
/// factor of `whole` would. The others do not, so there is no one right result.
void exclude_ambiguity(const Resize& resize, int64_t whole, Sizes& sizes) {
  if (resize.factor && !resize.align_corners && *resize.factor != static_cast<double>(whole)) {
    sizes.require(max(1 - is_equal(resize.to, whole * resize.from), is_equal(resize.from, 1)),
                  fmt::format("that a scale factor of {} does not give {} the size that a factor of {} would",
                              *resize.factor, sizes.text(resize.from), whole));
  }
}

std::vector<Resize> resizes_of(const Call& call, const Value& x, Filter filter) {
  require_rank("input", x.rank(), 3);
  const int count = x.rank() - 2;
  std::vector<Resize> resizes;
  for (int i = 0; i < count; ++i) {
    Resize resize{.axis = i + 2,
                  .from = x.size(i + 2),
                  .to = {},
                  .factor = factor_of(call, i, count),
                  .align_corners = call.flag("align_corners")};
    resize.to = call.has("output_size") ? per_axis(call, "output_size", count)[i]
                                        : scaled_size(resize.from, resize.factor.value_or(0), call.sizes());
    call.sizes().require_at_most(1, min(resize.from, resize.to));
    exclude_ambiguity(resize, 1, call.sizes());
    if (filter == Filter::Nearest) {
      exclude_ambiguity(resize, 2, call.sizes());
    }
    resizes.push_back(resize);
  }
  return resizes;
}

/// The distance between two of the result's pixels, in the input's.
Value step_of(const Resize& resize, DType dtype) {
  const auto number = [&](const Expr& size) { return ir::cast(ir::iota(size), dtype); };
  if (resize.align_corners) {
    return number((resize.from - 1) * is_less(1, resize.to)) / number(max(resize.to - 1, 1));
  }
  return resize.factor ? ir::constant(1 / *resize.factor, dtype) : number(resize.from) / number(resize.to);
}

/// step * (i + before) + after for each of the result's coordinates i, along its axis of a tensor of `rank`.
/// This rounds once, as PyTorch's fused multiply-add does.
Value source_positions(const Resize& resize, int rank, DType dtype, double before, double after) {
  Shape shape(rank, 1);
  shape[resize.axis] = resize.to;
  const Value i = ir::cast(positions_along(shape, resize.axis), DType::Float64);
  return ir::cast(ir::cast(step_of(resize, dtype), DType::Float64) * (i + before) + after, dtype);
}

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

Value input_of(const Call& call) {
  return call.value(call.has("input") ? "input" : "self");
}

Lowering resize_with(Filter filter) {
  return [filter](const Call& call) {
    const Value x = input_of(call);
    Shape shape = x.shape();
    std::vector<Neighbours> neighbours;
    for (const Resize& resize : resizes_of(call, x, filter)) {
      shape[resize.axis] = resize.to;
      neighbours.push_back(neighbours_of(resize, x, filter));
    }
    return blend(x, shape, neighbours);
  };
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
Value antialias_axis(const Value& x, const Resize& resize, Filter filter) {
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
  const Value weight = where(is_zero(total), raw, raw / total);

  const Shape shape = splice(x.shape(), resize.axis, 1, {resize.to});
  const Shape domain = splice(shape, x.rank(), 0, taps);
  const Shape at = coordinates_of(domain);
  std::vector<ir::GatherIndex> index(at.begin(), at.end() - 1);
  index[resize.axis] = clamp_to_axis(position, resize.from);
  const Value terms = where(counts, ir::gather(x, domain, index) * weight, constant_like(x, 0));
  return ir::reshape(sum(terms, {x.rank()}), shape);
}

Lowering antialias_with(Filter filter) {
  return [filter](const Call& call) {
    const Value input = input_of(call);
    require_float("input", input);
    const std::vector<Resize> resizes = resizes_of(call, input, filter);
    Value x = ir::widen(input);
    for (auto resize = resizes.rbegin(); resize != resizes.rend(); ++resize) {
      x = antialias_axis(x, *resize, filter);
    }
    return ir::convert(x, input.dtype());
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
  define({"_upsample_bilinear2d_aa"}, antialias_with(Linear));
  define({"_upsample_bicubic2d_aa"}, antialias_with(Cubic));
}

}  // namespace castiron::aten
