// Padding in every mode, and the shuffles that trade channels for pixels.
#include "base/error.h"
#include "import/aten/layers.h"

namespace castiron::aten {
namespace {

enum class Mode : uint8_t { Constant, Reflect, Replicate, Circular };

Mode mode_named(std::string_view name) {
  static const std::map<std::string_view, Mode> modes{{"constant", Mode::Constant},
                                                      {"reflect", Mode::Reflect},
                                                      {"replicate", Mode::Replicate},
                                                      {"circular", Mode::Circular}};
  const auto found = modes.find(name);
  if (found == modes.end()) {
    fail("'{}' is not a mode of padding", name);
  }
  return found->second;
}

/// Pads one axis. A negative amount crops.
Value pad_axis(const Call& call, const Value& x, Mode mode, int axis, const Expr& before, const Expr& after) {
  Sizes& sizes = call.sizes();
  const Expr& size = x.size(axis);
  const Expr cropped = max(-before, 0);
  const Expr kept = size - cropped + min(after, 0);
  if (mode == Mode::Constant) {
    sizes.require_at_most(0, kept);
    const auto border = [&](const Expr& amount) {
      return ir::broadcast(call.scalar("value", x.dtype(), 0), splice(x.shape(), axis, 1, {max(amount, 0)}));
    };
    return ir::concat({border(before), ir::slice(x, axis, cropped, kept), border(after)}, axis);
  }

  const Shape shape = splice(x.shape(), axis, 1, {before + size + after});
  sizes.require_at_most(0, shape[axis]);
  Shape index = coordinates_of(shape);
  const Expr position = index[axis] - before;
  if (mode == Mode::Reflect) {
    sizes.require_at_most(max(before, after), size - 1);
    index[axis] = min(max(position, -position), 2 * (size - 1) - position);
  } else if (mode == Mode::Replicate) {
    sizes.require_at_most(1, size);
    index[axis] = min(max(position, 0), size - 1);
  } else {
    sizes.require_at_most(max(before, after), kept);
    index[axis] = cropped + mod(position - cropped, max(kept, 1));  // It wraps what the crop leaves.
  }
  return ir::reindex(x, shape, index);
}

/// The amounts come in pairs, one for each axis from the last one back.
Value pad(const Call& call, Mode mode) {
  Value x = call.value("self");
  const Shape amounts = call.shape(call.has("pad") ? "pad" : "padding");
  require_rank("self", x.rank(), static_cast<int>(amounts.size() / 2));
  for (size_t pair = 0; pair + 1 < amounts.size(); pair += 2) {
    x = pad_axis(call, x, mode, x.rank() - 1 - static_cast<int>(pair / 2), amounts[pair], amounts[pair + 1]);
  }
  return x;
}

/// Splits the last three axes of "self" into `parts`, puts those in `order`, and joins them into `joined`.
Value shuffle_pixels(const Value& x, const Shape& parts, const std::vector<int>& order, const Shape& joined) {
  const Expr batch = element_count(splice(x.shape(), x.rank() - 3, 3, {}));
  const Value shuffled = ir::permute(ir::reshape(x, splice(parts, 0, 0, {batch})), order);
  return ir::reshape(shuffled, splice(x.shape(), x.rank() - 3, 3, joined));
}

/// How many times `factor` goes into an axis of `x`, which it must divide.
Expr quotient(const Call& call, const Value& x, int axis, const Expr& factor) {
  call.sizes().require_at_most(1, factor);
  call.sizes().require_equal(mod(x.size(axis), factor), 0);
  return floor_div(x.size(axis), factor);
}

Value pixel_shuffle(const Call& call) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 3);
  const Expr factor = call.size("upscale_factor");
  const Expr channels = quotient(call, x, -3, factor * factor);
  return shuffle_pixels(x, {channels, factor, factor, x.size(-2), x.size(-1)}, {0, 1, 4, 2, 5, 3},
                        {channels, x.size(-2) * factor, x.size(-1) * factor});
}

Value pixel_unshuffle(const Call& call) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 3);
  const Expr factor = call.size("downscale_factor");
  const Expr height = quotient(call, x, -2, factor);
  const Expr width = quotient(call, x, -1, factor);
  return shuffle_pixels(x, {x.size(-3), height, factor, width, factor}, {0, 1, 3, 5, 2, 4},
                        {x.size(-3) * factor * factor, height, width});
}

Value channel_shuffle(const Call& call) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 2);
  const Expr groups = call.size("groups");
  Shape index = coordinates_of(x.shape());
  index[1] = mod(index[1], groups) * quotient(call, x, 1, groups) + floor_div(index[1], groups);
  return ir::reindex(x, x.shape(), index);
}

}  // namespace

void define_padding(Operators& ops) {
  using enum Mode;
  ops.define({"pad", "constant_pad_nd"},
             [](const Call& call) { return pad(call, mode_named(call.text("mode", "constant"))); });
  ops.define({"reflection_pad1d", "reflection_pad2d", "reflection_pad3d"},
             [](const Call& call) { return pad(call, Reflect); });
  ops.define({"replication_pad1d", "replication_pad2d", "replication_pad3d"},
             [](const Call& call) { return pad(call, Replicate); });
  ops.define({"_pad_circular"}, [](const Call& call) { return pad(call, Circular); });
  ops.allow_any_dtype({"pad", "constant_pad_nd"});

  ops.define({"pixel_shuffle"}, pixel_shuffle);
  ops.define({"pixel_unshuffle"}, pixel_unshuffle);
  ops.define({"channel_shuffle", "native_channel_shuffle"}, channel_shuffle);
}

}  // namespace castiron::aten
