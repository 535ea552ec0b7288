// F.grid_sample and F.affine_grid. A grid's last axis is (x, y, z): the input's spatial axes, last first.
#include "base/error.h"
#include "import/aten/interpolation.h"
#include "import/aten/layers.h"

namespace castiron::aten {
namespace {

// As ATen numbers them.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

struct Sampling {
  Interpolation interpolation = Interpolation::Linear;
  Padding padding = Padding::Zeros;
  bool align_corners = true;
};

Sampling sampling_of(const Call& call) {
  const int64_t interpolation = call.integer("interpolation_mode", 0);
  const int64_t padding = call.integer("padding_mode", 0);
  if (std::min(interpolation, padding) < 0 || std::max(interpolation, padding) > 2) {
    fail("the modes must be 0, 1 or 2, but are {} and {}", interpolation, padding);
  }
  return {static_cast<Interpolation>(interpolation), static_cast<Padding>(padding),
          call.flag("align_corners", true)};
}

/// From [-1, 1] to pixels.
Value to_pixels(const Value& coordinate, const Expr& size, const Sampling& sampling) {
  if (sampling.align_corners) {
    return (coordinate + 1) * (size_like(coordinate, size - 1) / 2);
  }
  // This rounds once, as PyTorch's fused multiply-add does.
  const Value shifted = ir::cast(coordinate + 1, DType::Float64);
  return ir::cast(shifted * (size_like(shifted, size) / 2) - 0.5, coordinate.dtype());
}

/// Mirrors about the centres of the outer pixels if corners are aligned, and otherwise about their edges.
Value reflect(const Value& position, const Expr& size, bool align_corners) {
  const double edge = align_corners ? 0 : -0.5;
  const Value period = size_like(position, 2 * max(align_corners ? size - 1 : size, 1));
  const Value phase = ir::elementwise(ScalarOp::Fmod, {abs(position - edge), period});
  return minimum(phase, period - phase) + edge;
}

/// Brings a position into the axis, unless the padding is zeros.
Value apply_padding(const Value& position, const Expr& size, const Sampling& sampling) {
  if (sampling.padding == Padding::Zeros) {
    return position;
  }
  const Value moved =
      sampling.padding == Padding::Reflection ? reflect(position, size, sampling.align_corners) : position;
  return minimum(where(is_positive(moved), moved, constant_like(moved, 0)), size_like(moved, size - 1));
}

Neighbours neighbours_of(const Value& coordinate, const Expr& size, const Sampling& sampling) {
  const Value position = to_pixels(coordinate, size, sampling);
  Neighbours neighbours;
  if (sampling.interpolation == Interpolation::Linear) {
    neighbours = linear_neighbours(apply_padding(position, size, sampling));
  } else if (sampling.interpolation == Interpolation::Nearest) {
    neighbours = {{ir::elementwise(ScalarOp::Round, {apply_padding(position, size, sampling)})}};
  } else {
    neighbours = cubic_neighbours(position);
    for (Neighbour& neighbour : neighbours) {
      neighbour.position = apply_padding(neighbour.position, size, sampling);
    }
  }
  for (Neighbour& neighbour : neighbours) {
    const Value& at = neighbour.position;
    neighbour.exists = less_equal(constant_like(at, 0), at) & less(at, size_like(at, size));
    neighbour.position = clamp_to_axis(at, size);
  }
  return neighbours;
}

Value grid_sample(const Call& call) {
  const Value x = call.value(call.has("input") ? "input" : "self");
  const Value given = call.value("grid");
  require_float("input", x);
  require_rank("input", x.rank(), 4);
  require_rank("grid", given.rank(), x.rank());
  const int count = x.rank() - 2;
  const Shape places(given.shape().begin() + 1, given.shape().begin() + 1 + count);
  const Value grid = call.sizes().conform(given, splice({x.size(0), count}, 1, 0, places));

  const Sampling sampling = sampling_of(call);
  std::vector<Neighbours> neighbours;
  for (int i = 0; i < count; ++i) {
    const Value component = ir::slice(grid, grid.rank() - 1, count - 1 - i, 1);
    const Value coordinate = ir::reshape(component, splice(places, 0, 0, {x.size(0), 1}));
    neighbours.push_back(
        neighbours_of(ir::convert(coordinate, compute_type(x.dtype())), x.size(2 + i), sampling));
  }
  return blend(x, splice(places, 0, 0, {x.size(0), x.size(1)}), neighbours);
}

/// theta[batch, count, count + 1] applied to the centre of each pixel.
Value affine_grid(const Call& call) {
  const Shape size = call.shape("size");
  require_rank("size", static_cast<int>(size.size()), 4);
  const int count = static_cast<int>(size.size()) - 2;
  const Value given = call.value("theta");
  require_float("theta", given);
  const Value theta = call.sizes().conform(ir::widen(given), {size[0], count, count + 1});
  const Shape shape = splice({size[0], count}, 1, 0, splice(size, 0, 2, {}));
  const Shape at = coordinates_of(shape);
  const auto column = [&](int position) { return ir::reindex(theta, shape, {at[0], at.back(), position}); };

  Value grid = column(count);
  for (int component = 0; component < count; ++component) {
    const int axis = count - component;
    const Expr span = call.flag("align_corners") ? max(shape[axis] - 1, 1) : shape[axis];
    const Value offset = ir::cast(ir::iota(2 * at[axis] + 1 - shape[axis], shape), theta.dtype());
    grid = grid + offset / size_like(theta, span) * column(component);
  }
  return ir::convert(grid, given.dtype());
}

}  // namespace

void define_sampling(Operators& ops) {
  ops.define({"grid_sampler", "grid_sampler_2d", "grid_sampler_3d", "_grid_sampler_2d_cpu_fallback",
              "cudnn_grid_sampler"},
             grid_sample);
  ops.define({"affine_grid_generator"}, affine_grid);
}

}  // namespace castiron::aten
