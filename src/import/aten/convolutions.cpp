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

/// The window with which a plain convolution computes the transpose of one that had `forward`.
ir::Window transposed_window(const ir::Window& forward, const Expr& taps, const Expr& output_padding) {
  const Expr reach = forward.dilation * (taps - 1);
  return {.dilation = forward.dilation,
          .pad_before = reach - forward.pad_before,
          .pad_after = reach - forward.pad_after + output_padding,
          .input_dilation = forward.stride};
}

/// Its weight: [channels, filters / groups, taps...] to [filters, channels / groups, reversed taps...].
Value transposed_weight(const Value& weight, int64_t groups) {
  const Expr channels = floor_div(weight.size(0), groups);
  const Expr filters = max(weight.size(1), 1);
  const Shape shape = splice(weight.shape(), 0, 2, {weight.size(1) * groups, channels});
  const Shape at = coordinates_of(shape);
  Shape index{floor_div(at[0], filters) * channels + at[1], mod(at[0], filters)};
  for (int axis = 2; axis < weight.rank(); ++axis) {
    index.push_back(shape[axis] - 1 - at[axis]);
  }
  return ir::reindex(weight, shape, index);
}

enum class Form : uint8_t { Plain, NamedPadding, Transposed };

Value convolution(const Call& call, Form form) {
  Sizes& sizes = call.sizes();
  const Value input = call.value("input");
  Value weight = call.value("weight");
  require_rank("weight", weight.rank(), 3);
  require_rank("input", input.rank(), weight.rank() - 1);
  if (is_complex(input.dtype()) || input.dtype() != weight.dtype()) {
    fail("'input' and 'weight' must have the same real dtype, but are {} and {}", name_of(input.dtype()),
         name_of(weight.dtype()));
  }
  const int64_t groups = call.integer("groups", 1);
  sizes.require_at_most(1, groups);
  weight = sizes.conform(weight, splice(weight.shape(), 0, 1, {floor_div(weight.size(0), groups) * groups}));

  const Shape taps = splice(weight.shape(), 0, 2, {});
  std::vector<ir::Window> windows = windows_of(call, taps, form == Form::NamedPadding);
  if (form == Form::Transposed) {
    const Shape output_padding = per_axis(call, "output_padding", weight.rank() - 2, {0});
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      windows[axis] = transposed_window(windows[axis], taps[axis], output_padding[axis]);
    }
    weight = transposed_weight(weight, groups);
  }

  const bool is_batched = input.rank() >= weight.rank();
  Value x = is_batched ? input : ir::reshape(input, splice(input.shape(), 0, 0, {1}));
  x = sizes.conform(x, splice(x.shape(), 1, 1, {weight.size(1) * groups}));
  if (x.rank() != weight.rank()) {
    fail("'input' has {} axes, but 'weight' has {}", x.rank(), weight.rank());
  }
  for (int axis = 0; axis < std::ssize(taps); ++axis) {
    sizes.require_at_most(1, ir::window_count(x.size(axis + 2), taps[axis], windows[axis]));
  }
  Value bias;
  if (call.has("bias")) {
    bias = ir::convert(sizes.conform(call.value("bias"), {weight.size(0)}), x.dtype());
  }
  const Value result = channels_first(
      ir::convolution(channels_last(x), channels_last(weight), bias, {.windows = windows, .groups = groups}));
  return is_batched ? result : without_axis(result, 0);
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
  const Value taps_first = ir::transpose(ir::transpose(windows, channel_axis + 1, channel_axis + 3),
                                         channel_axis + 2, x.rank() + 1);
  return ir::reshape(taps_first, splice(x.shape(), channel_axis, 3, columns));
}

/// The reverse, which adds up what overlaps. Each pixel looks for the windows that cover it.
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
  const Value x =
      ir::reshape(call.sizes().conform(ir::widen(given), splice(given.shape(), channel_axis, 2, flat)),
                  splice(given.shape(), channel_axis, 2, {channels, taps[0], taps[1], places[0], places[1]}));
  const auto covering = [&](const Shape& domain, const Shape& tap) {
    const Shape at = coordinates_of(domain);
    Shape index(at.begin(), at.begin() + channel_axis + 1);
    index.insert(index.end(), tap.begin(), tap.end());
    Expr covers = 1;
    for (const int axis : {0, 1}) {
      const ir::Window& window = windows[axis];
      const Expr start = at[channel_axis + 1 + axis] + window.pad_before - tap[axis] * window.dilation;
      index.push_back(floor_div(start, window.stride));
      covers = min(covers, is_equal(mod(start, window.stride), 0));
    }
    return ir::reindex_or(x, domain, index, constant_like(x, 0), covers);
  };
  const ReduceOp add = x.dtype() == DType::Bool ? ReduceOp::Maximum : ReduceOp::Sum;
  const Shape shape = splice(given.shape(), channel_axis, 2, {channels, image[0], image[1]});
  return ir::convert(ir::reduce_taps(add, shape, taps, covering), given.dtype());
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
