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

/// The reverse of ir::unfold_windows, which adds up what overlaps: the axes from `first_axis` on become
/// `image`, and those of the taps go. Each pixel looks for the windows that cover it.
Value fold_windows(const Value& x, int first_axis, const std::vector<ir::Window>& windows,
                   const Shape& image) {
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
      const ir::Window& window = windows[i];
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
    return ir::reindex_or(x, domain, index, constant_like(x, 0), covers);
  };
  const Shape shape = splice(splice(x.shape(), rank, count, {}), first_axis, count, image);
  return ir::reduce_taps(x.dtype() == DType::Bool ? ReduceOp::Maximum : ReduceOp::Sum, shape, candidates,
                         covering);
}

/// The operands of either kind of convolution, with their channels last.
struct Operands {
  Value x;
  Value weight;
  Value bias;
  ir::Convolution options;
};

Value plain_convolution(const Call& call, const Operands& operands) {
  const auto& [x, weight, bias, options] = operands;
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    call.sizes().require_at_most(
        1, ir::window_count(x.size(axis), weight.size(axis), options.windows[axis - 1]));
  }
  return ir::convolution(x, weight, bias, options);
}

/// A matmul gives what each pixel adds to every tap of its window, and the windows are then added up. The
/// weight is [channels, taps..., filters / groups].
Value transposed_convolution(const Call& call, const Operands& operands) {
  const auto& [x, weight, bias, options] = operands;
  const int count = x.rank() - 2;
  const Expr groups = options.groups;
  const Expr depth = floor_div(x.size(-1), groups);
  const Shape pixels = splice(x.shape(), count + 1, 1, {});
  const Shape taps(weight.shape().begin() + 1, weight.shape().end() - 1);
  const Expr& filters = weight.size(-1);

  const Value rows = ir::transpose(ir::reshape(x, {element_count(pixels), groups, depth}), 0, 1);
  const Value columns =
      ir::transpose(ir::reshape(weight, {groups, depth, element_count(taps) * filters}), 1, 2);
  const Value products = ir::as_convolution(ir::matmul(rows, columns, {}, compute_type(x.dtype())));
  const Shape shape = splice(taps, 0, 0, splice(pixels, count + 1, 0, {groups * filters}));
  const Shape at = coordinates_of(shape);
  const Expr& filter = at[count + 1];
  const Expr pixel = flatten(std::span(at).first(count + 1), pixels);
  const Expr column = flatten(std::span(at).last(count), taps) * filters + mod(filter, max(filters, 1));
  const Value windows = ir::reindex(products, shape, {floor_div(filter, max(filters, 1)), pixel, column});

  Shape image = per_axis(call, "output_padding", count, {0});
  for (int i = 0; i < count; ++i) {
    const ir::Window& window = options.windows[i];
    image[i] = image[i] + (x.size(i + 1) - 1) * window.stride + (taps[i] - 1) * window.dilation + 1 -
               window.pad_before - window.pad_after;
    call.sizes().require_at_most(1, image[i]);
  }
  const Value sums = fold_windows(windows, 1, options.windows, image);
  return ir::convert(bias ? sums + ir::widen(bias) : sums, x.dtype());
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

  Expr channels = weight.size(1) * groups;
  Expr filters = weight.size(0);
  if (form == Form::Transposed) {
    std::swap(channels, filters);
  }
  const Operands operands{
      .x = channels_last(sizes.conform(x, splice(x.shape(), 1, 1, {channels}))),
      .weight = channels_last(weight),
      .bias =
          call.has("bias") ? ir::convert(sizes.conform(call.value("bias"), {filters}), x.dtype()) : Value(),
      .options = {windows_of(call, splice(weight.shape(), 0, 2, {}), form == Form::NamedPadding), groups}};
  const Value result = channels_first(form == Form::Transposed ? transposed_convolution(call, operands)
                                                               : plain_convolution(call, operands));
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
  return ir::convert(fold_windows(swap_last_pairs(taps_first), channel_axis + 1, windows, image),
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
