#include "import/aten/resize_geometry.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "import/aten/layers.h"

namespace castiron::aten {
namespace {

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

}  // namespace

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

Value step_of(const Resize& resize, DType dtype) {
  const auto number = [&](const Expr& size) { return ir::cast(ir::iota(size), dtype); };
  if (resize.align_corners) {
    return number((resize.from - 1) * is_less(1, resize.to)) / number(max(resize.to - 1, 1));
  }
  return resize.factor ? ir::constant(1 / *resize.factor, dtype) : number(resize.from) / number(resize.to);
}

Value source_positions(const Resize& resize, int rank, DType dtype, double before, double after) {
  Shape shape(rank, 1);
  shape[resize.axis] = resize.to;
  const Value i = ir::cast(positions_along(shape, resize.axis), DType::Float64);
  return ir::cast(ir::cast(step_of(resize, dtype), DType::Float64) * (i + before) + after, dtype);
}

}  // namespace castiron::aten
