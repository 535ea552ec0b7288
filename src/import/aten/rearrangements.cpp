// Ops that copy elements to places that follow from their coordinates.
#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "ir/flip.h"

namespace castiron::aten {
namespace {

Shape with_leading_ones(const Shape& shape, size_t rank) {
  return splice(shape, 0, 0, Shape(rank - std::min(rank, shape.size()), 1));
}

Value tile(const Value& x, const Shape& given_counts, Sizes& sizes) {
  const Shape counts = with_leading_ones(given_counts, x.rank());
  const Shape block = with_leading_ones(x.shape(), counts.size());
  Shape spaced;  // An axis of size 1 before each of the block's.
  Shape repeated;
  Shape shape;
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    sizes.require_at_most(0, counts[axis]);
    spaced.insert(spaced.end(), {1, block[axis]});
    repeated.insert(repeated.end(), {counts[axis], block[axis]});
    shape.push_back(counts[axis] * block[axis]);
  }
  return ir::reshape(ir::broadcast(ir::reshape(x, spaced), repeated), shape);
}

/// The argument `self`, flattened if the op was given no axis.
Value self_or_flattened(const Call& call, bool has_axis) {
  const Value x = call.value("self");
  return has_axis ? at_least_1d(x) : flattened(x);
}

Value repeat_interleave(const Call& call) {
  const Value x = self_or_flattened(call, call.has("dim"));
  const int axis = call.axis("dim", x.rank(), 0);
  const Expr count = call.size("repeats");
  call.sizes().require_at_most(0, count);
  const Value spaced = ir::reshape(x, splice(x.shape(), axis + 1, 0, {1}));
  const Value repeated = ir::broadcast(spaced, splice(x.shape(), axis + 1, 0, {count}));
  return ir::reshape(repeated, splice(x.shape(), axis, 1, {x.size(axis) * count}));
}

Value flipped(Value x, const std::vector<int>& axes) {
  for (const int axis : x.rank() == 0 ? std::vector<int>() : axes) {
    require_rank("self", x.rank(), axis + 1);
    x = ir::flip(x, axis);
  }
  return x;
}

Value flip(const Call& call) {
  const Value x = call.value("self");
  return flipped(x, call.axes("dims", x.rank()));
}

/// Turns "k" times from the first of "dims" towards the second.
Value rot90(const Call& call) {
  Value x = call.value("self");
  require_rank("self", x.rank(), 2);
  const std::vector<int> axes = call.has("dims") ? call.axes("dims", x.rank()) : std::vector{0, 1};
  if (axes.size() != 2) {
    fail("a rotation needs two axes, but got {}", axes.size());
  }
  for (int64_t turns = mod(call.integer("k", 1), 4).offset(); turns > 0; --turns) {
    x = ir::transpose(flipped(x, {axes[1]}), axes[0], axes[1]);
  }
  return x;
}

Value rolled(const Value& x, int axis, const Expr& shift) {
  Shape index = coordinates_of(x.shape());
  index[axis] = mod(index[axis] - shift, max(x.size(axis), 1));
  return ir::reindex(x, x.shape(), index);
}

/// Rolls by half of each size, forwards (`direction` 1) or back.
Value shift_spectrum(const Call& call, int64_t direction) {
  const Value self = call.value("self");
  Value x = at_least_1d(self);
  for (const int axis : call.has("dim") ? call.axes("dim", x.rank()) : axis_range(0, x.rank())) {
    x = rolled(x, axis, direction * floor_div(x.size(axis), 2));
  }
  return ir::reshape(x, self.shape());
}

/// An axis may be named more than once.
Value roll(const Call& call) {
  const std::vector<int64_t> given_axes = call.has("dims") ? call.integers("dims") : std::vector<int64_t>();
  Value x = self_or_flattened(call, !given_axes.empty());
  const std::vector<int64_t> axes = given_axes.empty() ? std::vector<int64_t>{0} : given_axes;
  const Shape shifts = call.shape("shifts");
  if (shifts.size() != axes.size()) {
    fail("got {} shifts for {} axes", shifts.size(), axes.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    x = rolled(x, axis_from(axes[i], x.rank()), shifts[i]);
  }
  return ir::reshape(x, call.tensor("self").shape());
}

}  // namespace

void define_rearrangements(Operators& ops) {
  ops.define({"repeat"},
             [](const Call& call) { return tile(call.value("self"), call.shape("repeats"), call.sizes()); });
  ops.define({"tile"},
             [](const Call& call) { return tile(call.value("self"), call.shape("dims"), call.sizes()); });
  ops.define({"repeat_interleave.self_int"}, repeat_interleave);
  ops.define({"flip"}, flip);
  ops.define({"flipud"}, [](const Call& call) { return flipped(call.value("self"), {0}); });
  ops.define({"fliplr"}, [](const Call& call) { return flipped(call.value("self"), {1}); });
  ops.define({"rot90"}, rot90);
  ops.define({"fft_fftshift"}, [](const Call& call) { return shift_spectrum(call, 1); });
  ops.define({"fft_ifftshift"}, [](const Call& call) { return shift_spectrum(call, -1); });
  ops.define({"roll"}, roll);
  ops.allow_any_dtype({"repeat", "tile", "repeat_interleave.self_int", "flip", "flipud", "fliplr", "rot90",
                       "fft_fftshift", "fft_ifftshift", "roll"});
}

}  // namespace castiron::aten
