#include "ir/builder.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

Value bias_of(const Value& convolution) {
  return convolution->inputs.size() > 2 ? convolution.input(2) : Value();
}

// The taps along the first axis become channels, and its places become images.
Value as_two_dimensional(const Value& node, ir::Convolution options) {
  const Value& weight = node.input(1);
  const Expr channels = weight.size(1) * weight.size(4);
  const Value windows = ir::unfold_windows(node.input(0), 1, {weight.size(1)}, {options.windows[0]},
                                           ir::constant(0.0, node.dtype()));
  const Value x = ir::reshape(ir::transpose(windows, 4, 5), {windows.size(0) * windows.size(1),
                                                             windows.size(2), windows.size(3), channels});
  const Value filters = ir::reshape(ir::permute(weight, {0, 2, 3, 1, 4}),
                                    {weight.size(0), weight.size(2), weight.size(3), channels});
  options.windows.erase(options.windows.begin());
  return ir::reshape(ir::convolution(x, filters, bias_of(node), options), node.shape());
}

// Then each position of the result gets equally many taps.
bool has_even_phases(const Value& node, const ir::Convolution& options) {
  for (int axis = 0; axis < std::ssize(options.windows); ++axis) {
    const ir::Window& window = options.windows[axis];
    const Expr& taps = node.input(1).size(1 + axis);
    if (window.dilation != 1 || !is_static(Shape{taps, window.stride, window.pad_before, window.pad_after}) ||
        window.pad_before.offset() < 0 || !provably_divisible(taps, window.stride)) {
      return false;
    }
  }
  return is_static(node.input(1).shape());
}

// Position `q * stride + phase` of a transposed convolution, before it is cropped, is the sum over t of
// x[q - t] times tap `t * stride + phase`. So each phase is a set of filters of an ordinary convolution.
Value by_phases(const Value& node, const ir::Convolution& options) {
  const Value& weight = node.input(1);
  const int axes = static_cast<int>(options.windows.size());
  Shape phases;
  Shape taps;
  ir::Convolution ordinary;
  for (int axis = 0; axis < axes; ++axis) {
    const ir::Window& window = options.windows[axis];
    const Expr& all_taps = weight.size(1 + axis);
    phases.push_back(window.stride);
    taps.push_back(floor_div(all_taps, window.stride));
    const Expr after = max(ceil_div(all_taps - window.pad_after, window.stride) - 1, 0);
    ordinary.windows.push_back({.pad_before = taps.back() - 1, .pad_after = after});
  }

  const Expr& filters = weight.size(0);
  Shape shape{element_count(phases) * filters};
  shape.insert(shape.end(), taps.begin(), taps.end());
  shape.push_back(weight.size(-1));
  Shape index = coordinates_of(shape);
  const Shape phase = unflatten(floor_div(index[0], filters), phases);
  index[0] = mod(index[0], filters);
  for (int axis = 0; axis < axes; ++axis) {
    index[1 + axis] = (taps[axis] - 1 - index[1 + axis]) * phases[axis] + phase[axis];
  }
  const Value bias = bias_of(node);
  const Value biases = bias ? ir::reindex(bias, {shape[0]}, {index[0]}) : Value();
  const Value sums = ir::convolution(node.input(0), ir::reindex(weight, shape, index), biases, ordinary);

  Shape at = coordinates_of(node.shape());
  Shape own_phase;
  for (int axis = 0; axis < axes; ++axis) {
    const Expr position = at[1 + axis] + options.windows[axis].pad_before;
    own_phase.push_back(mod(position, phases[axis]));
    at[1 + axis] = floor_div(position, phases[axis]);
  }
  at.back() = at.back() + flatten(own_phase, phases) * filters;
  return ir::reindex(sums, node.shape(), at);
}

}  // namespace

ir::Graph recast_convolutions(const ir::Graph& graph) {
  return ir::rewrite(graph, [](const Value& node, const Value&) {
    const auto* options = node.as<ir::Convolution>();
    // In float32, the new form could be given TF32 where PyTorch's stays exact.
    if (options == nullptr || options->groups != 1 || !is_half(node.dtype())) {
      return node;
    }
    if (options->transposed) {
      return has_even_phases(node, *options) ? by_phases(node, *options) : node;
    }
    return options->windows.size() == 3 ? as_two_dimensional(node, *options) : node;
  });
}

}  // namespace castiron
