// Convolutions, and the ops that cut an image into windows and add them up again.
#include "base/error.h"
#include "import/aten/layers.h"
#include "ir/taps.h"

namespace castiron::aten {
namespace {

Value channels_first(const Value& x) {
  std::vector<int> order = axis_range(0, x.rank() - 1);
  order.insert(order.begin() + 1, x.rank() - 1);
  return ir::permute(x, order);
}

/// "stride", "dilation" and "padding", which is numbers unless it is `named` "same" or "valid".
std::vector<ir::Window> windows_of(const Call& call, const Shape& taps, bool named = false) {
  const int count = static_cast<int>(taps.size());
  const Shape stride = per_axis(call, "stride", count, {1});
  const Shape dilation = per_axis(call, "dilation", count, {1});
  const Shape padding = named ? Shape(count, 0) : per_axis(call, "padding", count, {0});
  const bool keeps_size = named && call.text("padding", "valid") == "same";
  std::vector<ir::Window> windows;
  for (int axis = 0; axis < count; ++axis) {
    call.sizes().require_at_most(1, min(stride[axis], dilation[axis]));
    const Expr total = keeps_size ? dilation[axis] * (taps[axis] - 1) : 2 * padding[axis];
    windows.push_back({.stride = stride[axis],
                       .dilation = dilation[axis],
                       .pad_before = floor_div(total, 2),
                       .pad_after = total - floor_div(total, 2)});
  }
  return windows;
}

/// [channels, filters / groups, taps...], as a transposed convolution has it, to [filters, channels / groups,
/// taps...].
Value filters_first(const Value& weight, int64_t groups) {
  const Expr depth = floor_div(weight.size(0), groups);
  const Value grouped = ir::reshape(weight, splice(weight.shape(), 0, 1, {groups, depth}));
  return ir::reshape(ir::transpose(grouped, 1, 2),
                     splice(weight.shape(), 0, 2, {weight.size(1) * groups, depth}));
}

enum class Form : uint8_t { Plain, NamedPadding, Transposed };

Value convolution(const Call& call, Form form) {
  Sizes& sizes = call.sizes();
  const Value input = call.value("input");
  Value weight = call.value("weight");
  require_rank("weight", weight.rank(), 3);
  const bool is_batched = input.rank() == weight.rank();
  const Value x = is_batched ? input : ir::reshape(input, splice(input.shape(), 0, 0, {1}));
  if (x.rank() != weight.rank() || x.dtype() != weight.dtype()) {
    fail("an input of {} with {} axes does not go with a weight of {} with {}", name_of(x.dtype()),
         input.rank(), name_of(weight.dtype()), weight.rank());
  }
  const int64_t groups = call.integer("groups", 1);
  sizes.require_at_most(1, groups);
  weight = sizes.conform(weight, splice(weight.shape(), 0, 1, {floor_div(weight.size(0), groups) * groups}));

  const Shape taps = splice(weight.shape(), 0, 2, {});
  ir::Convolution options{.windows = windows_of(call, taps, form == Form::NamedPadding),
                          .groups = groups,
                          .transposed = form == Form::Transposed};
  if (options.transposed) {
    weight = filters_first(weight, groups);
    const Shape output_padding = per_axis(call, "output_padding", x.rank() - 2, {0});
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      options.windows[axis].pad_after = options.windows[axis].pad_after - output_padding[axis];
    }
  }
  const Value image = sizes.conform(x, splice(x.shape(), 1, 1, {weight.size(1) * groups}));
  const Value bias = call.has("bias")
                         ? ir::convert(sizes.conform(call.value("bias"), {weight.size(0)}), x.dtype())
                         : Value();
  const auto result_size = options.transposed ? ir::covered_size : ir::window_count;
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    sizes.require_at_most(1, result_size(x.shape()[axis + 2], taps[axis], options.windows[axis]));
  }

  const Value result =
      channels_first(ir::convolution(channels_last(image), channels_last(weight), bias, options));
  return is_batched ? result : without_axis(result, 0);
}

/// [..., a, b, c, d] to [..., c, d, a, b].
Value swap_last_pairs(const Value& x) {
  const int rank = x.rank();
  return ir::transpose(ir::transpose(x, rank - 4, rank - 2), rank - 3, rank - 1);
}

/// [..., channels, height, width] to [..., channels * taps, places].
Value image_to_columns(const Call& call) {
  const Value x = call.value("self");
  require_rank("self", x.rank(), 3);
  const int channel_axis = x.rank() - 3;
  const Shape taps = per_axis(call, "kernel_size", 2);
  const Value windows =
      ir::unfold_windows(x, channel_axis + 1, taps, windows_of(call, taps), constant_like(x, 0));
  call.sizes().require_at_most(1, min(windows.size(-4), windows.size(-3)));
  const Shape columns{x.size(channel_axis) * element_count(taps), windows.size(-4) * windows.size(-3)};
  return ir::reshape(swap_last_pairs(windows), splice(x.shape(), channel_axis, 3, columns));
}

/// The reverse, which adds up what overlaps.
Value columns_to_image(const Call& call) {
  const Value given = call.value("self");
  require_rank("self", given.rank(), 2);
  const int channel_axis = given.rank() - 2;
  const Shape taps = per_axis(call, "kernel_size", 2);
  const Shape image = per_axis(call, "output_size", 2);
  const std::vector<ir::Window> windows = windows_of(call, taps);
  const Shape places{ir::window_count(image[0], taps[0], windows[0]),
                     ir::window_count(image[1], taps[1], windows[1])};
  const Expr channels = floor_div(given.size(-2), element_count(taps));

  const Shape flat{channels * element_count(taps), element_count(places)};
  const Value columns = call.sizes().conform(ir::widen(given), splice(given.shape(), channel_axis, 2, flat));
  const Value taps_first = ir::reshape(
      columns, splice(given.shape(), channel_axis, 2, {channels, taps[0], taps[1], places[0], places[1]}));
  return ir::convert(ir::fold_windows(swap_last_pairs(taps_first), channel_axis + 1, windows, image),
                     given.dtype());
}

}  // namespace

void define_convolutions(Operators& ops) {
  using enum Form;
  ops.define({"conv1d", "conv2d", "conv3d"}, [](const Call& call) { return convolution(call, Plain); });
  ops.define({"conv1d.padding", "conv2d.padding", "conv3d.padding", "_convolution_mode"},
             [](const Call& call) { return convolution(call, NamedPadding); });
  ops.define({"conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input"},
             [](const Call& call) { return convolution(call, Transposed); });
  ops.define({"convolution", "_convolution", "_convolution.deprecated"}, [](const Call& call) {
    return convolution(call, call.flag("transposed") ? Transposed : Plain);
  });
  ops.define({"im2col"}, image_to_columns);
  ops.define({"col2im"}, columns_to_image);
}

}  // namespace castiron::aten
