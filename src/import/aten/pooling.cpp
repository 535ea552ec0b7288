// Max and average pooling, with fixed or adaptive windows, and unpooling.
#include <numeric>

#include "base/error.h"
#include "import/aten/layers.h"
#include "ir/taps.h"

namespace castiron::aten {
namespace {

/// The windows along one axis. `start` and `end` are expressions of the result's coordinate on that axis.
struct Slide {
  Expr places;
  Expr taps;  ///< Enough for the longest window.
  Expr start;
  Expr end;  ///< Padding counts, but not what `ceil_mode` lets a window overhang it by.
  Expr dilation = 1;
};

/// Windows over the last axes of a tensor.
class Pool {
 public:
  Pool(Value x, std::vector<Slide> slides)
      : x_(std::move(x)), slides_(std::move(slides)), shape_(x_.shape()) {
    for (size_t i = 0; i < slides_.size(); ++i) {
      shape_[first_axis() + i] = slides_[i].places;
      taps_.push_back(slides_[i].taps);
    }
  }

  Value maximum() const { return reduce(ReduceOp::Maximum, x_); }

  /// Where in its plane each window's maximum lies: the first of equals, but the last of several NaNs.
  Value positions_of(const Value& maxima) const {
    const Shape plane(x_.shape().begin() + first_axis(), x_.shape().end());
    const Value nowhere = ir::iota(element_count(plane));
    const auto rank_of_tap = [&](const Shape& domain, const Shape& tap) {
      const Access access = locate(domain, tap);
      const Value value = ir::reindex_or(x_, domain, access.index, constant_like(x_, 0));
      const Value best = ir::reindex(maxima, domain, coordinates_of(shape_));
      const Value position = ir::iota(flatten(std::span(access.index).subspan(first_axis()), plane), domain);
      const Value rank = where(is_nan(value), ~position, where(equal(value, best), position, nowhere));
      return where(ir::mask(access.inside, domain), rank, nowhere);
    };
    const Value first = ir::reduce_taps(ReduceOp::Minimum, shape_, taps_, rank_of_tap);

    // A dilated window can straddle the input. PyTorch then gives its first tap that is not before the input.
    Shape start;
    for (const Slide& slide : slides_) {
      start.push_back(max(slide.start, mod(slide.start, slide.dilation)));
    }
    const Value found = where(is_negative(first), ~first, first);
    return where(equal(first, nowhere), ir::iota(flatten(start, plane), shape_), found);
  }

  /// Divides by `divisor` if there is one, and otherwise by the size of each window.
  Value average(bool counts_padding, const std::optional<Expr>& divisor) const {
    Expr count = 1;
    for (size_t i = 0; i < slides_.size(); ++i) {
      const Slide& slide = slides_[i];
      const Expr& size = x_.shape()[first_axis() + i];
      count = count * (counts_padding ? slide.end - slide.start : min(slide.end, size) - max(slide.start, 0));
    }
    const Value total = reduce(ReduceOp::Sum, ir::widen(x_));
    return ir::convert(total / ir::cast(ir::iota(divisor.value_or(count), shape_), total.dtype()),
                       x_.dtype());
  }

 private:
  struct Access {
    Shape index;
    Expr inside = 1;
  };

  int first_axis() const { return x_.rank() - static_cast<int>(slides_.size()); }

  Access locate(const Shape& domain, const Shape& tap) const {
    Access access{coordinates_of(std::span(domain).first(first_axis()))};
    for (size_t i = 0; i < slides_.size(); ++i) {
      const Slide& slide = slides_[i];
      const Expr position = slide.start + tap[i] * slide.dilation;
      const Expr end = min(slide.end, x_.shape()[first_axis() + i]);
      access.index.push_back(position);
      access.inside = min(access.inside, min(is_less(-1, position), is_less(position, end)));
    }
    return access;
  }

  Value reduce(ReduceOp op, const Value& x) const {
    const Value nothing = ir::constant(ir::identity_of(op, x.dtype()), x.dtype());
    return ir::reduce_taps(op, shape_, taps_, [&](const Shape& domain, const Shape& tap) {
      const Access access = locate(domain, tap);
      return ir::reindex_or(x, domain, access.index, nothing, access.inside);
    });
  }

  Value x_;
  std::vector<Slide> slides_;
  Shape shape_;
  Shape taps_;
};

std::vector<Slide> strided_slides(const Call& call, const Value& x, const Shape& stride) {
  const int count = static_cast<int>(stride.size());
  const Shape taps = per_axis(call, "kernel_size", count);
  const Shape padding = per_axis(call, "padding", count, {0});
  const Shape dilation = per_axis(call, "dilation", count, {1});
  std::vector<Slide> slides;
  for (int i = 0; i < count; ++i) {
    const int axis = x.rank() - count + i;
    const Expr reach = (taps[i] - 1) * dilation[i] + 1;
    const Expr room = x.size(axis) + 2 * padding[i] - reach;
    // Rounding up may add a window that overhangs, but not one that starts beyond the input.
    const Expr places = call.flag("ceil_mode") ? min(ceil_div(room, stride[i]) + 1,
                                                     ceil_div(x.size(axis) + padding[i], stride[i]))
                                               : floor_div(room, stride[i]) + 1;
    call.sizes().require_at_most(1, places);
    const Expr start = Expr::variable(axis, places) * stride[i] - padding[i];
    const Expr end = call.flag("ceil_mode") ? min(start + reach, x.size(axis) + padding[i]) : start + reach;
    slides.push_back(
        {.places = places, .taps = taps[i], .start = start, .end = end, .dilation = dilation[i]});
  }
  return slides;
}

std::vector<Slide> fixed_slides(const Call& call, const Value& x, int count) {
  return strided_slides(call, x, per_axis(call, "stride", count, call.shape("kernel_size")));
}

/// Window `i` of `n` covers [floor(i * size / n), ceil((i + 1) * size / n)).
std::vector<Slide> adaptive_slides(const Call& call, const Value& x, int count) {
  const Shape places = per_axis(call, "output_size", count);
  std::vector<Slide> slides;
  for (int i = 0; i < count; ++i) {
    const int axis = x.rank() - count + i;
    const Expr& size = x.size(axis);
    const Expr parts = max(places[i], 1);
    const Expr place = Expr::variable(axis, places[i]);
    // A window starts at most this far, in steps of 1 / parts, into its first element.
    const Expr lag = size.constant() && parts.constant() ? parts - std::gcd(size.offset(), parts.offset())
                     : provably_divisible(size, parts)   ? 0
                                                         : parts - 1;
    slides.push_back({.places = places[i],
                      .taps = ceil_div(size + lag, parts),
                      .start = floor_div(place * size, parts),
                      .end = ceil_div((place + 1) * size, parts)});
  }
  return slides;
}

using Slides = std::vector<Slide> (*)(const Call& call, const Value& x, int count);

Lowering max_pool(int count, Slides slides) {
  return [=](const Call& call) -> std::vector<Value> {
    const Value x = call.value("self");
    require_rank("self", x.rank(), count + 1);
    if (call.node().outputs.size() == 1) {
      return {Pool(x, slides(call, x, count)).maximum()};
    }
    // Both passes must see the same bits, which computing the input twice does not promise.
    const Pool pool(ir::stored(x), slides(call, x, count));
    const Value maxima = pool.maximum();
    return {maxima, pool.positions_of(maxima)};
  };
}

Lowering average_pool(int count, Slides slides) {
  return [=](const Call& call) {
    const Value x = call.value("self");
    require_rank("self", x.rank(), count + 1);
    const std::optional<Expr> divisor =
        call.has("divisor_override") ? std::optional(call.size("divisor_override")) : std::nullopt;
    return Pool(x, slides(call, x, count)).average(call.flag("count_include_pad", true), divisor);
  };
}

/// Where the windows of a fractional pool start along `axis`, given a number in [0, 1) for each plane.
Value fractional_starts(const Value& sample, const Shape& shape, int axis, const Expr& last_start) {
  const Value place = positions_along(shape, axis);
  const Value step = size_like(sample, last_start) / size_like(sample, max(shape[axis] - 1, 1));
  const Value start = floor((ir::cast(place, sample.dtype()) + sample) * step) - floor(sample * step);
  return where(equal(place, ir::iota(shape[axis] - 1)), ir::iota(last_start), ir::cast(start, DType::Int64));
}

/// Pools at every position, and then picks the windows that "random_samples" selects.
Lowering fractional_max_pool(int count) {
  return [=](const Call& call) -> std::vector<Value> {
    const Value x = ir::stored(call.value("self"));
    require_rank("self", x.rank(), count + 1);
    const int first = x.rank() - count;
    const Pool pool(x, strided_slides(call, x, Shape(count, 1)));
    const Value maxima = pool.maximum();

    const Shape shape = splice(x.shape(), first, count, per_axis(call, "output_size", count));
    const Shape planes = splice(x.shape(), first, count, Shape(count, 1));
    const Expr batch = first > 1 ? x.size(0) : 1;
    const Value given = call.value("random_samples");
    require_rank("random_samples", given.rank(), 3);
    call.sizes().require_at_most(batch, given.size(0));
    const Value samples =
        call.sizes().conform(ir::slice(given, 0, 0, batch), {batch, x.size(first - 1), count});
    const Shape at = coordinates_of(shape);
    std::vector<ir::GatherIndex> index(at.begin(), at.begin() + first);
    for (int i = 0; i < count; ++i) {
      const int component = count == 2 ? 1 - i : i;  // Only the 2-d op has the width's sample first.
      const Value sample = ir::reshape(ir::slice(ir::widen(samples), 2, component, 1), planes);
      index.emplace_back(fractional_starts(sample, shape, first + i, maxima.size(first + i) - 1));
    }
    return {ir::gather(maxima, shape, index), ir::gather(pool.positions_of(maxima), shape, index)};
  };
}

/// Puts each element at the position in its plane that "indices" gives, among zeros.
Lowering max_unpool(int count) {
  return [=](const Call& call) {
    const Value x = call.value("self");
    require_rank("self", x.rank(), count + 1);
    const int first = x.rank() - count;
    const Shape plane = per_axis(call, "output_size", count);
    const Expr planes = element_count(std::span(x.shape()).first(first));
    const Shape rows{planes, element_count(std::span(x.shape()).subspan(first))};
    const Value positions = call.sizes().conform(call.value("indices"), x.shape());
    const Value zeros = ir::constant(0.0, x.dtype(), {planes, element_count(plane)});
    return ir::reshape(ir::scatter(zeros, 1, ir::reshape(positions, rows), ir::reshape(x, rows)),
                       splice(x.shape(), first, count, plane));
  };
}

}  // namespace

void define_pooling(Operators& ops) {
  ops.define({"max_pool1d", "max_pool1d_with_indices"}, max_pool(1, fixed_slides));
  ops.define({"max_pool2d", "max_pool2d_with_indices"}, max_pool(2, fixed_slides));
  ops.define({"max_pool3d", "max_pool3d_with_indices"}, max_pool(3, fixed_slides));
  ops.define({"adaptive_max_pool1d"}, max_pool(1, adaptive_slides));
  ops.define({"adaptive_max_pool2d"}, max_pool(2, adaptive_slides));
  ops.define({"adaptive_max_pool3d"}, max_pool(3, adaptive_slides));
  ops.define({"fractional_max_pool2d"}, fractional_max_pool(2));
  ops.define({"fractional_max_pool3d"}, fractional_max_pool(3));

  ops.define({"avg_pool1d"}, average_pool(1, fixed_slides));
  ops.define({"avg_pool2d"}, average_pool(2, fixed_slides));
  ops.define({"avg_pool3d"}, average_pool(3, fixed_slides));
  ops.define({"adaptive_avg_pool1d"}, average_pool(1, adaptive_slides));
  ops.define({"adaptive_avg_pool2d", "_adaptive_avg_pool2d"}, average_pool(2, adaptive_slides));
  ops.define({"adaptive_avg_pool3d", "_adaptive_avg_pool3d"}, average_pool(3, adaptive_slides));

  ops.define({"max_unpool2d"}, max_unpool(2));
  ops.define({"max_unpool3d"}, max_unpool(3));
}

}  // namespace castiron::aten
